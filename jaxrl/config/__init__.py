"""Settings, sweeps, and loading a config. Importing them loads no JAX."""

from jaxrl.config.loading import DEFAULT_CONFIGS as DEFAULT_CONFIGS
from jaxrl.config.loading import SETTING_NAMES as SETTING_NAMES
from jaxrl.config.loading import Config as Config
from jaxrl.config.loading import load_config as load_config
from jaxrl.config.loading import merged_values as merged_values
from jaxrl.config.loading import read_config as read_config
from jaxrl.config.loading import task_name as task_name
from jaxrl.config.loading import task_of as task_of
from jaxrl.config.sources import ConfigSource as ConfigSource
from jaxrl.config.sources import packaged_configs as packaged_configs
