"""Writes docs/flags.md and docs/api.md from the code. Run it with `make docs`.

Signatures are read from the source text, so the pages do not depend on the versions of Python or
of any library.
"""

import argparse
import ast
import contextlib
import dataclasses
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from jaxrl import cli
from jaxrl.config.settings import Settings

NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, and not the page. -->"
FLAGS_INTRODUCTION = """\
Write a flag as `--name value` or `--name=value`, and a list without spaces, as in `64,64`. A switch
is turned on by `--name` and off by `--noname`. Where no default is shown, the flag is unset or
jaxrl chooses its value. An agent's hyperparameters are not flags: give them as
`--config.name=value`, and look them up in the [API](api.md#jaxrlagents).
"""
TRAINING_INTRODUCTION = """\
`jaxrl train`, `offline`, `regress` and `study` share these flags, and a config file can set any of
them. *Only for* names the kinds of training that take a flag, unless all do. A *fixed* flag affects
training, so a result folder refuses to [resume](resuming.md) with another value. It also refuses
other data, however they are named.
"""
API_INTRODUCTION = """\
What this page lists is public, and so are the commands, their [flags](flags.md), the packaged
configs and the stored formats. Everything else, in these modules or in others,
may change. A program that uses only public names keeps working in later releases, and what one
release has stored opens in later ones.

Each entry has the first sentence of its docstring. `help(...)` shows the rest, with arguments and
shapes. A class that extends another one on this page lists only its new methods, and the fields
that it adds or changes.
"""
PUBLIC_MODULES = (
    "jaxrl",
    "jaxrl.agents",
    "jaxrl.buffers",
    "jaxrl.callbacks",
    "jaxrl.datasets",
    "jaxrl.envs",
    "jaxrl.evaluation",
    "jaxrl.fields",
    "jaxrl.networks",
    "jaxrl.plasticity",
    "jaxrl.testing",
    "jaxrl.types",
    "jaxrl.utils",
)
TRAINING_COMMANDS = ("train", "offline", "regress", "study")
LONGEST_VALUE = 200  # characters of a constant's definition


def flags_page() -> str:
    """Returns the text of docs/flags.md."""
    fields = dataclasses.fields(Settings)
    parts = [NOTICE, "# Flags", FLAGS_INTRODUCTION, "## Training flags", TRAINING_INTRODUCTION]
    heading = ["Flag", "Default", "Only for", "Fixed", "Meaning"]
    parts.append(_table(heading, map(_training_row, fields)))
    for command in cli.COMMANDS:
        parser = _parser_of(command)
        usage = "\n".join(line.strip() for line in str(parser.usage).splitlines())
        parts += [f"## jaxrl {command}", f"```text\n{usage}\n```", _escaped(parser.description)]
        left_out = {"help"}
        if command in TRAINING_COMMANDS:
            left_out |= {field.name for field in fields}
            parts.append("It takes the [training flags](#training-flags), and these:")
        actions = [x for x in parser._actions if x.dest not in left_out]
        rows = [_command_row(x) for x in actions if x.help not in (None, argparse.SUPPRESS)]
        parts.append(_table(["Argument", "Default", "Meaning"], rows))
    return _joined(parts)


def _parser_of(command: str) -> Any:
    """Returns the parser that would print the command's `--help`."""
    module = importlib.import_module(f"jaxrl.cli.{command}")
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        module.main(["--help"])
    return print_help.call_args.args[0]


def _training_row(field: dataclasses.Field[Any]) -> list[str]:
    return [
        f"`--{field.name}`",
        "" if field.default in (None, "") else f"`{field.default}`",
        ", ".join(field.metadata["only"]),
        "yes" if field.metadata["fixed"] else "",
        field.metadata["help"],
    ]


def _command_row(action: argparse.Action) -> list[str]:
    name = action.option_strings[0] if action.option_strings else action.metavar or action.dest
    meaning, _, default = str(action.help).partition(" (default: ")
    return [f"`{name}`", f"`{default.removesuffix(')')}`" if default else "", meaning]


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = []
    for cells in [heading, ["---"] * len(heading), *rows]:
        lines.append(" | ".join(_escaped(cell).replace("|", r"\|") for cell in cells))
    return "\n".join(f"| {line} |" for line in lines)


def api_page() -> str:
    """Returns the text of docs/api.md."""
    modules = [importlib.import_module(name) for name in PUBLIC_MODULES]
    homes: dict[ast.stmt, str] = {}  # the first module that offers each definition
    for module in modules:
        for name in module.__all__:
            homes.setdefault(_definition(module, name), module.__name__)

    # tests/test_interface.py finds the public modules in the first column.
    contents = [
        [f"`{x.__name__}`", f"[{_summary(x.__doc__)}](#{x.__name__.replace('.', '')})"]
        for x in modules
    ]
    parts = [NOTICE, "# API", API_INTRODUCTION, _table(["Module", "Purpose"], contents)]
    for module in modules:
        parts.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
            parts += [f"### `{name}`", *_entry(module, name, homes)]
    return _joined(parts)


def _entry(module: ModuleType, name: str, homes: dict[ast.stmt, str]) -> Iterator[str]:
    node = _definition(module, name)
    if homes[node] != module.__name__:
        yield f"See {_link(homes[node])}."
    elif isinstance(node, ast.FunctionDef):
        yield f"`{_signature(node)}`"
        yield _summary(ast.get_docstring(node))
    elif isinstance(node, ast.ClassDef):
        yield from _class_entry(getattr(module, name), homes)
    else:
        source = ast.unparse(node)
        yield f"`{source if len(source) <= LONGEST_VALUE else source.partition(' = ')[0]}`"


def _class_entry(cls: type, homes: dict[ast.stmt, str]) -> Iterator[str]:
    """Describes a class together with those of its bases that have no entry of their own."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxrl.")]
    nodes = {base: _definitions_in(base.__module__)[base.__name__] for base in ours}
    parent = next((base for base in ours[1:] if nodes[base] in homes), None)
    yield _summary(ast.get_docstring(nodes[cls]))
    if parent:
        yield f"Extends `{parent.__name__}`."

    fields, methods = {}, {}
    for base in reversed(ours):
        if parent and issubclass(parent, base):
            continue
        for node in nodes[base].body:
            if isinstance(node, ast.AnnAssign):
                fields[ast.unparse(node.target)] = f"- `{ast.unparse(node)}`"
            elif isinstance(node, ast.FunctionDef) and not (parent and hasattr(parent, node.name)):
                text = _summary(ast.get_docstring(node))
                methods[node.name] = f"- `{_signature(node)}` {text}".rstrip()
    members = [*fields.items(), *methods.items()]
    yield "\n".join(x for name, x in members if name[0] != "_" or name in ("__init__", "__call__"))


def _definition(module: ModuleType, name: str) -> ast.stmt:
    """Finds the statement that defines a public name, within its own package if it can."""
    value = getattr(module, name)
    candidates = sorted(x for x in sys.modules if x.startswith("jaxrl."))
    candidates.sort(key=lambda x: not x.startswith(module.__name__))
    for candidate in candidates:
        found = sys.modules[candidate]
        if vars(found).get(name) is value and name in _definitions_in(found.__name__):
            return _definitions_in(found.__name__)[name]
    raise LookupError(f"No module of jaxrl defines {module.__name__}.{name}.")


@functools.cache
def _definitions_in(module: str) -> dict[str, Any]:
    definitions: dict[str, ast.stmt] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                definitions[name] = node
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                definitions[name] = node
    return definitions


def _signature(node: ast.FunctionDef) -> str:
    returns = ast.unparse(node.returns) if node.returns else "None"
    decorators = [ast.unparse(x) for x in node.decorator_list]
    if any(x.endswith("property") for x in decorators):
        return f"{node.name}: {returns}"
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    arguments = arguments.replace("=", " = ")
    prefix = "classmethod " if "classmethod" in decorators else ""
    return f"{prefix}{node.name}({arguments}) -> {returns}"


def _summary(docstring: str | None) -> str:
    """Returns the first sentence, which cannot end inside brackets."""
    paragraph = " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())
    for stop in re.finditer(r"(?<!\.)\. (?=[A-Z`])", paragraph):
        sentence = paragraph[: stop.start() + 1]
        if sentence.count("(") == sentence.count(")"):
            return _escaped(sentence)
    return _escaped(paragraph)


def _escaped(text: str) -> str:
    """Keeps Markdown from reading `<seed>` as a tag or `*` as emphasis, outside code spans."""
    pieces = text.split("`")
    pieces[::2] = [re.sub(r"(?<!\\)([<*])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def _link(module: str) -> str:
    return f"[`{module}`](#{module.replace('.', '')})"


def _joined(parts: Iterable[str]) -> str:
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


PAGES = {"flags.md": flags_page, "api.md": api_page}

if __name__ == "__main__":
    for page, text_of in PAGES.items():
        Path(__file__).with_name(page).write_text(text_of(), encoding="utf-8")
