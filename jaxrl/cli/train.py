"""`jaxrl train`, and the parts of it that `jaxrl offline` and `jaxrl regress` use too."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrl.cli.flags import ConfigFlagParser
from jaxrl.config import DEFAULT_CONFIGS, Config, load_config
from jaxrl.config.cost_flags import CostFlags
from jaxrl.config.settings import Mode, Settings, fields_for
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.system.console import note, show

_COMMANDS = {
    "online": "train_parallel.py (jaxrl train)",
    "offline": "train_offline.py (jaxrl offline)",
    "regression": "jaxrl regress",
}
_USAGE = {
    "online": "jaxrl train",
    "offline": "jaxrl offline --dataset DATASET",
    "regression": "jaxrl regress --compare DIR...\n       jaxrl regress --family FOLDER",
}
_PURPOSES = {"regression": "to map task parameters to policies"}
_NO_DATA = {
    "offline": (
        "Offline training needs --dataset: an HDF5, npz or CSV file, or a Minari id or folder."
    ),
    "regression": "A regression needs --family: what `jaxrl record` made from a study of experts.",
}


def main(arguments: Sequence[str]) -> int:
    return carry_out(make_parser("online").parse(arguments), "online")


def carry_out(given: dict[str, Any], mode: Mode) -> int:
    """Trains as the parsed flags say, or with --dry_run tells the cost. Returns the exit status."""
    flags = checked(CostFlags, {"dry_run": given.pop("dry_run", False)}, "flag")
    config = config_of(given, mode)
    return show_cost(config) if flags.dry_run else run(config)


def make_parser(mode: Mode, more: Sequence[dataclasses.Field[Any]] = ()) -> ConfigFlagParser:
    """Returns a parser for the flags of this kind of training, and for the fields in `more`."""
    fields = fields_for(mode)
    others = (field for field in dataclasses.fields(Settings) if field not in fields)
    parser = ConfigFlagParser(
        f"{_USAGE[mode]} [--config FILE] [--FLAG VALUE ...]",
        f"Train many seeds at once, {_PURPOSES.get(mode, mode)}. "
        "The same command resumes them, exactly.",
        [*fields, *dataclasses.fields(CostFlags), *more],
        elsewhere={x.name: _misplaced(f"--{x.name}", x.metadata["only"][0], mode) for x in others},
    )
    parser.add_config(DEFAULT_CONFIGS[mode])
    return parser


def config_of(given: dict[str, Any], mode: Mode) -> Config:
    """Loads the config of parsed flags. Refuses one that is for another kind of training."""
    config = load_config(given.pop("config"), given)
    found = config.settings.mode
    if found == mode:
        return config
    if found == "online":
        raise UserError(_NO_DATA[mode])
    raise UserError(_misplaced("dataset" if found == "offline" else "family", found, mode))


def _misplaced(name: str, home: Mode, mode: Mode) -> str:
    """Returns the message for a flag that belongs to the command of `home`."""
    hint = " Online, --prefill takes a dataset." if (home, mode) == ("offline", "online") else ""
    return f"{name} is for {_COMMANDS[home]}.{hint}"


def show_cost(config: Config) -> int:
    """Prints the estimate of --dry_run, and returns the exit status."""
    from jaxrl.launch.train import cost_of

    show(str(cost_of(config)))
    return 0


def run(config: Config) -> int:
    """Trains, prints the closing table, and returns the exit status."""
    # These import JAX, which a mistyped flag should not have to wait for.
    from jaxrl.launch.monitor import closing_table
    from jaxrl.launch.signals import Interrupted
    from jaxrl.launch.train import launch

    try:
        results = launch(config)
    except Interrupted as interruption:
        show(closing_table(interruption.results, config.settings.max_steps))
        note(f"Saved and {interruption}. The same command resumes.")
        return 128 + interruption.signal_number
    show(closing_table(results, config.settings.max_steps))
    return 1 if all(run.failure for run in results.runs.values()) else 0
