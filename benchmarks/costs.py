"""What a default cheetah-run spends on other things than training."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxrl
from benchmarks.launching import baseline, ours
from benchmarks.race import ROOT, peak_bytes, seconds_to_start
from benchmarks.work import Work
from jaxrl.config.settings import Settings
from jaxrl.launch.runtime import worker_environment
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.folder import ResultFolder
from jaxrl.system.machine import this_machine
from jaxrl.types import Spec

Samples = dict[str, list[float]]


def make_filled_folder(path: Path, rows: int, **flags: Any) -> None:
    """A result folder at step `rows`, with new networks and a buffer of random transitions."""
    seeds = jaxrl.train("sac_default", save_dir=path, max_steps=0, tqdm=False, **flags).seeds
    folder, rng = ResultFolder(path), np.random.default_rng(0)
    blank = Spec.from_json((folder.read_config() or {})["spec"]).blank_transition()._asdict()

    def read(start: int, stop: int) -> dict[str, np.ndarray]:
        return {k: rng.random((stop - start, *x.shape), np.float32) for k, x in blank.items()}

    for seed in seeds:
        checkpoints = folder.run(seed).checkpoints
        first, _ = checkpoints.newest_intact()
        assert first is not None
        checkpoints.save(rows, first.arrays(), Replay(read, rows, 100_000), first)


def counts(rounds: int, scratch: Path) -> Samples:
    """Calls, transfers and host time for each step, and the operations in one update."""
    return _printed_by("counts", str(rounds))


def startup(rounds: int, scratch: Path) -> Samples:
    """From launch to the steady state of the default work, with an empty compilation cache."""
    seconds: Samples = {"jaxrl": [], "baseline": []}
    for number in range(rounds):
        contenders = [ours(Work(), scratch / str(number)), baseline(Work())]
        for contender in contenders[:: -1 if number % 2 else 1]:
            cache = scratch / f"cache_{contender.name}_{number}"
            seconds[contender.name].append(seconds_to_start(contender, cache))
    samples = {f"Seconds to the steady state, {name}": x for name, x in seconds.items()}
    return samples | {"The first against the second": np.divide(*seconds.values()).tolist()}


def resume(rounds: int, scratch: Path) -> Samples:
    """From launch to the first update, and to every seed's, with a warm compilation cache."""
    samples: Samples = {}
    for rows in (100_000, 1_000_000):
        folder = scratch / str(rows)
        make_filled_folder(folder, rows, start_training=1)
        _resume_and_stop(folder)
        first, last, peaks = zip(*(_resume_and_stop(folder) for _ in range(rounds)), strict=True)
        samples[f"Seconds to the first update, with {rows:,} rows a seed"] = list(first)
        samples[f"Seconds until all 5 seeds update, with {rows:,} rows each"] = list(last)
        samples[f"Peak GB of the largest process, {rows:,} rows, save included"] = list(peaks)
    return samples


def _resume_and_stop(folder: Path) -> tuple[float, ...]:
    flags = {"save_dir": str(folder), "eval_interval": Settings.eval_interval}
    config = json.dumps(dataclasses.asdict(Work()) | flags)
    command = [sys.executable, "-m", "benchmarks.contenders.ours", config]
    began, seconds, peak = time.monotonic(), [], 0
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        for _ in ("the first update", "the steady state"):
            if not (process.stdout and process.stdout.readline()):
                raise SystemExit(f"This failed: {command}")
            seconds.append(time.monotonic() - began)
        process.send_signal(signal.SIGTERM)
        while process.poll() is None:
            with contextlib.suppress(Exception):  # a process may end while it is looked at
                peak = max(peak, *peak_bytes(process.pid))
            time.sleep(0.02)
    return *seconds, peak / 1e9


def study(rounds: int, scratch: Path) -> Samples:
    """Whole commands, from launch to exit: 8 learning rates × 4 seeds, against 32 plain seeds."""
    shared = "--config sac_default --config.hidden_dims=64,64 --batch_size 64 --max_steps 1500"
    shared += " --start_training 100 --eval_interval 0 --notqdm"
    rates = ",".join(f"{n}e-4" for n in range(1, 9))
    commands = {
        "study": f"study {shared} --num_seeds 4 --config.actor_lr=grid({rates})",
        "plain": f"train {shared} --num_seeds 32",
    }
    seconds: Samples = {name: [] for name in commands}
    for number in range(1 + rounds):  # the first fills the compilation cache
        for name in list(commands)[:: -1 if number % 2 else 1]:
            words = [*commands[name].split(), "--save_dir", str(scratch / f"{name}_{number}")]
            began = time.monotonic()
            subprocess.run([sys.executable, "-m", "jaxrl", *words], check=True, capture_output=True)
            seconds[name] += [time.monotonic() - began] if number else []
    return {
        "Seconds for 8 rates × 4 seeds, as a study": seconds["study"],
        "Seconds for 32 plain seeds": seconds["plain"],
        "The first against the second": np.divide(*seconds.values()).tolist(),
    }


def watching(rounds: int, scratch: Path) -> Samples:
    """Times training and each kind of event in turn, and weighs them by their default intervals."""
    printed = _printed_by("events", str(rounds), str(scratch))
    per_step = {name: np.array(values) for name, values in printed.items()}
    total = sum(per_step.values())
    shares = {name: x / total for name, x in per_step.items() if name != "training"}
    shares["all of those"] = sum(shares.values())
    return {f"Per cent of the time in {name}": (100 * x).tolist() for name, x in shares.items()}


def _printed_by(contender: str, *arguments: str) -> Samples:
    """Runs a contender that prints JSON, in a process that is set up as a worker is."""
    environment = worker_environment(this_machine(), Settings(), index=0, workers=1)
    command = [sys.executable, "-m", f"benchmarks.contenders.{contender}", *arguments]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env={**os.environ, **environment}))
