"""Notices when the user's own agent, network, sampler or environment changes between launches.

A change is no reason to refuse a launch, since it may be harmless. But the folder remembers which
seeds trained with which version, so that a report can say so too.
"""

import ast
import contextlib
import hashlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import Config
from jaxrl.envs import neorl, scrambled
from jaxrl.errors import UserError
from jaxrl.system.files import user_path
from jaxrl.system.plugins import references_in

Digests = dict[str, str]  # by a module's name or a file's
_LARGEST_FILE = 2**26


def digests_of(config: Config) -> Digests:
    """Returns digests of the imported modules that the config names, and of files in env_kwargs."""
    settings, contents = config.settings, {}
    parts = [settings.interventions, settings.sampler, settings.goal_outcome]
    tasks = settings.tasks or ()
    given = [settings.env_name or "", *(x["env_name"] for x in tasks)]
    env_names = [name.removeprefix(scrambled.PREFIX) for name in given]
    for name in set(env_names) & set(neorl.NAMES):
        with contextlib.suppress(OSError, UserError):
            contents[name] = neorl.source_of(name)
    named = [config.algo, config.hyperparameters, *parts, env_names]
    for name in {reference.partition(":")[0] for reference in references_in(named)}:
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name.partition(".")[0] != "jaxrl":
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                contents[name] = _code_in(Path(path), is_script=name == "__main__").encode()
    arguments = [settings.env_kwargs or {}, *(x["env_kwargs"] for x in tasks)]
    for value in (value for kwargs in arguments for value in kwargs.values()):
        with contextlib.suppress(OSError, UserError):
            if (file := user_path(value)).is_file() and file.stat().st_size < _LARGEST_FILE:
                contents[value] = file.read_bytes()
    return {name: hashlib.sha256(x).hexdigest()[:16] for name, x in sorted(contents.items())}


def _code_in(path: Path, is_script: bool) -> str:
    """Returns a file's code without comments, and without the parts that only hold settings."""
    kinds = (ast.ClassDef, ast.FunctionDef) if is_script else ast.stmt
    statements = (x for x in ast.parse(path.read_bytes()).body if isinstance(x, kinds))
    kept = (x for x in statements if getattr(x, "name", None) not in ("get_config", "main"))
    return "\n".join(map(ast.unparse, kept))


def changed(stored: Mapping[str, Any] | None, digests: Digests) -> list[str]:
    """Returns the modules and files that differ from the folder's latest version."""
    before = _latest(stored)
    return [name for name, digest in digests.items() if before.get(name, digest) != digest]


def _latest(stored: Mapping[str, Any] | None) -> Digests:
    return stored["own_code"][-1]["digests"] if stored and stored.get("own_code") else {}


def same_content(stored: Mapping[str, Any], config: Config) -> dict[str, bool]:
    """Returns whether each file in `env_kwargs` has the content that the folder last trained with.

    The result has a key of `env_kwargs` only if that names a file both there and here.
    """
    ours, theirs = digests_of(config), _latest(stored)
    same = {}
    for key, path in (config.settings.env_kwargs or {}).items():
        their_path = (stored["settings"].get("env_kwargs") or {}).get(key)
        if str(path) in ours and str(their_path) in theirs:
            same[key] = ours[str(path)] == theirs[str(their_path)]
    return same


def versions(
    stored: Mapping[str, Any] | None, digests: Digests, seeds: Iterable[int]
) -> list[dict[str, Any]]:
    """Returns the folder's versions, the latest last, after `seeds` have trained with `digests`."""
    others, trained = [], set(seeds)
    for version in stored.get("own_code", []) if stored else []:
        if sorted(version["digests"].values()) == sorted(digests.values()):  # a file may have moved
            trained.update(version["seeds"])
        else:
            others.append(version)
    latest = {"digests": digests, "seeds": sorted(trained)}
    return [*others, latest] if digests else others
