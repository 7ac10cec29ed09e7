"""Compares `--dry_run` with real runs of three kinds: `python -m benchmarks.dry_run`.

Each command is run twice, first with --dry_run. At --scale 1, each real run takes about 70 seconds
on two idle cores. It needs the extra `gymnax`, and Linux for the memory that processes share.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.race import ROOT
from benchmarks.work import OfflineWork
from jaxrl.system.console import aligned

TOLERANCE = 0.25
SAMPLE_SECONDS = 0.5
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "bytes": 1}
_UNITS |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


class Figures(NamedTuple):
    seconds: float
    memory: float  # in bytes
    disk: float


def commands(scale: float, scratch: Path) -> dict[str, list[str]]:
    """Returns the arguments of `jaxrl` for each case, with `scale` times the usual steps."""

    def steps(**counts: int) -> list[str]:
        return [f"--{name}={max(round(count * scale), 1)}" for name, count in counts.items()]

    np.savez(scratch / "data.npz", **OfflineWork().dataset())
    return {
        "online": [
            *["train", "--config=sac_default", "--env_name=cheetah-run", "--num_seeds=2"],
            *steps(max_steps=9000, start_training=2000, eval_interval=3000),
            *steps(diagnostics_interval=3000, checkpoint_freq=3000),
        ],
        "offline": [
            *["offline", "--config=iql_default", f"--dataset={scratch / 'data.npz'}"],
            "--num_seeds=4",
            *steps(max_steps=3000, keep_interval=1000, diagnostics_interval=1000),
        ],
        "study": [
            *["study", "--config=sac_default", "--env_name=gymnax/Pendulum-v1", "--num_seeds=2"],
            *["--config.hidden_dims=64,64", "--batch_size=64", "--updates_per_step=grid(1,2,4)"],
            "--config.critic_lr=grid(1e-4,3e-4)",
            *steps(max_steps=8000, start_training=1000, eval_interval=2000),
        ],
    }


def estimated(command: list[str], environment: dict[str, str]) -> tuple[Figures, float]:
    """Returns what the dry run prints, and how many seconds it takes itself."""
    began = time.monotonic()
    text = subprocess.check_output([*command, "--dry_run"], cwd=ROOT, env=environment, text=True)
    print(text, flush=True)
    found = re.findall(r"(?m)^(?:Time|Memory|Disk) +([\d,.]+) (\w+)", text)
    figures = Figures(*(float(number.replace(",", "")) * _UNITS[unit] for number, unit in found))
    return figures, time.monotonic() - began


def measured(command: list[str], environment: dict[str, str], folder: Path) -> Figures:
    """Runs the command, and returns its seconds, its processes' peak, and its folder's size."""
    began, peak = time.monotonic(), 0
    with subprocess.Popen(command, cwd=ROOT, env=environment) as process:
        while process.poll() is None:
            peak = max(peak, _memory_of(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
    seconds = time.monotonic() - began
    if process.returncode:
        raise SystemExit(f"This failed: {command}")
    return Figures(seconds, peak, sum(x.stat().st_size for x in folder.rglob("*") if x.is_file()))


def _memory_of(pid: int) -> int:
    """Returns the memory of a process and its descendants. A page that they share counts once."""
    with contextlib.suppress(psutil.Error):  # a process may end while it is looked at
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        return sum(process.memory_full_info().pss for process in family)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="online, offline or study; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count of steps")
    arguments = parser.parse_args()
    rows, misses = [["Case", "Of", "Estimated", "Measured", "Error"]], 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        cases = commands(arguments.scale, scratch)
        if unknown := set(arguments.cases) - cases.keys():
            parser.error(f"{min(unknown)} is no case")
        # An empty cache, as for a user's first command.
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(scratch / "cache")}
        for case in arguments.cases or cases:
            folder = scratch / case
            command = [sys.executable, "-m", "jaxrl", *cases[case], f"--save_dir={folder}"]
            estimate, own_seconds = estimated([*command, "--notqdm"], environment)
            real = measured([*command, "--notqdm"], environment, folder)
            units = {"Time, s": 1, "Memory, MiB": 2**20, "Disk, MiB": 2**20}
            for (what, unit), guess, truth in zip(units.items(), estimate, real, strict=True):
                misses += abs(error := guess / truth - 1) > TOLERANCE
                cells = [f"{guess / unit:,.1f}", f"{truth / unit:,.1f}", f"{error:+.0%}"]
                rows.append([case, what, *cells])
            rows.append([case, "The dry run itself, s", "", f"{own_seconds:,.1f}", ""])
    print(aligned(rows, text_columns=2))
    print(f"{misses} estimates are off by more than {TOLERANCE:.0%}.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
