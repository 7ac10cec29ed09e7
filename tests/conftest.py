"""Sets up every test process like a worker, before JAX starts."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

from jaxrl.config.settings import Settings
from jaxrl.launch.runtime import worker_environment
from jaxrl.system.processes import collect_garbage_seldom
from tests import compiler

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    collect_garbage_seldom()
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download a dataset
    os.environ["MINARI_DATASETS_PATH"] = str(config.rootpath / ".pytest_cache" / "minari")
    # Shared by the test processes and their children, and apart from the user's own.
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache")
    os.environ.update(compiler.ENVIRONMENT)
    os.environ.update(worker_environment(compiler.MACHINE, Settings(), index=0, workers=1))
    os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"


def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is marked `as_users` in a new process, since JAX reads its flags once."""
    if not pyfuncitem.get_closest_marker("as_users") or os.environ.get("TEST_AS_USERS"):
        return None
    command = [sys.executable, "-m", "pytest", pyfuncitem.nodeid]
    environment = compiler.users_environment() | {"TEST_AS_USERS": "1"}
    subprocess.run(command, cwd=pyfuncitem.config.rootpath, env=environment, check=True)
    return True


def pytest_unconfigure():
    gc.freeze()  # or collecting all that JAX has cached delays the exit


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Drops compiled programs before they fill the memory.

    They take about 1 GiB for every 4,000 memory mappings, of which Linux gives a process only
    65,530. The mappings are counted because they fall when programs are dropped, while the
    allocator keeps the memory for the next ones.
    """
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 12_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def optimised():
    """For tests that run longer than they compile. They must share no network with other tests."""
    import jax

    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, False)
    yield
    jax.config.update(name, before)


@pytest.fixture
def folder(tmp_path):
    """A result folder that does not exist yet."""
    return tmp_path / "results"


@pytest.fixture
def dataset(tmp_path):
    """The path of a small dataset that fits toys.Drift."""
    from tests.support import random_columns, save_npz

    return save_npz(tmp_path / "drift.npz", random_columns())
