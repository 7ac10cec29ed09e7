"""Settings, sweeps, and loading a config. Importing them loads no JAX."""

from jaxrl.config.loading import (
    DEFAULT_CONFIGS,
    SETTING_NAMES,
    Config,
    ConfigSource,
    load_config,
    merged_values,
    packaged_configs,
    read_config,
    task_name,
    task_of,
)

__all__ = [
    "DEFAULT_CONFIGS",
    "SETTING_NAMES",
    "Config",
    "ConfigSource",
    "load_config",
    "merged_values",
    "packaged_configs",
    "read_config",
    "task_name",
    "task_of",
]
