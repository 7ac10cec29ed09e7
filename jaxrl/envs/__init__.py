"""Makes dm_control, Gymnasium and JAX environments, and steps many of them at once."""

from jaxrl.envs.frame_stack import FrameStack
from jaxrl.envs.host import HostEnv
from jaxrl.envs.pixels import Pixels
from jaxrl.envs.protocols import JaxEnv
from jaxrl.envs.registry import EnvMaker, env_maker

__all__ = ["EnvMaker", "FrameStack", "HostEnv", "JaxEnv", "Pixels", "env_maker"]
