"""`jaxrl inspect` checks a dataset and prints a summary of it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.cli.flags import FlagParser
from jaxrl.config.commands import InspectSettings, require_pixels_for
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.system.console import note, printable, show

_FOR_AN_ENVIRONMENT = {"image_size", "grayscale", "camera", "proprioception"}


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl inspect DATASET [--json]",
        "Check a dataset as training would, and summarise it.",
        dataclasses.fields(InspectSettings),
    )
    parser.add_argument(
        "dataset",
        help="an HDF5, npz or CSV file, a folder of npz episodes, or a Minari id or folder",
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    given = parser.parse(arguments)
    source, as_json = given.pop("dataset"), given.pop("json")
    flags = checked(InspectSettings, given, "flag")
    require_pixels_for(given, flags)
    if flags.env_name is None and (idle := given.keys() & _FOR_AN_ENVIRONMENT):
        raise UserError(f"--{min(idle)} chooses how an environment is seen. Give --env_name too.")

    from jaxrl.datasets import preparation, read_dataset

    spec, time_limit = None, flags.max_episode_steps
    if flags.env_name is not None:
        from jaxrl.envs import Pixels, env_maker

        make_env = env_maker(
            flags.env_name,
            flags.env_kwargs,
            flags.action_repeat or 1,
            time_limit,
            pixels=Pixels.of(flags),
        )
        spec, time_limit, _ = make_env.try_out()
    # Images are kept as bytes even without --pixels, since no float is needed to check them.
    pixels, stack = (True, flags.frame_stack) if flags.pixels else (None, None)
    options = (time_limit, flags.columns, flags.layout)
    dataset = read_dataset(source, *options, pixels=pixels, frame_stack=stack, env_spec=spec)
    for text in dataset.notes:
        note(text)
    if dataset.frames is not None and not flags.pixels:
        note("The sizes are those of training with --pixels. Without it, images become floats.")
    if spec:
        preparation.transitions_for(dataset, spec, note)  # only for its checks
    show(json.dumps(dataset.summary()) if as_json else as_table(dataset.summary()))
    return 0


def as_table(summary: Mapping[str, Any]) -> str:
    """Formats a `Dataset.summary()` with one line for each entry."""
    if summary["episodes"] == 1:
        summary = {key: x for key, x in summary.items() if key != "std_return"}
    return "\n".join(f"{key.replace('_', ' '):18}{_cell(x)}" for key, x in summary.items())


def _cell(value: Any) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, Mapping):  # of shapes
        return printable(", ".join(f"{key} {' × '.join(map(str, x))}" for key, x in value.items()))
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
