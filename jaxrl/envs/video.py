"""Films an episode of a host environment."""

import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from jaxrl.envs.mujoco_setup import chosen_renderer
from jaxrl.envs.opengl import best_backend
from jaxrl.errors import UserError, describe
from jaxrl.system.console import note
from jaxrl.system.files import writing
from jaxrl.system.plugins import import_extra

# Viewers show a GIF's frames for at least 20 ms, so a faster simulator's frames are thinned out.
SHORTEST_FRAME_SECONDS = 0.03


def choose_a_renderer() -> None:
    """Sets MUJOCO_GL for a film, since an environment may call MuJoCo's own renderer.

    MuJoCo cannot even be imported with a renderer that is missing, although the environment may
    need none. So such a one is dropped. An environment that needs it reports that when filmed.
    """
    chosen = chosen_renderer()
    if not chosen and "mujoco" in sys.modules:  # it reads the variable on import
        return
    backend = chosen or best_backend()
    trial = [sys.executable, "-c", "import mujoco; from dm_control import _render"]
    variables = os.environ | {"MUJOCO_GL": backend}
    if subprocess.run(trial, env=variables, capture_output=True, check=False).returncode == 0:
        os.environ["MUJOCO_GL"] = backend
    elif chosen:
        note(f"MuJoCo cannot load with MUJOCO_GL={chosen}, so that is set to off.")
        os.environ["MUJOCO_GL"] = "off"


def require_writable(path: Path) -> None:
    """Raises `UserError` unless `path` is a new file in a format that can be written."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"The video {path.name} must end in .gif or .mp4.")
    if path.suffix.lower() == ".mp4":
        import_extra("imageio_ffmpeg", "MP4, unlike GIF,", package="imageio-ffmpeg")
    if path.exists():
        raise UserError(f"{path} exists already. Choose another --video, or delete that file.")


class Film:
    """A video being recorded, which appears at its path on `finish`. No path records nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._writer: Any = None
        self._steps, self._every = 0, 1

    def shoot(self, env: Any) -> None:
        """Adds a picture of `env` if one is due. Must be called at every step."""
        self._steps += 1
        if self._path is None or (self._steps - 1) % self._every:
            return
        if not hasattr(env, "render"):
            raise UserError("An environment written in JAX cannot be filmed. Leave out --video.")
        try:
            picture, seconds = env.render()
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"It raised {describe(error)}."
            raise UserError(f"The environment cannot be filmed. {cause}") from error
        with writing(self._path):
            self._writer = self._writer or self._open(self._path, seconds)
            self._writer.append_data(picture)

    def finish(self) -> None:
        """Completes the file. Later calls of `shoot` do nothing."""
        if self._path and self._writer:
            self._writer.close()
            _unfinished(self._path).rename(self._path)
        self._path = self._writer = None

    def close(self) -> None:
        """Deletes the partial file of a film that was not finished."""
        if self._path and self._writer:
            self._writer.close()
            _unfinished(self._path).unlink(missing_ok=True)

    def _open(self, path: Path, step_seconds: float) -> Any:
        import imageio.v2 as imageio

        self._every = math.ceil(SHORTEST_FRAME_SECONDS / step_seconds - 1e-6)
        seconds = self._every * step_seconds
        path.parent.mkdir(parents=True, exist_ok=True)
        _unfinished(path).touch()  # in a read-only folder, ffmpeg would print errors of its own
        if path.suffix.lower() == ".gif":
            return imageio.get_writer(_unfinished(path), duration=1000 * seconds, loop=0)
        return imageio.get_writer(_unfinished(path), fps=1 / seconds, macro_block_size=2)


def _unfinished(path: Path) -> Path:
    return path.with_name(f".unfinished.{path.name}")
