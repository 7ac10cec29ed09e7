"""Train many reinforcement-learning seeds at once, with exact resume.

The public names are listed in __init__.pyi. Each is imported on first use, so that `--help` and the
simulator processes never wait for JAX.
"""

import os

import lazy_loader

from jaxrl import _moved

__version__ = "0.2.0"

_moved.install_import_hook()
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# Subpackages such as `jaxrl.agents` are attributes, but `from jaxrl import *` leaves them out.
_modules = {entry.removesuffix(".py") for entry in os.listdir(os.path.dirname(__file__))}
__all__ = [name for name in _names if name not in _modules]


def __dir__() -> list[str]:
    return [*_names, "__version__"]
