"""How each contender is started."""

import dataclasses
import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.race import Contender
from benchmarks.work import RecipeWork, Work
from jaxrl.launch.layout import local_site
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from jaxrl.system.machine import Machine

PEERS_FOLDER = Path(__file__).parent / ".peers"
# XQC's and SimbaV2's code gets our versions of these, so that the race is between the programs.
_SAME_AS_OURS = ("jax", "flax", "optax", "numpy", "gymnasium", "dm_control", "mujoco")
# One tuple per `pip install`. torch goes first, so that its version is ours to choose.
PEERS = {
    "sbx": [("torch==2.13.0",), ("sbx-rl==0.28.0",)],
    "rejax": [("rejax==0.1.3", "gymnax==0.0.9")],
    "d3rlpy": [("torch==2.13.0",), ("d3rlpy==2.8.1",)],
    "authors": [
        (
            *(f"{name}=={importlib.metadata.version(name)}" for name in _SAME_AS_OURS),
            "tfp-nightly==0.26.0.dev20261027",  # no release imports beside this JAX
            *("hydra-core==1.3.8", "shimmy==2.1.0", "dotmap", "imageio", "termcolor", "tqdm"),
        )
    ],
}
_OURS = (sys.executable, "-m", "benchmarks.contenders.ours")


class Repository(NamedTuple):
    """The authors' code of an agent, which the user clones."""

    owner: str
    name: str
    commit: str  # the one that the benchmark was written for
    script: str


REPOSITORIES = {
    "xqc": Repository("danielpalenicek", "xqc", "9a6832b", "train_parallel.py"),
    "simba_v2": Repository("dojeon-ai", "SimbaV2", "14fafb2", "run_online.py"),
}


def ours(work: Work, folder: Path, name: str = "jaxrl", **flags: Any) -> Contender:
    config = dataclasses.asdict(work) | {"save_dir": str(folder), **flags}
    if config.pop("rows", None):
        config["dataset"] = str(folder.with_suffix(".npz"))
        np.savez(config["dataset"], **work.dataset())
    return Contender(name, [[*_OURS, json.dumps(config)]])


def our_recipe(work: RecipeWork, folder: Path) -> Contender:
    """The agent's packaged config, with the work's task and seeds."""
    config = {"config": f"{work.algo}_default", "save_dir": str(folder)}
    config |= {"env_name": work.env_name, "num_seeds": work.num_seeds}
    return Contender("jaxrl", [[*_OURS, json.dumps(config)]])


def study(work: Work, tasks: Sequence[str], folder: Path, name: str, machine: Machine) -> Contender:
    """`jaxrl study` on this machine, with the work's seeds split over the tasks."""
    config = dataclasses.asdict(work) | {"algo": "sac", "max_steps": 10**7, "start_training": 1}
    config |= {"num_seeds": work.num_seeds // len(tasks), "eval_interval": 0}
    config |= {"save_dir": str(folder), "env_name": f"grid{tuple(tasks)}"}
    site = local_site(machine, workers=None, threads=1)
    plan = make_plan(load_study({}, config), site).launch
    if len(plan.jobs) > plan.at_once or sum(job.memory for job in plan.jobs) > plan.memory:
        raise SystemExit(f"The jobs of {name} would not all run at once on this machine.")
    return Contender(name, [[*_OURS, json.dumps(config), "study"]])


def baseline(work: Work) -> Contender:
    return Contender("baseline", [_command(sys.executable, "baseline", work)])


def pixel_baseline(work: Work, machine: Machine, per_core: bool) -> Contender:
    """In one process with vmap over the seeds, or on each core with one seed and so no groups."""
    share = dataclasses.replace(work, num_seeds=1) if per_core else work
    command = _command(sys.executable, "pixel_baseline", share)
    contender = Contender("baseline", [command])
    if per_core:
        processes = min(machine.cores, work.num_seeds)
        contender = _on_each_core("baseline, a process per core", command, processes)
    renderer = os.environ.get("MUJOCO_GL") or ("egl" if machine.accelerators else "osmesa")
    return contender._replace(environment={**contender.environment, "MUJOCO_GL": renderer})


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


def authors(work: RecipeWork, machine: Machine, per_core: bool) -> Contender:
    """The authors' own script. On each core it trains one seed, which stands for all of them."""
    python, name = _peer_python("authors", machine), REPOSITORIES[work.algo].name
    share = dataclasses.replace(work, num_seeds=1) if per_core else work
    command = [*_command(python, "contenders.authors", share), str(_script(work))]
    if not per_core:
        return Contender(f"{name}, one process", [command])
    return _on_each_core(f"{name}, a process per core", command, min(machine.cores, work.num_seeds))


def missing_checkout(work: RecipeWork) -> str | None:
    """Says how to get the authors' code, if it is not where the work expects it."""
    owner, name, commit, _ = REPOSITORIES[work.algo]
    script = _script(work)
    if script.is_file():
        return None
    folder = shlex.quote(str(script.parent))
    return (
        f"{work.algo} races the authors' code, but {script} does not exist. Give --checkouts the "
        f"folder that holds your clone {name}, or make one:\n"
        f"  git clone https://github.com/{owner}/{name} {folder}\n"
        f"  git -C {folder} checkout {commit}"
    )


def _script(work: RecipeWork) -> Path:
    repository = REPOSITORIES[work.algo]
    return Path(work.checkouts, repository.name, repository.script)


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
    home = PEERS_FOLDER / name
    python = str(home / "bin" / "python")
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for_gpu = [("jax[cuda12]",)] if machine.platform == "gpu" else []
        for packages in PEERS[name] + for_gpu:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / ".installed").touch()
    return python
