"""The `jaxrl` command. Each subcommand is a module with `main(arguments) -> exit status`."""

import importlib
import signal
import sys
from collections.abc import Sequence

from jaxrl import __version__
from jaxrl.errors import UserError, unknown_name
from jaxrl.system.processes import collect_garbage_seldom, prepare_to_fork

COMMANDS = {
    "train": "train many seeds online, or resume them",
    "offline": "train many seeds on a dataset, or resume them",
    "regress": "learn a map from task parameters to policies",
    "study": "run a grid or a random search from one config file",
    "report": "make tables and figures from result folders",
    "evaluate": "score or film trained policies",
    "debug": "repeat the update that made a run NaN, and name the line that did it",
    "export": "write one seed's policy into a small file",
    "record": "write a dataset from trained policies, a random one, or a replay buffer",
    "inspect": "check a dataset and summarise it",
}
USAGE_ERROR = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status. A user's mistake prints no traceback.

    Args:
        arguments: The words after `jaxrl`; by default those on the command line.
    """
    if arguments is None:
        arguments = sys.argv[1:]
    command, *rest = arguments or ["--help"]
    if command in ("-h", "--help"):
        print("usage: jaxrl COMMAND [--help] ...\n")
        print("\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()))
        return 0
    if command == "--version":
        print(f"jaxrl {__version__}")
        return 0
    try:
        if command not in COMMANDS:
            raise unknown_name("command", command, COMMANDS)
        collect_garbage_seldom()
        if command in ("train", "offline", "regress", "study"):
            prepare_to_fork()
        return int(importlib.import_module(f"jaxrl.cli.{command}").main(rest))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return USAGE_ERROR
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: Cannot use {error.filename}: {error.strerror}.", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
