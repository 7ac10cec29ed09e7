"""Collects the library versions and the git commit that config.json records for a launch."""

import contextlib
import importlib.metadata
import platform
import subprocess
from typing import Any

from jaxrl import __version__

_LIBRARIES = ("jax", "flax", "optax", "numpy", "gymnasium", "dm_control", "mujoco")
# The version of jaxrl's own arithmetic. Increase it with any change that may alter a seed's bits.
# A launch that recorded no version counts as 1.
ARITHMETIC = 2


def provenance(device: str) -> dict[str, Any]:
    """Returns the versions in use, the platform, and the working directory's commit, if any."""
    # An editable install's metadata keeps the version that jaxrl had when it was installed.
    versions = {"python": platform.python_version(), "jaxrl": __version__}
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
