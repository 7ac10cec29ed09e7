"""One seed's files within a result folder."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import pydantic

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.storage import locks
from jaxrl.storage.checkpoints import Checkpoints, read_checkpoint
from jaxrl.storage.logs import History, Logs
from jaxrl.storage.tensors import DamagedFile
from jaxrl.system import files


class Failure(NamedTuple):
    """The step at which a run failed, and why."""

    step: int
    reason: str
    traceback: str = ""

    @property
    def divergence(self) -> dict[str, Any] | None:
        """What was first NaN or infinite, if that is known.

        It is no field, since programs may unpack a failure into three.
        """
        return getattr(self, "_divergence", None)


class Diverged(Failure):
    """A `Failure` that knows its `divergence`."""

    _divergence: dict[str, Any]

    @classmethod
    def of(cls, failure: Failure, divergence: dict[str, Any]) -> Self:
        explained = cls(*failure)
        explained._divergence = divergence
        return explained


class _FailureFile(pydantic.BaseModel):
    step: int
    reason: str
    traceback: str = ""
    divergence: dict[str, Any] | None = None


class Stop(NamedTuple):
    """The step at which a callback ended a run, and which callback that was."""

    step: int
    callback: str  # its name in the config
    entry: dict[str, Any]  # its kind and options there

    def holds_under(self, settings: Settings) -> bool:
        """Returns whether the settings still have the callback, with the same options."""
        entry = (settings.callbacks or {}).get(self.callback)
        return bool(json.loads(json.dumps(entry)) == self.entry)


_STOP = pydantic.TypeAdapter(Stop)


class RunFiles:
    """One seed's checkpoints, logs and lock, and the record of its failure or early stop."""

    def __init__(self, save_dir: Path, seed: int) -> None:
        self.save_dir = save_dir
        self.dir = save_dir / f"seed_{seed}"
        self.checkpoints = Checkpoints(self.dir)
        self.returns_path = save_dir / f"{seed}.txt"
        self.logs = Logs(self.dir, self.returns_path)
        self._failure_path = self.dir / "failure.json"
        self.scene_path = self.dir / "failure.safetensors"  # the inputs for `jaxrl debug`
        self._stop_path = self.dir / "stopped.json"
        self._lock_path = save_dir / f".lock_{seed}"

    def locked(self, patience: float) -> contextlib.AbstractContextManager[int]:
        """Takes the seed's lock, waiting up to `patience` seconds for another holder."""
        refusal = f"Another process is still training {self.dir}."
        return locks.locked(self._lock_path, refusal, patience=patience)

    def is_locked(self) -> bool:
        """Returns whether a job is training this seed."""
        return locks.is_held(self._lock_path)

    def has_reached(self, step: int, settings: Settings | None = None) -> bool:
        """Returns whether the newest checkpoint is intact, and leaves nothing to do before `step`.

        A run that a callback has stopped has nothing left to do. If `settings` are given, that
        holds only while they have the callback unchanged.
        """
        stop = self.stop()
        if stop and (settings is None or stop.holds_under(settings)):
            step = min(step, stop.step)
        path, saved = next(iter(self.checkpoints.paths().items()), (None, -1))
        if path is None or saved < step:
            return False
        with contextlib.suppress(DamagedFile):
            return read_checkpoint(path).logged_step >= step
        return False

    def latest_step(self) -> int:
        """Returns the furthest step that was logged or saved. Cheap enough to poll."""
        return max([self.logs.latest_step(), *self.checkpoints.paths().values()])

    def history(self) -> History:
        """Returns the logged rows, with an account of any that are lost."""
        return self.logs.history(self.checkpoints.peek())

    def log_damage(self) -> str:
        """Returns what is wrong with a finished run's logs, or "". Quick if they seem whole."""
        if self.logs.seem_whole(self.checkpoints.peek()):
            return ""
        try:
            return " ".join(self.history().notes)
        except UserError as error:
            return str(error)

    def rewind(self, step: int) -> list[str]:
        """Drops what was logged after `step`. Returns notes on what is lost of the rest."""
        return self.logs.rewind(step, self.checkpoints.peek())

    def failure(self) -> Failure | None:
        """Returns why the run failed, or None if it has not."""
        if not self._failure_path.exists():
            return None
        with contextlib.suppress(OSError, ValueError):
            saved = _FailureFile.model_validate_json(self._failure_path.read_bytes())
            if saved.reason.strip():
                failure = Failure(saved.step, saved.reason, saved.traceback)
                return Diverged.of(failure, saved.divergence) if saved.divergence else failure
        return Failure(0, f"{self._failure_path} is damaged")

    def record_failure(self, failure: Failure) -> None:
        self.logs.sync()
        files.write_json(self._failure_path, failure._asdict() | {"divergence": failure.divergence})

    def clear_failure(self) -> None:
        with files.writing(self.dir):
            self._failure_path.unlink(missing_ok=True)
            self.scene_path.unlink(missing_ok=True)

    def stop(self) -> Stop | None:
        """Returns the early stop that the newest checkpoint was written for, if there is one."""
        try:
            stop = _STOP.validate_json(self._stop_path.read_bytes())
        except (OSError, ValueError):
            return None
        return stop if stop.step == max(self.checkpoints.paths().values(), default=-1) else None

    def record_stop(self, stop: Stop) -> None:
        """Records an early stop, which counts only once its checkpoint has been written too."""
        files.write_json(self._stop_path, stop._asdict())

    def clear_stop(self) -> None:
        with files.writing(self.dir):
            self._stop_path.unlink(missing_ok=True)
