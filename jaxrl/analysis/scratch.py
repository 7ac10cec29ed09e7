"""Finds the runs from scratch that a sequence's forward transfer is measured against."""

import dataclasses
from collections.abc import Sequence

from jaxrl.analysis import step_axis
from jaxrl.analysis.methods import load_methods
from jaxrl.analysis.runs import Method, RunLog, Source, listed
from jaxrl.analysis.task_names import is_on_task
from jaxrl.config.commands import ReportSettings
from jaxrl.config.sequences import environment_of
from jaxrl.errors import UserError


def scratch_for(
    methods: Sequence[Method], settings: ReportSettings, axis: step_axis.Axis
) -> tuple[list[Method], list[str]]:
    """Loads `--scratch`, and matches its runs to the tasks of the sequences.

    Args:
        methods: The report's methods, with their steps on `axis`.
        settings: The report's flags.
        axis: What the steps count.

    Returns:
        For each sequence, a `Method` of that name with the runs from scratch on each of its tasks
        that has any; and notes.

    Raises:
        UserError: If no method has a sequence, or two folders are on one task.
    """
    if not settings.scratch:
        return [], []
    sequences = {k: x for method in methods for k, x in method.sources.items() if x.turns}
    if not sequences:
        raise UserError(
            "--scratch is for the forward transfer of runs that were trained with --tasks, and "
            "these were not. Leave it out."
        )
    given, notes = load_methods(settings.scratch)
    if axis.name == "simulator":
        given = list(map(step_axis.in_simulator_steps, given))
    candidates = [
        (task or method.name, method.sources[task], runs)
        for method in step_axis.aligned(given)
        for task, runs in method.tasks.items()
    ]
    found, used = [], []
    for name, sequence in sequences.items():
        reference = Method(name, {}, {})
        for task in sequence.settings["tasks"]:
            alone = sequence.settings | environment_of(sequence.settings, task) | {"tasks": None}
            fitting = [
                (source, runs)
                for label, source, runs in candidates
                if is_on_task(source, label, alone, task["name"], settings.ignore)
            ]
            if len(fitting) > 1:
                raise UserError(
                    f"--scratch has several sets of runs on {task['name']}: "
                    f"{listed(str(x.path) for x, _ in fitting)}. Give one for each task."
                )
            for source, runs in fitting:
                reference.tasks[task["name"]] = [_first_turn(x, source, sequence) for x in runs]
                reference.sources[task["name"]] = dataclasses.replace(source, turns=None)
                used.append(source)
                notes += _caveats(source, sequence, axis)
        found.append(reference)
    if unused := [str(x.path) for _, x, _ in candidates if x not in used]:
        notes.append(f"Of --scratch, {listed(unused)} is on no task of a sequence, and is unused.")
    return found, list(dict.fromkeys(notes))


def _first_turn(run: RunLog, source: Source, sequence: Source) -> RunLog:
    """Keeps the rows of one turn's length. A sequence is from scratch only on its first task."""
    end = min(x.turns.ends[0] for x in (source, sequence) if x.turns)
    return dataclasses.replace(run, rows=[row for row in run.rows if row["step"] <= end])


def _caveats(source: Source, sequence: Source, axis: step_axis.Axis) -> list[str]:
    notes = []
    if given := [name for name in ("init_from", "prefill", "dataset") if source.settings.get(name)]:
        notes.append(f"{source.path} counts as from scratch, although it has {given[0]}.")
    repeats = {step_axis.simulator_steps(x) or 1 for x in (source, sequence)}
    if axis.name != "simulator" and len(repeats) > 1:
        notes.append(
            f"A step of {source.path} is not as many simulator steps as the sequence's. "
            "--axis simulator measures forward transfer over equally many."
        )
    return notes
