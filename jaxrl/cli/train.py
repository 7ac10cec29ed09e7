"""`jaxrl train` and train_parallel.py."""

from collections.abc import Sequence

from jaxrl.cli.flags import FlagParser
from jaxrl.config import DEFAULT_CONFIG, load_config
from jaxrl.settings import Settings

DESCRIPTION = "Train many seeds at once. The same command resumes them, exactly."


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser("jaxrl train", DESCRIPTION, Settings, DEFAULT_CONFIG)
    config = load_config(*parser.parse(arguments))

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
