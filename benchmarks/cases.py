"""The comparisons."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.costs import make_filled_folder
from benchmarks.launching import authors, baseline, our_recipe, ours, peer, pixel_baseline, study
from benchmarks.race import Contender
from benchmarks.work import OfflineWork, PixelWork, RecipeWork, Work
from jaxrl.config.settings import Settings
from jaxrl.system.machine import Machine

EQUAL_TASKS = ("walker-stand", "walker-walk", "walker-run")
UNEQUAL_TASKS = ("walker-walk", "cheetah-run", "quadruped-run")
PAPERS_TASKS = (
    *("acrobot-swingup", "cheetah-run", "finger-turn_hard", "fish-swim", "hopper-hop"),
    *("hopper-stand", "humanoid-run", "humanoid-stand", "humanoid-walk", "pendulum-swingup"),
    *("quadruped-run", "quadruped-walk", "reacher-hard", "swimmer-swimmer6", "walker-run"),
)


class Case(NamedTuple):
    title: str
    work: Work
    contenders: Callable[[Work, Machine, Path], list[Contender]]  # the first is compared to all
    shortest_turn: float = 0  # in seconds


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


def _against_authors(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    assert isinstance(work, RecipeWork)
    rivals = [] if machine.accelerators else [authors(work, machine, per_core=True)]
    if work.algo == "xqc":  # as its authors run it, with vmap over the seeds
        rivals.append(authors(work, machine, per_core=False))
    elif machine.accelerators:  # SimbaV2's script trains one seed
        rivals.append(authors(dataclasses.replace(work, num_seeds=1), machine, per_core=False))
    return [our_recipe(work, scratch / "a"), *rivals]


def _on_pixels(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    layouts = (False,) if machine.accelerators else (False, True)
    rivals = [pixel_baseline(work, machine, per_core) for per_core in layouts]
    return [ours(work, scratch / "a", config="drq_default"), *rivals]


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


def _by_tasks(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [
        ours(work, scratch / "a", "one task"),
        study(work, EQUAL_TASKS, scratch / "b", "3 tasks of one shape", machine),
        study(work, UNEQUAL_TASKS, scratch / "c", "3 tasks of 3 shapes", machine),
    ]


def _a_papers_table(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    return [study(work, PAPERS_TASKS, scratch / "a", "jaxrl", machine)]


def _ratio_32(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    # XLA's own default, which gives up exact resume.
    autotuned = {
        "XLA_FLAGS": "--xla_gpu_autotune_level=4 --xla_gpu_exclude_nondeterministic_ops=false"
    }
    tuned = ours(work, scratch / "b", "jaxrl, autotuned")._replace(environment=autotuned)
    return [*_against_baseline(work, machine, scratch), tuned]


def _by_evaluation(work: Work, machine: Machine, scratch: Path) -> list[Contender]:
    evaluating = ours(work, scratch / "a", "evaluating", eval_interval=Settings.eval_interval)
    return [evaluating, ours(work, scratch / "b", "not evaluating")]


_SMALL = Work(num_seeds=32, hidden_dims=(64, 64), batch_size=64)
_SIMBA_V2 = RecipeWork(algo="simba_v2", num_seeds=4, hidden_dims=(128,), critic_dims=(512, 512))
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
    # A step takes about half a second, so a turn must be long to hold enough of them.
    "xqc": Case("XQC, cheetah-run, 4 seeds", RecipeWork(num_seeds=4), _against_authors, 6),
    "simba_v2": Case("SimbaV2, cheetah-run, 4 seeds", _SIMBA_V2, _against_authors, 6),
    # At the paper's batch of 512, too few of the baseline's steps would fit into a turn.
    "pixels": Case(
        "DrQ, cheetah-run, 4 seeds, batch 128",
        PixelWork(num_seeds=4, batch_size=128),
        _on_pixels,
        12,
    ),
    "seeds": Case("cheetah-run, default SAC, by number of seeds", Work(), _by_seeds),
    "buffer": Case("cheetah-run, 5 seeds, by size of a full buffer", Work(), _by_buffer),
    "tasks": Case("12 runs, by their tasks", Work("walker-walk", 12), _by_tasks),
    "workers": Case("cheetah-run, 5 seeds, by layout", Work(), _by_workers),
    "width": Case("cheetah-run, 8 seeds, by width", Work(num_seeds=8), _by_width(1, 4)),
    "small_width": Case(
        "cheetah-run, 32 seeds, 64×64, by width",
        dataclasses.replace(_SMALL, replay_buffer_size=100_000),  # four contenders must fit at once
        _by_width(1, 4, 8),
    ),
}
# With `default`, these are what a machine with a GPU runs. They would take a CPU hours.
GPU_CASES = {
    "ratio32": Case(
        "10 seeds at replay ratio 32", Work(num_seeds=10, updates_per_step=32), _ratio_32
    ),
    "many": Case("48 seeds", Work(num_seeds=48, replay_buffer_size=100_000), _against_baseline),
    "full_pixels": Case("DrQ, cheetah-run, 10 seeds", PixelWork(num_seeds=10), _on_pixels, 4),
    "table": Case(
        "15 tasks × 10 seeds at replay ratio 32",
        Work(num_seeds=150, updates_per_step=32, replay_buffer_size=100_000),
        _a_papers_table,
    ),
    "evaluation": Case(
        "5 seeds, with and without evaluation", Work(), _by_evaluation, shortest_turn=8
    ),
}
