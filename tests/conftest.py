"""Sets up every test process like a worker, before JAX starts."""

import gc
import os
from pathlib import Path

import hypothesis
import pytest

from jaxrl.machine import Machine
from jaxrl.settings import Settings
from jaxrl.training.runtime import worker_environment

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download a dataset
    os.environ["MINARI_DATASETS_PATH"] = str(config.rootpath / ".pytest_cache" / "minari")
    # Shared by the test processes and their children, and apart from the user's own.
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache")
    # Tests spend most of their time compiling programs that then run only briefly.
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ.update(worker_environment(Machine(1, 0), Settings(), index=0, workers=1))
    os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Each compiled kernel takes memory mappings, and Linux gives a process only 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def optimized():
    """For tests that train for long. Their shapes must be their own, since their bits differ."""
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def folder(tmp_path):
    """A result folder that does not exist yet."""
    return tmp_path / "results"


@pytest.fixture
def dataset(tmp_path):
    """The path of a small dataset that fits toys.Drift."""
    from tests.support import random_columns, save_npz

    return save_npz(tmp_path / "drift.npz", random_columns())
