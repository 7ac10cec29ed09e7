"""The result folder as a whole: its lock, its config.json, and where each run's files are."""

import contextlib
import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from jaxrl.config.settings import stored_settings
from jaxrl.errors import UserError, describe, name_seeds
from jaxrl.fields import problem_in
from jaxrl.storage import locks, study_record
from jaxrl.storage.branch_record import BranchRecord
from jaxrl.storage.checkpoints import Checkpoint, read_checkpoint
from jaxrl.storage.run_files import RunFiles
from jaxrl.system import files
from jaxrl.system.console import note
from jaxrl.system.files import user_path
from jaxrl.types import Spec

# A launch fills these hyperparameters in from the task, so one method's tasks may differ in them.
FOUND_IN_THE_TASK = ("action_mask", "return_range")
_RUN_FILE = re.compile(r"\d+\.txt|seed_\d+")


class _Launch(pydantic.BaseModel):
    versions: dict[str, str]
    platform: str


class _Origin(pydantic.BaseModel, strict=True, extra="forbid"):
    id: str
    step: int
    updates: int


class _CodeVersion(pydantic.BaseModel):
    digests: dict[str, str]
    seeds: list[int]


class _Record(pydantic.BaseModel, strict=True):
    """The part of config.json that is read back, and so must be valid."""

    id: str
    algo: str
    hyperparameters: dict[str, Any]
    settings: dict[str, Any]
    spec: dict[str, Any]
    seeds: list[int] = pydantic.Field(min_length=1)
    origin: _Origin | None = None
    branch: BranchRecord | None = None
    latest_launch: _Launch
    own_code: list[_CodeVersion] = []
    defaults_edition: int = 1

    @pydantic.field_validator("spec")
    @classmethod
    def _describes_spaces(cls, stored: dict[str, Any]) -> dict[str, Any]:
        try:
            spec = Spec.from_json(stored)
            hash(spec)  # jit takes it as a static argument
            spec.normalize(spec.observation_format.blank())
            spec.to_env_units(spec.blank_transition().actions)
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(describe(error)) from error
        return stored

    @pydantic.field_validator("settings")
    @classmethod
    def _are_within_range(cls, stored: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = json.loads(json.dumps(vars(stored_settings(stored))))
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from error
        return {name: checked.get(name, value) for name, value in stored.items()}


class ResultFolder:
    """A `--save_dir`, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self._config_path = self.path / "config.json"

    def run(self, seed: int) -> RunFiles:
        return RunFiles(self.path, seed)

    def locked(self, shared: bool = False) -> contextlib.AbstractContextManager[int]:
        """Creates the folder and returns a context that holds its lock and yields the descriptor.

        Args:
            shared: Whether to admit other shared holders. Jobs that share a folder use this, and
                each also locks its own seeds.

        Raises:
            UserError: On entering, if another process holds the lock.
        """
        return locks.locked(self.path / ".lock", self._refusal, shared)

    def reserved(self) -> contextlib.AbstractContextManager[int]:
        """Returns a context that keeps studies out, while `jaxrl train` shares its lock."""
        return locks.locked(self.path / ".train.lock", self._refusal)

    def require_unreserved(self) -> None:
        """Raises a `UserError` if `jaxrl train` is training in the folder."""
        if locks.is_held(self.path / ".train.lock"):
            raise UserError(self._refusal)

    @property
    def _refusal(self) -> str:
        return (
            f"Another process is already training in {self.path}. Wait for it, stop it, or choose "
            "another --save_dir."
        )

    def read_config(self) -> dict[str, Any] | None:
        """Returns the content of config.json, or None if the folder holds no results yet.

        Raises:
            UserError: If config.json is damaged, has an unknown format, or is missing although
                there are results.
        """
        if not self._config_path.exists():
            if self._run_paths():
                raise UserError(
                    f"{self.path} holds results but no config.json, so they cannot be continued. "
                    "Choose another --save_dir, or move them aside with --start_from_scratch."
                )
            return None
        try:
            config = json.loads(self._config_path.read_bytes())
            files.require_known_format(self._config_path, config["format_version"])
            config["settings"] = _Record(**config).settings
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self._config_path} is damaged, or is not jaxrl's ({problem_in(error)}). "
                "Restore it, choose another --save_dir, or move the results aside with "
                "--start_from_scratch."
            ) from error
        return dict(config)

    def config_to_continue(self, anew: bool) -> dict[str, Any] | None:
        """Returns the stored config that a launch must agree with, or None if there is none.

        A config.json with which no run ever began is ignored, so a mistaken first launch does not
        fix the folder's settings.

        Args:
            anew: Whether the launch starts from scratch, and so ignores what is stored.

        Raises:
            UserError: If the folder holds a study, or `read_config` refuses it.
        """
        if (self.path / study_record.NAME).exists():
            raise UserError(f"{self.path} holds a study. Choose another --save_dir.")
        config = None if anew else self.read_config()
        return config if self._run_paths() else None

    def own_config(self) -> dict[str, Any]:
        """Returns the checked part of config.json, or {} unless jaxrl wrote it and it is intact.

        Other scripts write files of that name too, and reports must be able to read their folders.
        """
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            config = json.loads(self._config_path.read_bytes())
            if "latest_launch" in config:
                files.require_known_format(self._config_path, config["format_version"])
                return _Record(**config).model_dump()
        return {}

    def existing_config(self) -> dict[str, Any]:
        """Returns the content of config.json, and raises a `UserError` if there is no such file."""
        config = self.read_config() if self._config_path.exists() else None
        if config is None and (self.path / study_record.NAME).exists():
            raise UserError(f"{self.path} is a study. Give one of its <method>/<task> folders.")
        if config is None:
            raise UserError(f"{self.path} is not a result folder: it has no config.json.")
        return config

    def sound_seeds(self) -> list[int]:
        """Returns the seeds that have a checkpoint and have not failed. A note names the others."""
        runs = {seed: self.run(seed) for seed in self.existing_config()["seeds"]}
        seeds = [
            seed for seed, run in runs.items() if run.checkpoints.paths() and not run.failure()
        ]
        if not seeds:
            raise UserError(f"Every seed in {self.path} has failed, or has not begun.")
        if others := runs.keys() - seeds:
            note(f"Leaving out {name_seeds(others)}, which failed or did not begin.")
        return seeds

    def find_checkpoint(self, seed: int, step: int | None = None) -> Checkpoint:
        """Returns the seed's checkpoint at `step`, or by default its newest intact one.

        The checkpoint's replay files are not checked.

        Raises:
            UserError: If there is no such seed or checkpoint, or the checkpoint is another run's.
        """
        config = self.existing_config()
        if seed not in config["seeds"]:
            raise UserError(
                f"{self.path} has no seed {seed!r}, only {name_seeds(config['seeds'])}."
            )
        checkpoint = self._checkpoint(int(seed), step)
        checkpoint.require_owner(seed, config["hyperparameters"])
        return checkpoint

    def _checkpoint(self, seed: int, step: int | None) -> Checkpoint:
        checkpoints, whose = self.run(seed).checkpoints, f"Seed {seed} in {self.path}"
        if step is not None:
            paths = {saved: path for path, saved in checkpoints.paths().items()}
            if step not in paths:
                raise UserError(f"{whose} has no checkpoint at step {step}, only {sorted(paths)}.")
            return read_checkpoint(paths[step])
        checkpoint, damage = checkpoints.newest_intact(with_replay=False)
        if checkpoint is None:
            raise UserError(f"{whose} has no checkpoint yet.")
        if damage:
            warnings.warn(f"{damage[0]}; using the one at step {checkpoint.step:,}.", stacklevel=4)
        return checkpoint

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Writes config.json in the present format, even if `config` was read in an older one."""
        files.write_json(self._config_path, {**config, "format_version": files.FORMAT_VERSION})

    def move_results_aside(self) -> Path | None:
        """Moves all results into `previous/<date>/`. Returns that path, or None if none moved."""
        # config.json goes last, so that a kill half-way leaves a folder that still opens.
        paths = [*self._run_paths(), *self.path.glob(self._config_path.name)]
        aside = files.place_aside(self.path)
        for path in paths:
            files.move_into(aside, path)
        return aside if paths else None

    def _run_paths(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*") if _RUN_FILE.fullmatch(path.name))
