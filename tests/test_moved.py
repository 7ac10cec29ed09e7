"""Every module of a release still imports under the name that it had there."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrl import _moved

RELEASED = (Path(__file__).parent / "fixtures" / "modules_of_0.1.txt").read_text().split()

# Each name gets a forked copy of an interpreter that has imported no part of jaxrl.
IMPORT_EACH_FIRST = """
import importlib, os, sys
import flax.linen, gymnasium, optax, pydantic
for name in sys.argv[1:]:
    if os.fork() == 0:
        importlib.import_module(name)
        os._exit(0)
    assert os.wait()[1] == 0, name
"""


def test_every_released_module_imports():
    for name in RELEASED:
        module = importlib.import_module(name)
        assert sys.modules[module.__name__] is module


def test_each_old_name_works_as_the_first_import():
    old = [name for name in RELEASED if _moved._new_name(name)]
    assert set(old) >= set(_moved.MODULES)
    subprocess.run([sys.executable, "-c", IMPORT_EACH_FIRST, *old], check=True)


@pytest.mark.parametrize(("old", "new"), _moved.MODULES.items())
def test_an_old_name_is_the_new_module_itself(old, new):
    assert importlib.import_module(old) is importlib.import_module(new)
    assert importlib.import_module(new).__spec__.name == new


def test_a_pickle_that_names_an_old_module_loads():
    from jaxrl.config.settings import Settings

    assert pickle.loads(b"cjaxrl.settings\nSettings\n.") is Settings


def test_a_module_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("jaxrl.training.launching.nothing")
