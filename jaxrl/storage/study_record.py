"""study.json: which result folder holds which point of a study."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, Self

import pydantic

from jaxrl.errors import UserError
from jaxrl.fields import problem_in
from jaxrl.system import files

NAME = "study.json"


class PointRecord(pydantic.BaseModel):
    """One choice of all the swept values, and so one result folder."""

    path: str  # of the result folder, relative to the study's
    method: str
    task: str
    search: str | None  # the method's name without its draw, if it is one draw of a search
    values: dict[str, Any]  # the swept values, by key
    identity: str  # a digest of all that training depends on
    method_identity: str  # a digest like `identity`, without the task
    seeds: list[int]
    max_steps: int
    errors: dict[int, str] = {}  # by seed, why its job was given up in the last launch
    trunk: str | None = None  # the path of the point that this one branches from
    branch_step: int | None = None

    @pydantic.field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise ValueError("it leads out of the study's folder")
        return path


class StudyRecord(pydantic.BaseModel):
    """The content of study.json."""

    format_version: int = files.FORMAT_VERSION
    points: list[PointRecord] = []

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Returns the folder's record, or None if the folder holds no study."""
        path = folder / NAME
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            files.require_known_format(path, content["format_version"])
            return cls(**content)
        except (OSError, ValueError, KeyError, TypeError) as error:
            problem = problem_in(error)
            raise UserError(
                f"{path} is damaged ({problem}). Restore it, or delete it and run the study again."
            ) from error

    def write(self, folder: Path) -> None:
        files.write_json(folder / NAME, self.model_dump())
