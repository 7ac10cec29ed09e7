"""What a study's `--dry_run` adds to its table of jobs."""

from jaxrl.launch.cost.estimate import estimate
from jaxrl.launch.cost.summary import Cost
from jaxrl.launch.executors import Executor, Local
from jaxrl.launch.planning import LaunchPlan
from jaxrl.studies.study import Study
from jaxrl.system.console import note, show
from jaxrl.system.machine import this_machine


def show_cost(study: Study, plan: LaunchPlan, executor: Executor, began: float) -> None:
    """Prints the study's cost, unless nothing is to be timed. `began` is from `launch_began`."""
    timed, is_local = study.settings.timed, executor.site.is_local
    if timed is None and not is_local:
        note("Add --timed on a machine like the cluster's nodes to see the hours and the disk.")
    if plan.jobs and (is_local if timed is None else timed):
        show(str(study_cost(study, plan, executor, began)))


def study_cost(study: Study, plan: LaunchPlan, executor: Executor, began: float) -> Cost:
    """Returns the cost of what is left of a study. A cluster's steps are timed on this machine."""
    site = executor.site
    if not site.is_local:
        executor = Local(this_machine(), workers=1, threads=1)
    plan = plan._replace(at_once=min(plan.at_once, study.settings.jobs or plan.at_once))
    return estimate(plan, executor, site, study.folder, began)
