"""Measures jaxrl against a baseline and its peers. Run it on an idle machine."""

import argparse
import dataclasses
import importlib.metadata
import platform
import signal
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import costs
from benchmarks.cases import CASES, GPU_CASES, Case
from benchmarks.launching import PEERS_FOLDER, matmul_peak, missing_checkout
from benchmarks.race import Result, race
from benchmarks.work import RecipeWork
from jaxrl.system.files import write_json
from jaxrl.system.machine import Machine, this_machine
from jaxrl.system.processes import STOP_SIGNALS

COSTS = {
    "counts": costs.counts,
    "startup": costs.startup,
    "resume": costs.resume,
    "watching": costs.watching,
    "study": costs.study,
}


def spread(values: Sequence[float], form: str) -> str:
    """The median, and in brackets the lowest and the highest, unless all are the same."""
    median = f"{statistics.median(values):{form}}"
    is_steady = min(values) == max(values)
    return median if is_steady else f"{median} ({min(values):{form}} to {max(values):{form}})"


def compare(
    case: Case, machine: Machine, rounds: int, seconds: float, scratch: Path
) -> dict[str, Any]:
    """Races a case's contenders, prints their table, and returns every round's figures."""
    print(f"\n{case.title}\n", flush=True)
    contenders = [*case.contenders(case.work, machine, scratch), matmul_peak(machine)]
    seconds = max(seconds, case.shortest_turn)
    *results, peak = race(contenders, rounds, seconds, scratch, bool(machine.accelerators))
    print(
        f"| Contender | Seed-steps/s | Seed-updates/s | {results[0].name} against it "
        "| Share of matmul peak | Peak GB, largest process | Peak GB, all |"
    )
    print("|---" * 7 + "|")
    figures, form = {}, ",.0f" if min(min(x.speeds) for x in results) >= 10 else ",.2f"
    for result in results:
        ratios = _ratios(results[0], result)
        share = statistics.median(_ratios(result, peak)) * case.work.flops_per_step()
        cells = (
            result.name,
            spread(result.speeds, form),
            f"{statistics.median(result.speeds) * case.work.updates_per_step:{form}}",
            spread(ratios, ".2f") if result is not results[0] else "",
            f"{share:.0%}",
            f"{max(result.peak_bytes) / 1e9:.2f}",
            f"{sum(result.peak_bytes) / 1e9:.2f}",
        )
        print(f"| {' | '.join(cells)} |")
        figures[result.name] = {
            "seed_steps_per_second": result.speeds,
            "first_against_it": ratios,
            "share_of_matmul_peak": share,
            "peak_bytes": result.peak_bytes,
        }
    print(f"\nMatmul peak: {spread([x / 1e9 for x in peak.speeds], ',.0f')} GFLOP/s", flush=True)
    return {"title": case.title, "contenders": figures, "matmul_flops_per_second": peak.speeds}


def _ratios(above: Result, below: Result) -> list[float]:
    return [x / y for x, y in zip(above.speeds, below.speeds, strict=True)]


def _parse(machine: Machine) -> argparse.Namespace:
    on_gpu = bool(machine.accelerators)
    known = [*CASES, *GPU_CASES, *COSTS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=["default", *GPU_CASES, "counts"] if on_gpu else [*CASES, *COSTS],
        help=f"any of {', '.join(known)}; on this machine, by default %(default)s",
    )
    parser.add_argument("--rounds", type=int, default=3 if on_gpu else 7)
    parser.add_argument(
        "--seconds", type=float, default=1 if on_gpu else 3, help="per contender and round"
    )
    parser.add_argument("--json", type=Path, help="a file for every figure, kept up to date")
    parser.add_argument(
        "--checkouts",
        type=Path,
        default=PEERS_FOLDER,
        help="the folder that holds the authors' repositories xqc and SimbaV2 (%(default)s)",
    )
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(known)}.")
    for name, case in _cases(flags.checkouts).items():
        is_needed = name in flags.names and isinstance(case.work, RecipeWork)
        if is_needed and (advice := missing_checkout(case.work)):
            if flags.names is not parser.get_default("names"):
                sys.exit(advice)
            print(f"{advice}\nIt is left out.", file=sys.stderr)
            flags.names.remove(name)
    return flags


def _cases(checkouts: Path) -> dict[str, Case]:
    cases, folder = CASES | GPU_CASES, str(checkouts.expanduser().resolve())
    return cases | {
        name: case._replace(work=dataclasses.replace(case.work, checkouts=folder))
        for name, case in cases.items()
        if isinstance(case.work, RecipeWork)
    }


def main() -> None:
    machine = this_machine()
    flags = _parse(machine)
    cases = _cases(flags.checkouts)
    for number in STOP_SIGNALS:  # unwind, or the paused contenders would stay behind
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    setting = {
        "cores": machine.cores,
        "accelerators": machine.accelerators,
        "python": platform.python_version(),
        "jax": importlib.metadata.version("jax"),
        "rounds": flags.rounds,
    }
    print(", ".join(f"{name} {value}" for name, value in setting.items()) + ". Medians (ranges).")
    figures: dict[str, Any] = {}
    for name in flags.names:
        with tempfile.TemporaryDirectory() as scratch:
            if name in cases:
                options = (flags.rounds, flags.seconds, Path(scratch))
                figures[name] = compare(cases[name], machine, *options)
            else:
                figures[name] = COSTS[name](flags.rounds, Path(scratch))
                lines = (f"{label}: {spread(x, '.2f')}" for label, x in figures[name].items())
                print("", *lines, sep="\n", flush=True)
        if flags.json:
            write_json(flags.json, setting | {"figures": figures})


if __name__ == "__main__":
    main()
