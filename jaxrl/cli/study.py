"""`jaxrl study`."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli.flags import ConfigFlagParser
from jaxrl.config.commands import StudySettings
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.studies.status import read_status, status_text
from jaxrl.studies.study import load_study
from jaxrl.system.console import note, show
from jaxrl.system.files import user_path

DESCRIPTION = (
    "Run a grid or a random search. The same command trains only what is left. Any value may be a "
    "sweep, as in --config.tau='grid(0.01, 0.1)'."
)


def main(arguments: Sequence[str]) -> int:
    fields = [*dataclasses.fields(StudySettings), *dataclasses.fields(Settings)]
    parser = ConfigFlagParser(
        "jaxrl study --config FILE [--FLAG VALUE ...]\n       jaxrl study --status FOLDER",
        DESCRIPTION,
        fields,
    )
    parser.add_config("none")
    parser.add_argument(
        "--status",
        nargs="?",
        const="",
        metavar="FOLDER",
        help="show what is done, and train nothing",
    )
    given = parser.parse(arguments)
    source, status = given.pop("config"), given.pop("status")
    if status is not None and (folder := status or given.get("save_dir")):
        show(status_text(read_status(user_path(folder))))
        return 0
    if source is None and "branch_from" in given:
        source = {}  # the parent's config is enough
    if source is None:
        raise UserError("A study needs --config, as in --config resets_study_small.")
    study = load_study(source, given)
    if status is not None:
        show(status_text(read_status(study.folder)))
        return 0

    # These import JAX, which a mistyped flag should not have to wait for.
    from jaxrl.launch.signals import Interrupted
    from jaxrl.studies.running import launch_study

    try:
        runs = launch_study(study)
    except Interrupted as interruption:
        show(status_text(interruption.results))
        note(f"Saved and {interruption}. The same command resumes.")
        return 128 + interruption.signal_number
    if runs:
        show(f"{status_text(runs)}\nThe results are in {study.folder}; jaxrl report reads them.")
    failed = [run for run in runs if run.state == "failed"]
    is_given_up = any(run.seed in run.point.errors and run.state != "done" for run in runs)
    return 1 if is_given_up or (failed and len(failed) == len(runs)) else 0
