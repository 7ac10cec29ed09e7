"""`jaxrl record` writes a dataset, or a family of tasks for `jaxrl regress`."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli.flags import FlagParser
from jaxrl.cli.inspect import as_table
from jaxrl.config.commands import ImageFlags, RecordSettings, require_pixels_for
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.storage.study_record import StudyRecord
from jaxrl.system.console import show
from jaxrl.system.files import user_path

_FOR_TRAINED_RUNS = {"seeds", "steps", "replay", "explore", "noise", "epsilon"}
_FOR_REPLAY = {"run", "seeds", "steps", "replay"}
_FOR_RANDOM_ACTIONS = {field.name for field in dataclasses.fields(ImageFlags)}


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl record FOLDER (--run RESULTS | --env_name NAME) [--FLAG VALUE ...]",
        "Write a Minari dataset from a result folder's policies or replay buffers. Without --run, "
        "the policy is uniformly random. If --run is a study of experts, write a family of tasks "
        "for `jaxrl regress` instead.",
        dataclasses.fields(RecordSettings),
    )
    parser.add_argument("output", metavar="FOLDER", help="the new dataset's folder")
    given = parser.parse(arguments)
    output = given.pop("output")
    settings = checked(RecordSettings, given, "flag")
    if settings.run is None and (needless := given.keys() & _FOR_TRAINED_RUNS):
        raise UserError(f"--{min(needless)} needs a result folder. Give one as --run.")
    if settings.replay and (needless := given.keys() - _FOR_REPLAY):
        raise UserError(f"--replay plays no episodes, so --{min(needless)} would have no effect.")
    if settings.run is not None and (needless := given.keys() & _FOR_RANDOM_ACTIONS):
        raise UserError(
            f"A policy sees its environment as it did in training. Leave out --{min(needless)}."
        )
    require_pixels_for(given, settings)

    from jaxrl.datasets import read_dataset
    from jaxrl.policies.recording import record
    from jaxrl.regression.recording import record_family

    run = user_path(settings.run or ".")
    if settings.run is not None and (study := StudyRecord.read(run)):
        path = record_family(output, run, study, settings)
        show(f"The family of {len(study.points)} tasks is in {path}; jaxrl regress learns from it.")
        return 0
    path = record(output, settings)
    show(as_table(read_dataset(path, pixels=None).summary()))
    show(f"The dataset is in {path}")
    return 0
