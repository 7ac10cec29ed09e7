"""Measures jaxrl against a baseline and its peers. Run it on an idle machine."""

import argparse
import importlib.metadata
import platform
import signal
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import costs
from benchmarks.cases import CASES, Case, matmul_peak
from benchmarks.race import Result, race
from jaxrl.machine import Machine, this_machine
from jaxrl.processes import STOP_SIGNALS

COSTS = {"watching": costs.watching, "resume": costs.resume, "study": costs.study}


def spread(values: Sequence[float], form: str) -> str:
    """The median, and in brackets the lowest and the highest."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(case: Case, machine: Machine, rounds: int, seconds: float, scratch: Path) -> None:
    print(f"\n{case.title}\n", flush=True)
    contenders = [*case.contenders(case.work, machine, scratch), matmul_peak(machine)]
    *results, peak = race(contenders, rounds, seconds, scratch)
    print(
        f"| Contender | Seed-steps/s | {results[0].name} against it | Share of matmul peak "
        "| Compiling, s | Start-up, s | Peak GB, largest process | Peak GB, all |"
    )
    print("|---" * 8 + "|")
    for result in results:
        share = statistics.median(_ratios(result, peak)) * case.work.flops_per_step()
        cells = (
            result.name,
            spread(result.speeds, ",.0f"),
            spread(_ratios(results[0], result), ".2f") if result is not results[0] else "",
            f"{share:.0%}",
            f"{result.compile_seconds:.0f}",
            f"{result.start_seconds:.0f}",
            f"{max(result.peak_bytes) / 1e9:.2f}",
            f"{sum(result.peak_bytes) / 1e9:.2f}",
        )
        print(f"| {' | '.join(cells)} |")
    print(f"\nMatmul peak: {spread([x / 1e9 for x in peak.speeds], ',.0f')} GFLOP/s", flush=True)


def _ratios(above: Result, below: Result) -> list[float]:
    return [x / y for x, y in zip(above.speeds, below.speeds, strict=True)]


def main() -> None:
    names = [*CASES, *COSTS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="per contender and round")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(names):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(names)}.")
    for number in STOP_SIGNALS:  # unwind, or the paused contenders would stay behind
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    machine = this_machine()
    print(
        f"{machine.cores} cores, {machine.accelerators} accelerators, "
        f"Python {platform.python_version()}, JAX {importlib.metadata.version('jax')}. "
        f"Medians (and ranges) of {flags.rounds} rounds."
    )
    for name in flags.names or names:
        with tempfile.TemporaryDirectory() as scratch:
            if name in CASES:
                compare(CASES[name], machine, flags.rounds, flags.seconds, Path(scratch))
                continue
            print()
            for label, values in COSTS[name](flags.rounds, Path(scratch)).items():
                print(f"{label}: {spread(values, '.2f')}", flush=True)


if __name__ == "__main__":
    main()
