"""Command-line flags for a settings dataclass, in the forms that absl's users know."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import NoReturn

from jaxrl.errors import UserError, unknown_name

_OVERRIDE = "--config."


class FlagParser(argparse.ArgumentParser):
    """Accepts `--name value`, `--name=value`, `--switch`, `--noswitch` and `--config.key=value`.

    Values stay text: they are converted in the same place as those from a config file.
    """

    def __init__(self, prog: str, description: str, settings: type, default_config: str) -> None:
        super().__init__(
            prog, f"{prog} [--config FILE] [--FLAG VALUE ...]", description, allow_abbrev=False
        )
        self._names = [field.name for field in dataclasses.fields(settings)]
        self.add_argument(
            "--config",
            metavar="FILE",
            help="a path or a packaged name; --config.KEY=VALUE overrides one of its keys "
            f"(default: {default_config})",
        )
        for field in dataclasses.fields(settings):
            self._add_flag(field)

    def parse(self, arguments: Sequence[str]) -> tuple[str | None, dict[str, str]]:
        """The config's name if there is one, and the flags and config keys that were given."""
        flags, overrides = [], {}
        words = iter(arguments)
        for word in words:
            if not word.startswith(_OVERRIDE):
                flags.append(word)
                continue
            key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                self.error(f"{word} needs a value, as in {word}=0.01")
        parsed, unknown = self.parse_known_args(flags)
        if unknown:
            name = unknown[0].partition("=")[0]
            known = [f"--{known}" for known in ("config", *self._names)]
            hint = f"--help lists the flags; a hyperparameter is {_OVERRIDE}{name.lstrip('-')}=..."
            if not name.startswith("-"):
                self.error(f"{name!r} belongs to no flag; write a list without spaces, as in 64,64")
            raise unknown_name("flag", name, known, hint)
        given = vars(parsed)
        return given.pop("config"), overrides | given

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")

    def _add_flag(self, field: dataclasses.Field[object]) -> None:
        name, text = field.name, field.metadata["help"]
        if field.default not in (None, ""):
            text += f" (default: {field.default})"
        unset = argparse.SUPPRESS
        if field.type not in (bool, bool | None):
            self.add_argument(f"--{name}", default=unset, metavar="X", help=text)
            return
        self.add_argument(
            f"--{name}", default=unset, nargs="?", const="true", metavar="BOOL", help=text
        )
        self.add_argument(
            f"--no{name}",
            f"--no-{name}",
            dest=name,
            default=unset,
            action="store_const",
            const="false",
            help=argparse.SUPPRESS,
        )
