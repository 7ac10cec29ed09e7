"""The plain data that environments, buffers and agents exchange."""

from jaxrl.types.actions import ActionPart as ActionPart
from jaxrl.types.batches import AnyBatch as AnyBatch
from jaxrl.types.batches import Array, Batch, Metrics, NextActionBatch, with_next_actions
from jaxrl.types.batches import Row as Row
from jaxrl.types.batches import TaskBatch as TaskBatch
from jaxrl.types.batches import WeightedBatch as WeightedBatch
from jaxrl.types.batches import weights_in as weights_in
from jaxrl.types.batches import with_weights as with_weights
from jaxrl.types.frames import Frames as Frames
from jaxrl.types.masks import legal_actions
from jaxrl.types.observations import Normalization as Normalization
from jaxrl.types.observations import ObservationFormat as ObservationFormat
from jaxrl.types.observations import ObservationPart as ObservationPart
from jaxrl.types.spec import UNBOUNDED as UNBOUNDED
from jaxrl.types.spec import Spec
from jaxrl.types.windows import Window, WindowBatch, map_observations, with_window

__all__ = ["Array", "Batch", "Metrics", "NextActionBatch", "Spec", "with_next_actions"]
__all__ += ["Window", "WindowBatch", "legal_actions", "map_observations", "with_window"]
