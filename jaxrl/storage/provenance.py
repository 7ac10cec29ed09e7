"""What a launch was made with, as config.json records it."""

import contextlib
import importlib.metadata
import platform
import subprocess
from typing import Any

_LIBRARIES = ("jaxrl", "jax", "flax", "optax", "numpy", "gymnasium", "dm_control", "mujoco")
# Raise it with any change that may round differently. A launch that recorded none had 1.
ARITHMETIC = 2


def provenance(device: str) -> dict[str, Any]:
    """The library versions in use, and the commit of the working directory, if it has one."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        commit = ""
    return {
        "versions": versions,
        "git_commit": commit or None,
        "platform": device,
        "arithmetic": ARITHMETIC,
    }
