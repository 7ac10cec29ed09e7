"""Decides which runs of different methods are on the same task, and gives each task one name.

jaxrl's folders say what was trained, so their settings decide. For all others, only a name can.
"""

import collections
import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from jaxrl.analysis import atari_scores
from jaxrl.analysis.runs import Method, Source, listed
from jaxrl.config.sequences import environment_of
from jaxrl.errors import UserError, unknown_name

# The settings that change what a score means. All others belong to the method.
TASK_SETTINGS = (
    *("env_name", "env_kwargs", "eval_env_kwargs", "max_episode_steps"),
    *("dataset", "n_trajectories", "validation_dataset", "family"),
    *("tasks", "steps_per_task"),
)
# The settings that change the digest of the training data, although the dataset is the same.
_OF_THE_SPLIT = (
    *("validation_fraction", "validation_dataset", "test_fraction", "n_trajectories"),
    *("data_seed", "env_name", "inputs", "columns", "layout"),
)
_LONGEST_SEQUENCE_NAME = 48


def spelling(name: str) -> str:
    """Normalises a task's name: `cheetah-run` and `dmc_cheetah_run` both give `cheetah_run`."""
    if game := atari_scores.game_in(name, any_version=False):
        return game
    if ":" in name:  # module:factory, in which each character counts
        return name
    words = re.sub(r"[-_ ]+(?=[a-z])", "_", name.lower())
    words = re.sub(r"^dm_control/(.*?)(_v0)?$|^dmc?[_/](.*)", r"\1\3", words)
    return re.sub(r"^ball_in_cup_", "cup_", words)  # as DrQ-v2 and TD-MPC2 call that domain


def name_of(source: Source) -> str:
    """Returns the name of the environment or the sequence that jaxrl trained on, or else ""."""
    return (
        " then ".join(source.turns.names) if source.turns else source.settings.get("env_name") or ""
    )


def _shortened(sequence: str) -> str:
    """Cuts a long name such as "a then b then c, g=4" down to "3 tasks from a on, g=4"."""
    names = sequence.split(" then ")
    if len(sequence) <= _LONGEST_SEQUENCE_NAME or len(names) <= 2:
        return sequence
    return f"{len(names)} tasks from {names[0]} on{''.join(names[-1].partition(', ')[1:])}"


def is_on_task(
    source: Source, label: str, wanted: Mapping[str, Any], name: str, ignored: Collection[str]
) -> bool:
    """Returns whether runs begin on the task that has the settings `wanted`.

    Args:
        source: Where the runs were read. A sequence begins on its first task.
        label: Their own name for their task, which decides if they have no settings.
        wanted: The settings of a run that trains on the task alone.
        name: The task's name.
        ignored: Those of `TASK_SETTINGS` in which the runs may differ.
    """
    if not source.config:
        return spelling(label) == spelling(name)
    own = source.settings
    if source.turns:
        own |= environment_of(own, own["tasks"][0])
    keys = set(TASK_SETTINGS) - {"tasks", "steps_per_task", *ignored}
    return all((own.get(key) or None) == (wanted.get(key) or None) for key in keys)


@dataclasses.dataclass
class _Task:
    """One task, and each method's own name for it."""

    settings: dict[str, Any] | None  # the TASK_SETTINGS that are set; None if it has only a name
    labels: dict[int, str] = dataclasses.field(default_factory=dict)  # by the method's position
    name: str = ""

    @property
    def label(self) -> str:
        return next(iter(self.labels.values()))

    @property
    def is_plain(self) -> bool:
        """Whether its environment's name says all about it."""
        return (self.settings or {}).keys() <= {"env_name"}


def matched(methods: Sequence[Method], ignored: Collection[str]) -> tuple[list[Method], list[str]]:
    """Renames the methods' tasks, so that two share a name exactly if they are the same task.

    Args:
        methods: The methods, with the names that their folders and tables give the tasks.
        ignored: Those of `TASK_SETTINGS` in which runs on one task may differ.

    Returns:
        The methods, and notes on the tasks that had to be told apart.

    Raises:
        UserError: If `ignored` has another name.
    """
    if unknown := set(ignored) - set(TASK_SETTINGS):
        raise unknown_name("setting for --ignore", min(unknown), TASK_SETTINGS)
    if _are_of_one_study(methods):  # a sweep over the amount of data compares methods, not tasks
        ignored = {*ignored, "n_trajectories"}
    entries = [(i, *entry) for i, method in enumerate(methods) for entry in method.sources.items()]
    tasks: list[_Task] = []
    by_settings: dict[str, list[_Task]] = collections.defaultdict(list)
    datasets = _Datasets()
    for position, label, source in entries:
        if source.config:
            settings = _settings_of(source, ignored, datasets)
            alike = by_settings[json.dumps(settings, sort_keys=True)]
            if not (task := _partner(alike, position, label, methods[position].tasks)):
                alike.append(task := _Task(settings))
                tasks.append(task)
            task.labels[position] = label

    def key(name: str) -> str:
        return "" if "env_name" in ignored else spelling(name)

    by_name, by_label = collections.defaultdict(list), collections.defaultdict(list)
    for task in sorted(tasks, key=lambda x: not x.is_plain):
        for name in dict.fromkeys(map(key, _names_for(task))):
            by_name[name].append(task)
        for label in set(task.labels.values()):
            by_label[label].append(task)
    for position, label, source in entries:
        if source.config:
            continue
        # A study's point has no config.json before it begins.
        has_begun = methods[position].has_begun(label)
        alike = by_name[key(label)] if has_begun else by_label[label] + by_name[key(label)]
        if not (task := _partner(alike, position, label, methods[position].tasks)):
            by_name[key(label)].append(task := _Task(None))
            tasks.append(task)
        task.labels[position] = label
    notes = _name(tasks)
    names: list[dict[str, str]] = [{} for _ in methods]
    for task in tasks:
        for position, label in task.labels.items():
            names[position][label] = task.name
    renamed = [
        x.with_tasks({k: own[k] for k in x.tasks}) for x, own in zip(methods, names, strict=True)
    ]
    return renamed, notes


def _are_of_one_study(methods: Sequence[Method]) -> bool:
    studies = {path.parent.parent for x in methods for path in x.folders.values()}
    return len(studies) == 1 and all(x.max_steps is not None for x in methods)


class _Datasets:
    """The different datasets met so far. Each is known by its content, wherever it lay."""

    def __init__(self) -> None:
        self._known: list[tuple[str, Any, str, list[Any]]] = []

    def name_of(self, path: str, source: Source) -> str:
        """Returns a short name that the same data always get, and no other data."""
        data = source.config.get("data")
        digest = data.get("sha256") if isinstance(data, dict) else None
        split = [source.settings.get(x) for x in _OF_THE_SPLIT]
        same = [name for name, other, *_ in self._known if digest and other == digest]
        same += [
            name
            for name, _, other_path, other_split in self._known
            if other_path == path and (other_split != split or not digest)
        ]
        name = same[0] if same else re.sub(r"\.(h5|hdf5|npz|csv)$", "", path.rstrip("/"))
        if not same:
            taken = {known[0] for known in self._known}
            names = (PurePath(name).name, name, f"{name} ({str(digest)[:8]})")
            name = next((x for x in names if x not in taken), names[-1])
        if (name, digest, path, split) not in self._known:
            self._known.append((name, digest, path, split))
        return name


def _settings_of(source: Source, ignored: Collection[str], datasets: _Datasets) -> dict[str, Any]:
    stored = source.settings
    settings = {k: stored[k] for k in TASK_SETTINGS if stored.get(k) and k not in ignored}
    for name in settings.keys() & {"dataset", "family"}:
        settings[name] = datasets.name_of(settings[name], source)
    if "tasks" in settings:  # what the user has called them does not count
        environments = (environment_of(stored, task) for task in stored["tasks"])
        settings["tasks"] = [[x["env_name"], x["env_kwargs"] or {}] for x in environments]
        settings.pop("env_kwargs", None)
    if "validation_dataset" in settings:  # its content is not recorded, and it may have moved
        settings["validation_dataset"] = PurePath(settings["validation_dataset"]).name
    if "env_kwargs" in settings and (versions := source.config.get("own_code")):
        # An argument that names a file, such as Sokoban's levels, stands for the file's content.
        files = {name: f"file {x[:8]}" for name, x in versions[-1]["digests"].items()}
        arguments = settings["env_kwargs"].items()
        settings["env_kwargs"] = {
            k: files.get(x, x) if isinstance(x, str) else x for k, x in arguments
        }
    # So that 5 and 5.0 are the same argument.
    return dict(json.loads(json.dumps(settings), parse_float=_without_point))


def _without_point(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _partner(
    alike: Sequence[_Task], position: int, label: str, own_labels: Collection[str]
) -> _Task | None:
    """Finds a method's task `label` among the `alike` tasks. Returns None if it is not clear."""
    free = [task for task in alike if position not in task.labels]  # no method has a task twice
    if namesakes := [task for task in free if task.label == label]:
        return namesakes[0]
    return free[0] if len(free) == 1 and free[0].label not in own_labels else None


def _names_for(task: _Task) -> Iterator[str]:
    """Yields the names under which a table or a folder without settings is on this task."""
    settings = task.settings or {}
    env_name = settings.get("env_name", "")
    # An environment's bare name means that environment as it comes. Other names are the user's.
    yield from (x for x in task.labels.values() if spelling(x) != spelling(env_name))
    if task.is_plain:
        yield env_name
    if "dataset" in settings and settings.keys() <= {"env_name", "dataset"}:
        yield settings["dataset"]


def _name(tasks: Sequence[_Task]) -> list[str]:
    """Gives each task a name that no other has. Returns notes on names that had to change."""
    namesakes = collections.defaultdict(list)
    for task in tasks:
        labels, settings = list(dict.fromkeys(task.labels.values())), task.settings or {}
        task.name = max(labels, key=lambda x: "-" in x)  # jaxrl's own spelling, if any has it
        if "tasks" in settings:
            task.name = _shortened(task.name)
        elif len(labels) > 1 and settings:
            others = settings.keys() - {"env_name"}
            task.name = _described(settings.get("env_name", ""), settings, others)
        namesakes[spelling(task.name)].append(task)
    return [_tell_apart(group) for group in namesakes.values() if len(group) > 1]


def _tell_apart(namesakes: Sequence[_Task]) -> str:
    """Renames different tasks of one name after what they differ in. Returns a note on that."""
    name = namesakes[0].name
    # A bare name stands for the plain environment.
    plain = {"env_name": (namesakes[0].settings or {}).get("env_name")}
    every = [plain if task.settings is None else task.settings for task in namesakes]
    keys = [k for k in TASK_SETTINGS if any(x.get(k) != every[0].get(k) for x in every)]
    seen: collections.Counter[str] = collections.Counter()
    for task in namesakes:
        task.name = _described(task.name, task.settings or {}, keys)
        seen[task.name] += 1
        if seen[task.name] > 1:
            task.name += f" ({seen[task.name]})"
    names = "; ".join(task.name or "an unnamed task" for task in namesakes[:8])
    if not keys:
        return f"These count as different tasks, since one method has several of them: {names}."
    where = f" on {name}" if name else ""
    return (
        f"The runs{where} differ in {' and '.join(keys)}, so they are on different tasks: {names}. "
        f"--ignore {','.join(keys)} compares them all the same."
    )


def _described(name: str, settings: dict[str, Any], keys: Collection[str]) -> str:
    # A list of tasks is too long for a name. Namesakes are then numbered.
    shown = {k: x for k, x in settings.items() if k in keys and k != "tasks"}
    values = (f"{k}={x}" for k, x in shown.items() if f"{k}={x}" not in name)
    return ", ".join(filter(None, (name, *values)))


def chosen(methods: Sequence[Method], wanted: Sequence[str]) -> tuple[list[Method], list[str]]:
    """Returns the methods on only the `wanted` tasks, or on all, and notes on any that have none.

    Loose `<seed>.txt` files do not say which task they are from. They get the name of the other
    methods' task, if those have exactly one.

    Args:
        methods: The methods, with matched tasks.
        wanted: Names of tasks in any spelling; or just "common", for those that all methods have.

    Raises:
        UserError: If no method has a wanted task, or the methods have no task in common.
    """
    named = dict.fromkeys(task for method in methods for task in method.tasks if task)
    if tuple(wanted) == ("common",) and "common" not in named:
        owners = [x for x in methods if any(x.tasks)]
        kept = {task for task in named if all(task in x.tasks for x in owners)}
        if named and not kept:
            raise UserError(f"The methods have no task in common. They have {listed(named)}.")
    elif wanted:
        spellings = {spelling(task) for task in named}
        if unknown := [x for x in wanted if spelling(x) not in spellings]:
            raise unknown_name("task", unknown[0], named, f"The methods have {listed(named)}.")
        kept = {task for task in named if spelling(task) in map(spelling, wanted)}
    else:
        kept = set(named)
    found, absent = [], []
    for method in methods:
        names = {task: task for task in method.tasks if task in kept or not task}
        if list(names) == [""] and len(kept) == 1 and not method.sources[""].config:
            names[""] = min(kept)
        if names:
            found.append(method.with_tasks(names))
        else:
            absent.append(method.name)
    return found, [f"With these --tasks, nothing is left of {listed(absent)}."] if absent else []
