"""`jaxrl.run_study`: a launch into all the result folders of a study."""

import contextlib
import dataclasses
from collections.abc import Container
from pathlib import Path
from typing import Any

from jaxrl.callbacks.events import Reporter
from jaxrl.config import ConfigSource
from jaxrl.errors import UserError, plural
from jaxrl.launch.clusters import LAUNCH_FILE, Dask
from jaxrl.launch.executors import Executor, config_for, local_executor, planning_for
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.scheduler import run_plan
from jaxrl.launch.signals import Interrupted, collected_signals
from jaxrl.launch.slurm import Slurm
from jaxrl.storage import locks, study_record
from jaxrl.storage.folder import ResultFolder
from jaxrl.studies.cost import show_cost
from jaxrl.studies.planning import StudyPlan, make_plan
from jaxrl.studies.status import RunStatus, read_status
from jaxrl.studies.study import Study, load_study
from jaxrl.system import files
from jaxrl.system.console import aligned, note, show
from jaxrl.system.processes import launch_began


def run_study(config: ConfigSource, **overrides: Any) -> list[RunStatus]:
    """Runs a study, or what is left of it, as `jaxrl study` does.

    Args:
        config: A path, a packaged name such as "resets_study_small", or a mapping.
        **overrides: Flags and config keys by name. They may be sweeps.

    Returns:
        The status of every run in the study's folder, or an empty list after a dry run.

    Raises:
        UserError: For a mistake in the input.
        Interrupted: After a stop signal such as SIGTERM, once the runs have been saved.
    """
    return launch_study(load_study(config, overrides))


def launch_study(study: Study, observer: Reporter | None = None) -> list[RunStatus]:
    """Does the work of `run_study`. An `observer` hears every event of jobs on this machine."""
    folder, began = study.folder, launch_began()
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds one experiment, and no study. Choose another --save_dir.")
    with contextlib.ExitStack() as resources:
        executor = resources.enter_context(contextlib.closing(_executor(study)))
        points = [
            dataclasses.replace(x, config=config_for(executor, x.config)) for x in study.points
        ]
        refusal = f"Another process is already running the study in {folder}. --status shows it."
        lock = locks.locked(folder / ".study.lock", refusal)
        is_locked = folder.exists() and not study.settings.dry_run
        if is_locked:  # a new folder is made later, so that a refusal leaves none behind
            resources.enter_context(lock)
        with planning_for(executor):
            plan = make_plan(dataclasses.replace(study, points=points), executor.site)
        if study.settings.dry_run:
            show(plan_text(plan))
            show_cost(study, plan.launch, executor, began)
            return []
        if not is_locked:
            resources.enter_context(lock)
        for path in plan.launch.configs:
            ResultFolder(path).require_unreserved()
        if study.anew:
            _move_aside(folder, plan.anew if study.is_part else None)
        plan.write(folder)
        (folder / LAUNCH_FILE).unlink(missing_ok=True)  # stops the jobs of a killed launch
        note(_totals(plan))
        with collected_signals(impatient=True) as signals:
            _run(plan, study, executor, signals, observer)
        if signals:
            raise Interrupted(signals[0], read_status(folder))
        return _final_status(plan, folder)


def plan_text(plan: StudyPlan) -> str:
    """Returns the table that `--dry_run` prints."""
    rows = [["Job", "First point", "Points", "Runs", "Stacks", "Width", "Memory, GiB"]]
    for number, job in enumerate(plan.launch.jobs, start=1):
        counts = (len(job.parts), job.runs, job.stacks, job.width)
        rows.append(
            [str(number), next(iter(job.parts)), *map(str, counts), f"{job.memory / 2**30:.2f}"]
        )
    tables = [aligned(rows, 2)] if plan.launch.jobs else []
    return "\n".join([*tables, *_branch_table(plan), _totals(plan)])


def _branch_table(plan: StudyPlan) -> list[str]:
    """Returns the table of the study's branches, if it has any."""
    methods = {point.path: point.method for point in plan.record.points}
    rows = [
        [x.method, x.task, methods.get(x.trunk, x.trunk), f"{x.branch_step:,}", f"{x.max_steps:,}"]
        for x in plan.record.points
        if x.trunk
    ]
    heading = ["Branch", "Task", "Waits for", "From step", "To step"]
    return ["", aligned([heading, *rows], 3)] if rows else []


def _totals(plan: StudyPlan) -> str:
    left = sum(job.runs for job in plan.launch.jobs)
    every = sum(len(point.seeds) for point in plan.record.points)
    return f"{left} of {every} runs are left to train, in {plural(len(plan.launch.jobs), 'job')}."


def _executor(study: Study) -> Executor:
    settings, configs = study.settings, [point.config for point in study.points]
    if settings.executor == "slurm":
        return Slurm(study.folder, settings.slurm or {})
    if settings.executor == "dask":
        return Dask(study.folder, settings.scheduler)
    workers = settings.jobs if study.workers is None else study.workers
    return local_executor(configs, workers, configs[0].settings.threads or _stored_threads(study))


def _stored_threads(study: Study) -> int | None:
    """Returns the thread count that the study's results so far were trained with, if any."""
    record = None if study.anew else study_record.StudyRecord.read(study.folder)
    for point in record.points if record else ():
        if config := ResultFolder(study.folder / point.path).read_config():
            return config["settings"].get("threads")
    return None


def _run(
    plan: StudyPlan, study: Study, executor: Executor, signals: list[int], observer: Reporter | None
) -> None:
    """Runs the jobs, and records in study.json why any was given up."""

    def give_up(job: JobPlan, ended: Ended) -> None:
        if signals:
            return
        note(f"The job of {job.name} failed. {ended.reason} Giving up.")
        last_line = ended.reason.strip().splitlines()[-1]
        seeds = {x.settings.save_dir: x.settings.all_seeds for x in job.parts.values()}
        for point in plan.record.points:
            point.errors |= dict.fromkeys(seeds.get(str(study.folder / point.path), ()), last_line)
        plan.record.write(study.folder)

    at_once = min(plan.launch.at_once, study.settings.jobs or plan.launch.at_once)
    limited = plan.launch._replace(at_once=at_once)
    run_plan(limited, executor, signals, give_up, study.settings.retries, observer)


def _final_status(plan: StudyPlan, folder: Path) -> list[RunStatus]:
    """Returns each run's status. One that its job left unfinished without a word has failed."""
    runs = read_status(folder)
    goals = {
        (files.save_dir, seed): job.parts[label].settings.max_steps
        for job in plan.launch.jobs
        for (label, seed), files in job.run_files().items()
    }
    points = {point.path: point for point in plan.record.points}
    waiting = (run for run in runs if run.state == "waiting")
    left = [x for x in waiting if x.step < goals.get((folder / x.point.path, x.seed), 0)]
    if not left:
        return runs
    for run in left:
        points[run.point.path].errors[run.seed] = "Its job ended early. The same command resumes."
    plan.record.write(folder)
    return read_status(folder)


def _move_aside(folder: Path, only: Container[Path] | None) -> None:
    """Moves the points in `only`, or the whole study, to `previous/<date>/`."""
    # The points are found by their place, since study.json may be what is damaged.
    places = (path.parent for path in sorted(folder.glob("*/*/config.json")))
    points = [x for x in places if x.parent.name != "previous" and ResultFolder(x).own_config()]
    points = [x for x in points if only is None or x in only]
    aside = files.place_aside(folder)
    with contextlib.ExitStack() as held:
        for point in points:
            held.enter_context(ResultFolder(point).locked())
        for path in [*points, *(folder.glob(study_record.NAME) if only is None else ())]:
            files.move_into(aside / path.parent.relative_to(folder), path)
    for method in {point.parent for point in points if not any(point.parent.iterdir())}:
        method.rmdir()
    if aside.exists():
        note(f"The earlier results are now in {aside}.")
