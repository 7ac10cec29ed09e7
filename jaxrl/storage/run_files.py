"""One seed's files within a result folder."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import pydantic

from jaxrl.storage import locks
from jaxrl.storage.checkpoints import Checkpoints, read_checkpoint
from jaxrl.storage.logs import Logs
from jaxrl.storage.tensors import DamagedFile
from jaxrl.system import files


class Failure(NamedTuple):
    """Why a run was stopped."""

    step: int
    reason: str
    traceback: str = ""


_FAILURE = pydantic.TypeAdapter(Failure)


class RunFiles:
    """The files of one seed."""

    def __init__(self, save_dir: Path, seed: int) -> None:
        self.dir = save_dir / f"seed_{seed}"
        self.checkpoints = Checkpoints(self.dir)
        self.returns_path = save_dir / f"{seed}.txt"
        self.logs = Logs(self.dir, self.returns_path)
        self._failure_path = self.dir / "failure.json"
        self._lock_path = save_dir / f".lock_{seed}"

    def locked(self, patience: float) -> contextlib.AbstractContextManager[int]:
        refusal = f"Another process is still training {self.dir}."
        return locks.locked(self._lock_path, refusal, patience=patience)

    def is_locked(self) -> bool:
        """Whether a study's job is training this seed."""
        return locks.is_held(self._lock_path)

    def has_reached(self, step: int) -> bool:
        """Whether the newest checkpoint is intact, and leaves nothing to do before `step`."""
        path, saved = next(iter(self.checkpoints.paths().items()), (None, -1))
        if path is None or saved < step:
            return False
        with contextlib.suppress(DamagedFile):
            return read_checkpoint(path).logged_step >= step
        return False

    def latest_step(self) -> int:
        """The furthest step that was logged or saved. It is cheap, and may be asked often."""
        return max([self.logs.latest_step(), *self.checkpoints.paths().values()])

    def failure(self) -> Failure | None:
        if not self._failure_path.exists():
            return None
        with contextlib.suppress(OSError, ValueError):
            failure = _FAILURE.validate_json(self._failure_path.read_bytes())
            if failure.reason.strip():
                return failure
        return Failure(0, f"{self._failure_path} is damaged")

    def record_failure(self, failure: Failure) -> None:
        self.logs.sync()
        files.write_json(self._failure_path, failure._asdict())

    def clear_failure(self) -> None:
        self._failure_path.unlink(missing_ok=True)
