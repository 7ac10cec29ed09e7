"""`import jaxrl` offers every public name, and loads none of them until it is used."""

import subprocess
import sys
from types import ModuleType

import jaxrl
from tests.support import ROOT


def test_importing_the_package_loads_nothing_heavy():
    command = [sys.executable, "-c", "import sys, jaxrl; dir(jaxrl); print(*sys.modules)"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    loaded = set(output.split())
    assert {name for name in loaded if name.startswith("jaxrl")} == {"jaxrl", "jaxrl._moved"}
    assert not loaded & {"jax", "numpy"}


def test_subpackages_are_attributes_but_a_star_import_leaves_them_out():
    packages = {name for name in dir(jaxrl) if isinstance(getattr(jaxrl, name), ModuleType)}
    assert {"agents", "datasets", "envs", "fields", "networks", "plasticity", "testing"} <= packages
    assert set(jaxrl.__all__) == set(dir(jaxrl)) - packages - {"__version__"}
    assert not hasattr(jaxrl, "trian")
