"""JAX's cache of compiled programs, as a worker uses it."""

import os
import subprocess
import sys

from tests.support import ROOT

WORKER = """
import os, pathlib, jax
from jaxrl.config.settings import Settings
from jaxrl.jobs.compiling import set_up_worker

set_up_worker(Settings(), "work")
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def is_found_in_cache():
    events.clear()
    jax.clear_caches()
    assert jax.jit(lambda x: x + 1)(1) == 2
    return "/jax/compilation_cache/cache_hits" in events

print(is_found_in_cache(), is_found_in_cache())
for share in (0.5, 0):
    for entry in pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache"):
        os.truncate(entry, int(share * entry.stat().st_size))
    print(is_found_in_cache(), is_found_in_cache())
"""


def test_an_entry_that_was_cut_short_is_compiled_only_once_more(tmp_path):
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", WORKER], cwd=ROOT, env=variables, text=True
    )
    assert output.splitlines() == ["False True"] * 3
