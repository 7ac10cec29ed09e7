"""The comparisons, and how each contender is started."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.costs import make_filled_folder
from benchmarks.race import Contender
from benchmarks.work import OfflineWork, Work
from jaxrl.machine import Machine

# One tuple per `pip install`. torch goes first, so that its version is ours to choose.
PEERS = {
    "sbx": [("torch==2.13.0",), ("sbx-rl==0.28.0",)],
    "rejax": [("rejax==0.1.3", "gymnax==0.0.9")],
    "d3rlpy": [("torch==2.13.0",), ("d3rlpy==2.8.1",)],
}


class Case(NamedTuple):
    title: str
    work: Work
    contenders: Callable[[Work, Machine, Path], list[Contender]]  # the first is compared to all


def ours(work: Work, folder: Path, name: str = "jaxrl", **flags: Any) -> Contender:
    config = dataclasses.asdict(work) | {"save_dir": str(folder), **flags}
    if config.pop("rows", None):
        config["dataset"] = str(folder.with_suffix(".npz"))
        np.savez(config["dataset"], **work.dataset())
    return Contender(
        name, [[sys.executable, "-m", "benchmarks.contenders.ours", json.dumps(config)]]
    )


def baseline(work: Work) -> Contender:
    return Contender("baseline", [_command(sys.executable, "baseline", work)])


def peer(name: str, work: Work, machine: Machine, per_core: bool) -> Contender:
    python, module = (
        _peer_python(name, machine),
        f"contenders.{name}_{'offline' if name == 'd3rlpy' else 'sac'}",
    )
    if not per_core:
        return Contender(f"{name}, one process", [_command(python, module, work)])
    processes = min(machine.cores, work.num_seeds)
    share = dataclasses.replace(work, num_seeds=work.num_seeds // processes)
    return _on_each_core(f"{name}, a process per core", _command(python, module, share), processes)


def matmul_peak(machine: Machine) -> Contender:
    command = [sys.executable, "-m", "benchmarks.contenders.matmul"]
    if machine.accelerators:
        return Contender("matmul", [[*command, "8192"]])
    return _on_each_core("matmul", [*command, "512"], machine.cores)


def _command(python: str, module: str, work: Work) -> list[str]:
    return [python, "-m", f"benchmarks.{module}", work.to_argument()]


def _on_each_core(name: str, command: list[str], processes: int) -> Contender:
    cores = sorted(os.sched_getaffinity(0))[:processes]
    one_thread = {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1"}
    return Contender(name, [["taskset", "-c", str(core), *command] for core in cores], one_thread)


def _peer_python(name: str, machine: Machine) -> str:
    """Installs the peer into an environment of its own, the first time."""
    home = Path(__file__).parent / ".peers" / name
    python = str(home / "bin" / "python")
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for packages in PEERS[name] + [("jax[cuda12]",)] * (machine.platform == "gpu"):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / ".installed").touch()
    return python


def _against_baseline(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [ours(work, scratch / "a"), baseline(work)]


def _in_bfloat16(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    rounded = ours(work, scratch / "b", "jaxrl, bfloat16", precision="bfloat16")
    return [rounded, *_against_baseline(work, machine, scratch)]


def _against_sbx(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [ours(work, scratch / "a"), peer("sbx", work, machine, per_core=True)]


def _against_rejax(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    # rejax slows down as its buffer grows, so it gets a tiny one.
    tiny = dataclasses.replace(work, replay_buffer_size=2000)
    return [ours(work, scratch / "a"), *(peer("rejax", tiny, machine, x) for x in (True, False))]


def _against_d3rlpy(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [ours(work, scratch / "a"), peer("d3rlpy", work, machine, per_core=True)]


def _by_seeds(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [
        ours(dataclasses.replace(work, num_seeds=n), scratch / str(n), f"{n} seeds")
        for n in (50, 5)
    ]


def _by_buffer(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    contenders = []
    for rows in (1_000_000, 100_000):
        sized, folder = dataclasses.replace(work, replay_buffer_size=rows), scratch / str(rows)
        make_filled_folder(folder, rows, start_training=1, **dataclasses.asdict(sized))
        contenders.append(ours(sized, folder, f"{rows:,} rows"))
    return contenders


def _by_width(*widths: int) -> Callable[[Work, Machine, Path], list[Contender]]:
    return lambda work, machine, scratch: [
        ours(work, scratch / "default", "default"),
        *(ours(work, scratch / str(x), f"vmap_width {x}", vmap_width=x) for x in widths),
    ]


def _by_workers(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    one_stack = {"workers": 1, "threads": machine.cores, "vmap_width": work.num_seeds}
    return [
        ours(work, scratch / "a", "default"),
        ours(work, scratch / "b", "one stack on all cores", **one_stack),
    ]


_SMALL = Work(num_seeds=32, hidden_dims=(64, 64), batch_size=64)
CASES = {
    "default": Case("cheetah-run, 5 seeds, default SAC", Work(), _against_baseline),
    "ratio8": Case("The same at replay ratio 8", Work(updates_per_step=8), _against_baseline),
    "bfloat16": Case("cheetah-run, 5 seeds, bfloat16", Work(), _in_bfloat16),
    "small": Case("cheetah-run, 32 seeds, 64×64, batch 64", _SMALL, _against_baseline),
    "sbx": Case("Pendulum-v1, 6 seeds, default SAC", Work("Pendulum-v1", 6), _against_sbx),
    "rejax": Case(
        "Pendulum in JAX, 32 seeds, 64×64, batch 64, buffer 100,000",
        dataclasses.replace(_SMALL, env_name="gymnax/Pendulum-v1", replay_buffer_size=100_000),
        _against_rejax,
    ),
    "td3_bc": Case("TD3+BC, 6 seeds", OfflineWork(num_seeds=6), _against_d3rlpy),
    "cql": Case("CQL, 6 seeds", OfflineWork(num_seeds=6, algo="cql"), _against_d3rlpy),
    "seeds": Case("cheetah-run, default SAC, by number of seeds", Work(), _by_seeds),
    "buffer": Case("cheetah-run, 5 seeds, by size of a full buffer", Work(), _by_buffer),
    "workers": Case("cheetah-run, 5 seeds, by layout", Work(), _by_workers),
    "width": Case("cheetah-run, 8 seeds, by width", Work(num_seeds=8), _by_width(2, 4)),
    "small_width": Case(
        "cheetah-run, 32 seeds, 64×64, by width",
        dataclasses.replace(_SMALL, replay_buffer_size=100_000),  # four contenders must fit at once
        _by_width(1, 4, 8),
    ),
}
