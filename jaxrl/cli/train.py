"""`jaxrl train` and train_parallel.py, and what `jaxrl offline` shares with them."""

from collections.abc import Sequence

from jaxrl.cli.flags import ConfigFlagParser
from jaxrl.config import DEFAULT_CONFIGS, SETTING_NAMES, Config, load_config
from jaxrl.errors import UserError
from jaxrl.settings import Mode, fields_for

_USAGE = {"online": "jaxrl train", "offline": "jaxrl offline --dataset DATASET"}
_WRONG_MODE = {
    "online": "{} is for train_offline.py (jaxrl offline). Online, --prefill takes a dataset.",
    "offline": "{} is for train_parallel.py (jaxrl train).",
}
_NO_DATASET = (
    "Offline training needs --dataset: an HDF5, npz or CSV file, or a Minari id or folder."
)


def main(arguments: Sequence[str]) -> int:
    return run(parse(arguments, "online"))


def parse(arguments: Sequence[str], mode: Mode) -> Config:
    fields = fields_for(mode)
    others = set(SETTING_NAMES) - {field.name for field in fields}
    parser = ConfigFlagParser(
        f"{_USAGE[mode]} [--config FILE] [--FLAG VALUE ...]",
        f"Train many seeds at once, {mode}. The same command resumes them, exactly.",
        fields,
        elsewhere={name: _WRONG_MODE[mode].format(f"--{name}") for name in others},
    )
    parser.add_config(DEFAULT_CONFIGS[mode])
    given = parser.parse(arguments)
    config = load_config(given.pop("config"), given)
    if config.settings.mode != mode:
        raise UserError(_NO_DATASET if mode == "offline" else _WRONG_MODE[mode].format("dataset"))
    return config


def run(config: Config) -> int:
    # These import JAX, which a mistyped flag should not have to wait for.
    from jaxrl.console import note, show
    from jaxrl.training.launch import launch
    from jaxrl.training.monitor import closing_table
    from jaxrl.training.signals import Interrupted

    try:
        results = launch(config)
    except Interrupted as interruption:
        show(closing_table(interruption.results, config.settings.max_steps))
        note(f"Saved and {interruption}. The same command resumes.")
        return 128 + interruption.signal_number
    show(closing_table(results, config.settings.max_steps))
    return int(all(run.failure for run in results.runs.values()))
