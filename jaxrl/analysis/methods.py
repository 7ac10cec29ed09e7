"""Loads the methods in result folders, studies, published tables and other programs' logs."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxrl.analysis import step_axis
from jaxrl.analysis.readers import layouts
from jaxrl.analysis.runs import Curves, Method, RunLog, listed
from jaxrl.errors import UserError, name_seeds, unknown_name
from jaxrl.system.console import note, printable
from jaxrl.system.files import user_path

__all__ = ["Curves", "Method", "RunLog", "load_methods", "load_results", "require_metric"]

# Where the metrics that match each pattern come from, for the error if none was logged.
_SOURCES = {
    r"env/.*": 'an environment gives in the info["metrics"] of an episode\'s last step',
    r".*/(dormant|dead|\w*rank|\w+_norm)": "is measured every --diagnostics_interval steps",
}


def load_results(
    path: str | os.PathLike[str], metric: str = "return", method: str | None = None
) -> Curves:
    """Loads one metric's learning curves from a folder, which may still be training.

    Steps are as they were logged. Notes on how the files were read go to standard error.

    Args:
        path: A study, a folder of `<seed>.txt` files, a folder with one such folder per task, or
            any table or log that `jaxrl report` takes.
        metric: The name of any logged metric.
        method: Which method to load, by its name or its folder's. It is needed only if there are
            several, as in a study.

    Returns:
        The curves, whose `values` are `(runs, tasks, steps)`.

    Raises:
        UserError: If the folder holds no results, the method is missing or unknown, or no run has
            logged the metric.
    """
    methods = {x.name: x for x in step_axis.aligned(load_methods([path])[0])}
    by_folder = {
        source.path.parent.name: x.name
        for x in methods.values()
        for source in x.sources.values()
        if x.max_steps is not None  # only a study has a folder for each method
    }
    if method not in methods:
        method = by_folder.get(method or "", method)
    if method is None and len(methods) > 1:
        names = ", ".join(map(repr, methods))
        raise UserError(f"{path} holds several. Give one of its methods as method=: {names}.")
    if method is not None and method not in methods:
        raise unknown_name("method", method, methods)
    chosen = methods[method or next(iter(methods))]
    require_metric([chosen], metric)
    of_runs = (f"{name_seeds([run.seed])}: {x}" for _, run in chosen.runs() for x in run.notes)
    for text in (*chosen.reading_notes(), *of_runs):
        note(printable(f"{chosen.name}: {text}"))
    return chosen.curves(metric)


def require_metric(methods: Sequence[Method], metric: str) -> None:
    """Raises a `UserError`, which says what was logged, unless some run has logged the metric."""
    if any(method.logs(metric) for method in methods):
        return
    runs = [run for method in methods for _, run in method.runs()]
    logged = {name for run in runs for row in run.rows for name in row} - {"step", metric}
    if not logged:
        raise UserError(f"No run has logged a {metric} yet.")
    for pattern, source in _SOURCES.items():
        if re.fullmatch(pattern, metric) and not any(re.fullmatch(pattern, x) for x in logged):
            raise UserError(f"No run has logged {metric}, which {source}.")
    if metric == "return":
        raise UserError(
            f"No run has logged a return yet. --metric takes {', '.join(sorted(logged))}."
        )
    hint = f"No run has logged it. The logged metrics are {', '.join(sorted(logged))}."
    raise unknown_name("metric", metric, logged, hint)


def load_methods(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[Method], list[str]]:
    """Returns the methods at all paths, each with a name of its own, and notes on unused paths."""
    given = list(dict.fromkeys(Path(os.path.normpath(user_path(x))) for x in paths))
    # A pattern such as results/* also matches a README, and an earlier report.
    unused = [x for x in given if x.is_file() and not layouts.is_readable_file(x)]
    used = [x for x in given if x not in unused and not layouts.is_only_a_report(x)] or given
    found = [(path, method) for path in used for method in layouts.methods_at(path, given)]
    namesakes, searching = collections.defaultdict(set), collections.defaultdict(set)
    for path, method in found:
        namesakes[method.name].add(path)
        searching[method.search].add(path)
    methods, seen = [], collections.Counter[str]()
    for path, method in found:
        name = _told_apart(method.name, path, namesakes[method.name])
        search = method.search and _told_apart(method.search, path, searching[method.search])
        seen[name] += 1
        name = name if seen[name] == 1 else f"{name} ({seen[name]})"
        methods.append(dataclasses.replace(method, name=name, search=search))
    names = listed(x.name for x in unused)
    note = f"These files are not CSV tables, and are left out: {names}."
    return methods, [note] if unused else []


def _told_apart(name: str, path: Path, namesakes: set[Path]) -> str:
    """Returns `name` with enough of its path to tell it from namesakes elsewhere."""
    if len(namesakes) == 1:
        return name
    short = path.relative_to(os.path.commonpath([x.parent for x in namesakes]))
    return str(short if name in (path.name, path.stem) else short / name)
