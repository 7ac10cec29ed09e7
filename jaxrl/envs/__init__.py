"""dm_control, Gymnasium and JAX environments, and stepping many of them at once."""

from jaxrl.envs.host import HostEnv, Step
from jaxrl.envs.jax_env import JaxEnv, JaxTask
from jaxrl.envs.registry import EnvMaker, env_maker

__all__ = ["EnvMaker", "HostEnv", "JaxEnv", "JaxTask", "Step", "env_maker"]
