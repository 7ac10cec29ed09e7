"""Finds a config by its path or its packaged name, and runs the file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError, describe, unknown_name
from jaxrl.system.plugins import run_config_file

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


def read_source(source: ConfigSource) -> dict[str, Any]:
    """Returns the keys and values of a path, a packaged name or a mapping, unchecked."""
    return _as_dict(source) if hasattr(source, "keys") else _read_file(_find_file(source))


def packaged_configs() -> dict[str, Path]:
    """Returns the files of configs/, by name. A wheel holds them inside the package."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _find_file(source: Any) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"A config is a path, a packaged name or a dict, and not {source!r}.")
    path = Path(os.path.expanduser(source))
    if path.is_file():
        return path
    packaged = packaged_configs()
    if path.parent in (Path(), Path("configs")) and path.name.removesuffix(".py") in packaged:
        return packaged[path.stem]
    known = [*packaged, *map(str, path.parent.glob("*.py"))]
    hint = f"There is no such file, and the packaged configs are {', '.join(packaged)}."
    raise unknown_name("config", str(source), known, hint)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        namespace = run_config_file(path)
        config = namespace["get_config"]() if "get_config" in namespace else None
    except (Exception, SystemExit) as error:
        raise UserError(f"Cannot read config {path}: {describe(error)}") from error
    if not hasattr(config, "keys"):
        raise UserError(f"{path} must define get_config(), which returns a ConfigDict or a dict.")
    return _as_dict(config)


def _as_dict(config: Any) -> dict[str, Any]:
    values = dict(config.to_dict() if hasattr(config, "to_dict") else config)
    if unnamed := [key for key in values if not isinstance(key, str)]:
        raise UserError(f"A config's keys are names, and {unnamed[0]!r} is none.")
    return values
