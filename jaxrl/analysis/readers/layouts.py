"""Finds all results under a path, and tells from their layout which are methods and which tasks.

Whatever seems to hold runs is either read or named in a note.
"""

import collections
import dataclasses
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from jaxrl.analysis.readers import folder_names, result_tables, run_folders, sb3_logs
from jaxrl.analysis.readers.folder_names import Place
from jaxrl.analysis.runs import Method, Source, listed
from jaxrl.analysis.task_names import TASK_SETTINGS, name_of, spelling
from jaxrl.errors import UserError, plural, unknown_name
from jaxrl.storage import study_record
from jaxrl.storage.folder import FOUND_IN_THE_TASK

DEEPEST = 6  # levels of folders that are searched
_OF_A_TASK = ("env_name", "env_kwargs", "dataset", "family", "tasks")
_OF_THE_MACHINE = ("threads", "vmap_width", "overlap")
_OF_A_DATASET = ("layout", "dataset_env")
# The settings in which one method's folders may differ.
BESIDE_THE_METHOD = {
    *run_folders.MAY_CHANGE,
    *TASK_SETTINGS,
    *_OF_THE_MACHINE,
    *_OF_A_DATASET,
    *FOUND_IN_THE_TASK,
    "branch_from",
}
_PARTS_OF_A_RUN = ("eval", "evaluation")  # where EvalCallback is often told to log
_LIKE_A_RUN = re.compile(r".*\d.*\.txt", re.IGNORECASE)
_GYMNASIUM_ID = re.compile(r".+-v\d+")


@dataclasses.dataclass
class _Found:
    """The results under one folder, by their kind."""

    folders: list[Path] = dataclasses.field(default_factory=list)  # of <seed>.txt files
    logs: dict[Path, list[Path]] = dataclasses.field(default_factory=dict)  # SB3's, by run folder
    tables: list[Path] = dataclasses.field(default_factory=list)
    others: list[Path] = dataclasses.field(default_factory=list)  # studies, and misnamed files

    def paths(self) -> list[Path]:
        return sorted({*self.folders, *self.logs, *self.tables, *self.others})


def is_readable_file(path: Path) -> bool:
    """Returns whether a file's name is that of a table or a log."""
    return path.suffix.lower() in result_tables.SUFFIXES or sb3_logs.is_log(path.name)


def holds_a_report(folder: Path) -> bool:
    """Returns whether `jaxrl report --out` has written into the folder."""
    try:
        entries = json.loads((folder / "report.json").read_bytes()).values()
        return bool(entries) and all("iqm_ci" in entry for entry in entries)
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def is_only_a_report(path: Path) -> bool:
    """Returns whether a folder has an earlier report's files, and no results beside them."""
    return holds_a_report(path) and not _search(path).paths()


def methods_at(path: Path, given: Collection[Path] = ()) -> list[Method]:
    """Loads the methods in a folder or a file.

    Args:
        path: The folder or file.
        given: All paths that the user gave. Results under them get no note about being left out.

    Raises:
        UserError: If there are no results, they are damaged, or their layout is in doubt.
    """
    if not path.exists():
        nearby = (str(x) for x in path.parent.glob("*") if x.is_dir() or is_readable_file(x))
        raise unknown_name("folder", str(path), nearby, "There is no such folder or file.")
    if not path.is_dir():
        if not is_readable_file(path):
            raise UserError(
                f"{path} is a file, and no CSV table. Give the folder of results; unpack an "
                "archive, and save a spreadsheet as CSV."
            )
        if sb3_logs.is_log(path.name):
            return _from_logs(path.parent, {path.parent: [path]})
        return result_tables.read_tables([path])
    found = _search(path)
    methods, used = _read(path, found)
    inner = {x for x in given if path in x.parents}
    unused = (x for x in found.paths() if x not in used and inner.isdisjoint((x, *x.parents)))
    return _noting_left_out(methods, [str(x.relative_to(path)) for x in unused])


def _noting_left_out(methods: list[Method], names: list[str]) -> list[Method]:
    note = f"these seem to hold runs, but are left out: {listed(names)}."
    return [methods[0].with_notes(note), *methods[1:]] if names else methods


def _readable_files(folder: Path) -> list[Path]:
    return [x for x in sorted(folder.glob("[!.]*")) if x.is_file() and is_readable_file(x)]


def _search(root: Path) -> _Found:
    found = _Found()
    for name, inner, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_ours = study_record.NAME in files
        if is_ours and folder != root:
            found.others.append(folder)
            inner.clear()
            continue
        if run_folders.holds_runs(folder, inner + files):
            is_ours = True
            found.folders.append(folder)
            misnamed = (x for x in files if not run_folders.RUN.fullmatch(x))
            found.others += [folder / x for x in misnamed if _LIKE_A_RUN.fullmatch(x)]
        paths = [folder / x for x in sorted(files) if not x.startswith(".")]
        if logs := [x for x in paths if sb3_logs.is_log(x.name)]:
            has_only_evaluations = [x.name for x in logs] == [sb3_logs.EVALUATIONS]
            is_a_part = has_only_evaluations and folder.name in _PARTS_OF_A_RUN and folder != root
            found.logs.setdefault(folder.parent if is_a_part else folder, []).extend(logs)
        found.tables += [x for x in paths if x not in logs and result_tables.is_table(x)]
        is_deepest = len(folder.relative_to(root).parts) >= DEEPEST
        inner[:] = (
            [] if is_deepest else sorted(x for x in inner if _is_searched(folder / x, is_ours))
        )
    return found


def _is_searched(folder: Path, is_in_results: bool) -> bool:
    """Passes over hidden folders, links that lead back up, and the parts of a result folder."""
    if folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve()):
        return False
    is_a_part = folder.name == "previous" or run_folders.RUN.fullmatch(folder.name)
    return not (folder.name.startswith(".") or (is_in_results and is_a_part))


def _read(root: Path, found: _Found) -> tuple[list[Method], set[Path]]:
    """Reads the first kind of results that `root` has. Also returns the paths that it has used."""
    if study := study_record.StudyRecord.read(root):
        if not study.points:
            raise UserError(f"The study in {root} has no points yet.")
        return run_folders.read_study(root, study), {root / x.path for x in study.points}
    if root in found.folders:
        runs, source = run_folders.read_folder(root)
        place = folder_names.place_of([root.name])
        task = place.task if place and not source.config else name_of(source)
        return [Method(root.name, {task: runs}, {task: source})], {root}
    places = {}
    for folder in found.folders:
        if place := folder_names.place_of(folder.relative_to(root).parts):
            places[folder] = place
        elif folder.parent == root:
            places[folder] = Place("", folder.name)
    if places:
        return _from_folders(root, places), set(places)
    if found.logs:
        logs = {root: found.logs[root]} if root in found.logs else found.logs
        return _from_logs(root, logs), set(logs)
    candidates = _readable_files(root)
    if tables := [x for x in found.tables if x.parent == root]:
        # The other CSV files get a note: one may be a task's table, with a lost header or encoding.
        found.others += [x for x in candidates if x not in tables]
        return result_tables.read_tables(tables, root), set(tables)
    if found.tables and found.paths() == sorted(found.tables):  # a folder for each source
        return _from_folders_of_tables(found.tables), set(found.tables)
    if found.paths():
        raise UserError(
            f"{root} has no <seed>.txt files or tables of its own. It seems to hold several "
            f"methods; give them all, as in {root}/*"
        )
    if candidates:
        return result_tables.read_tables(candidates, root), set(candidates)  # says what they lack
    raise UserError(
        f"{root} has no <seed>.txt files, no folders of them, no CSV tables and no logs of "
        "Stable-Baselines3."
    )


def _from_folders_of_tables(tables: list[Path]) -> list[Method]:
    """Reads each folder that has some of the tables, as if the user had given it."""
    methods = []
    for folder in sorted({x.parent for x in tables}):
        found = result_tables.read_tables([x for x in tables if x.parent == folder], folder)
        others = [x.name for x in _readable_files(folder) if x not in tables]
        methods += _noting_left_out(found, others)
    return methods


def _from_folders(root: Path, places: dict[Path, Place]) -> list[Method]:
    methods: dict[str, Method] = {}
    for folder, place in places.items():
        method = methods.setdefault(place.method, Method(place.method or root.name, {}, {}))
        runs, source = run_folders.read_folder(folder)
        first = method.sources.setdefault(place.task, source)
        if first is not source and not place.names_a_seed:
            raise UserError(f"{first.path} and {folder} name the same task. Give them one by one.")
        method.tasks.setdefault(place.task, []).extend(runs)
    for method in methods.values():
        _require_one_method(root, method)
    return _named(root, [x.with_notes(*_pooled_settings(root, x)) for x in methods.values()])


def _named(root: Path, methods: list[Method]) -> list[Method]:
    """Names a folder's only method after the folder, or else notes that it was split."""
    if len(methods) == 1:
        return [dataclasses.replace(methods[0], name=root.name)]
    tasks = listed(task or "an unnamed task" for method in methods for task in method.tasks)
    note = (
        f"going by its folders' names, {root.name} holds this and "
        f"{plural(len(methods) - 1, 'other method')}, on {tasks}."
    )
    return [methods[0].with_notes(note), *methods[1:]]


def _require_one_method(root: Path, method: Method) -> None:
    """Refuses a folder such as `runs/`, whose subfolders look like tasks but are methods."""
    ours = [x for x in method.sources.values() if x.config]
    names = {repr([x.settings.get(key) for key in _OF_A_TASK]) for x in ours}
    if len({x.config["algo"] for x in ours}) > 1 or len(names) < len(ours):
        raise UserError(
            f"{root} holds several methods, and not one method's tasks. Give them all, as in "
            f"{root}/*"
        )


def _pooled_settings(root: Path, method: Method) -> Iterator[str]:
    """Yields a note if a method's task folders differ, or seem to, in more than their task."""
    remedy = f"If they are different methods, give them all, as in {root}/*"
    unknown = (task for task, source in method.sources.items() if not source.config)
    if alike := folder_names.like_settings(unknown):
        yield f"{listed(alike)} are pooled as tasks, but their names look like settings. {remedy}"
    trained = [
        x.settings | x.config["hyperparameters"] for x in method.sources.values() if x.config
    ]
    keys = [k for k in (trained[0] if trained else ()) if k not in BESIDE_THE_METHOD]
    if differing := [
        k for k in keys if any(x.get(k, trained[0][k]) != trained[0][k] for x in trained)
    ]:
        yield f"its tasks are pooled, though they differ in {listed(differing)}. {remedy}"


def _from_logs(root: Path, logs: dict[Path, list[Path]]) -> list[Method]:
    """Loads runs of Stable-Baselines3, each of which has a folder."""
    groups: dict[str, dict[str, list[Path]]] = collections.defaultdict(dict)
    for folder, paths in logs.items():
        place = _place_of_run(folder.relative_to(root).parts or (root.name,), paths)
        groups[place.method].setdefault(place.task, []).append(folder)
    methods = []
    for name, tasks in groups.items():
        files = [path for folders in tasks.values() for x in folders for path in logs[x]]
        # Returns of training and of evaluation are never pooled.
        scores_training = all(path.name != sb3_logs.EVALUATIONS for path in files)
        method = Method(name or root.name, {}, {})
        for task, folders in tasks.items():
            runs = zip(_run_numbers(folders), folders, strict=True)
            method.tasks[task] = [
                sb3_logs.read_run(logs[x], seed, scores_training) for seed, x in sorted(runs)
            ]
            method.sources[task] = Source(Path(os.path.commonpath(folders)))
        note = (
            "these are the returns of training episodes, with exploration, and not of evaluations. "
            "An episode's step is the sum of the lengths so far, and a run's score at a step is "
            "that of its last episode that had ended by then."
        )
        methods.append(method.with_notes(note) if scores_training else method)
    return _named(root, methods)


def _place_of_run(parts: Sequence[str], logs: Sequence[Path]) -> Place:
    """Reads a path such as `ppo/Hop-v0_1`, `PPO_1` or `hop/seed_1`."""
    if place := folder_names.place_of(parts):
        return place
    stem, _ = folder_names.without_number(parts[-1])
    words = [*parts[:-1], stem] if stem else list(parts[:-1])
    task = sb3_logs.env_id_of(logs) or next(filter(_GYMNASIUM_ID.fullmatch, words[::-1]), "")
    if not task and not stem and len(words) == 1:  # as for <seed>.txt files, a folder is a task
        task = words[0]
    # RL Zoo writes the slash of an id such as ALE/Pong-v5 as a hyphen.
    of_the_task = spelling(task.replace("/", "-"))
    return Place("/".join(x for x in words if spelling(x) != of_the_task), task)


def _run_numbers(folders: Sequence[Path]) -> list[int]:
    """Returns the numbers that end the folders' names, or counts them if those do not differ."""
    numbers = [folder_names.without_number(x.name)[1] for x in folders]
    known = [x for x in numbers if x is not None]
    return known if len(set(known)) == len(folders) else list(range(len(folders)))
