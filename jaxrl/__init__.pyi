# The public names. Type checkers read this file, and so does lazy_loader when jaxrl is imported.
# Type checkers need the form `x as x` to treat a name as exported.

from . import agents as agents
from . import buffers as buffers
from . import callbacks as callbacks
from . import datasets as datasets
from . import envs as envs
from . import fields as fields
from . import networks as networks
from . import plasticity as plasticity
from . import testing as testing
from .analysis.data_frame import load_metrics as load_metrics
from .analysis.methods import Curves as Curves
from .analysis.methods import load_results as load_results
from .config import read_config as read_config
from .config.sweeps import choice as choice
from .config.sweeps import grid as grid
from .config.sweeps import log_uniform as log_uniform
from .config.sweeps import uniform as uniform
from .config.sweeps import variants as variants
from .errors import UserError as UserError
from .launch.cost.summary import Cost as Cost
from .launch.signals import Interrupted as Interrupted
from .launch.train import estimate_cost as estimate_cost
from .launch.train import train as train
from .policies.debugging import debug_run as debug_run
from .policies.loading import Policy as Policy
from .policies.loading import export_policy as export_policy
from .policies.loading import load_policy as load_policy
from .policies.player import Player as Player
from .policies.saved_run import SavedRun as SavedRun
from .policies.saved_run import load_run as load_run
from .storage.results import Results as Results
from .storage.results import RunResult as RunResult
from .studies.running import run_study as run_study
from .studies.status import RunStatus as RunStatus
from .types import Batch as Batch
from .types import Spec as Spec

__version__: str
