"""Command-line flags for a settings dataclass, in the forms that absl's users know."""

import argparse
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from jaxrl.errors import UserError, unknown_name

_OVERRIDE = "--config."
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0", "none")


class FlagParser(argparse.ArgumentParser):
    """Parses `--name value`, `--name=value`, `--switch` and `--noswitch`.

    Values stay text, because they are converted later, together with those from a config file.
    """

    def __init__(
        self,
        usage: str,
        description: str,
        fields: Iterable[dataclasses.Field[Any]],
        elsewhere: Mapping[str, str] = {},
    ) -> None:
        """Declares a flag for each field.

        Args:
            usage: The usage line of --help.
            description: The text under the usage line.
            fields: Dataclass fields that were declared with `flag`.
            elsewhere: The error message for each flag that belongs to another command, by name.
        """
        super().__init__("jaxrl", usage, description, allow_abbrev=False)
        self._names: list[str] = []
        self._switches: list[str] = []
        self._elsewhere = elsewhere
        for field in fields:
            self._add_flag(field)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Returns the arguments by name. A field's flag is left out unless it was given.

        Raises:
            UserError: If a flag is unknown or lacks its value, or a word belongs to no flag.
        """
        parsed, unknown = self.parse_known_intermixed_args(list(self._unambiguous(arguments)))
        if not unknown:
            return vars(parsed)
        name = unknown[0].partition("=")[0]
        if name.endswith(".py") and "config" in self._names:
            self.error(f"{name!r} belongs to no flag; write --config {name}")
        if not name.startswith("-"):
            self.error(f"{name!r} belongs to no flag; write a list without spaces, as in 64,64")
        if name.lstrip("-") in self._elsewhere:
            raise UserError(self._elsewhere[name.lstrip("-")])
        raise unknown_name("flag", name, [f"--{x}" for x in self._names], self._hint(name))

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")

    def _unambiguous(self, arguments: Sequence[str]) -> Iterator[str]:
        """Rewrites the words so that argparse cannot misread them.

        `--dry-run` becomes `--dry_run`. A switch takes the next word as its value only if that is a
        boolean. A negative number is joined to its flag, since it would look like a flag itself.
        """
        words = list(arguments)
        while words:
            flag, equals, value = words.pop(0).partition("=")
            name, following = flag[2:].replace("-", "_"), words[0] if words else ""
            if flag[:2] != "--" or name not in self._names:
                yield flag + equals + value
            elif not equals and name in self._switches and following.lower() not in _BOOLEANS:
                yield f"--{name}=true"
            elif not equals and re.match(r"-[\d.]", following):  # a value such as -2000,0
                yield f"--{name}={words.pop(0)}"
            else:
                yield f"--{name}{equals}{value}"

    def _hint(self, unknown_flag: str) -> str:
        return "--help lists the flags."

    def _add_flag(self, field: dataclasses.Field[object]) -> None:
        name, text = field.name, field.metadata["help"]
        self._names.append(name)
        if field.default not in (None, "", ()):
            text += f" (default: {field.default})"
        unset = argparse.SUPPRESS
        if field.type not in (bool, bool | None):
            self.add_argument(f"--{name}", default=unset, metavar="X", help=text)
            return
        self._switches.append(name)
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


class ConfigFlagParser(FlagParser):
    """A parser that also accepts `--config.key=value`, and `--config` after `add_config`."""

    def add_config(self, default: str) -> None:
        """Adds the `--config` flag. `default` is only shown in --help, and is never applied."""
        self._names.append("config")
        self.add_argument(
            "--config",
            metavar="FILE",
            help="the path of a config file, or the name of a packaged one; --config.KEY=VALUE "
            f"overrides one of its keys (default: {default})",
        )

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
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
        given = super().parse(flags)
        for key, value in overrides.items():
            if key in given and given[key] != value:
                self.error(f"give {key} once, as --{key}, and not as {_OVERRIDE}{key}")
        return overrides | given

    def _hint(self, unknown_flag: str) -> str:
        return (
            f"--help lists the flags; a hyperparameter is {_OVERRIDE}{unknown_flag.lstrip('-')}=..."
        )
