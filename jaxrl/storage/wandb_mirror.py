"""Copies logged rows to Weights & Biases: one run per seed, all in one group.

metrics.jsonl stays the record. An offline wandb run cannot resume and loses rows when killed, so
each launch first sends whatever the wandb run lacks.
"""

import contextlib
import functools
import math
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pydantic

from jaxrl.errors import UserError, describe
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import RunFiles
from jaxrl.system import files
from jaxrl.system.console import note
from jaxrl.types import Row

LINK_NAME = "wandb.json"


class _Link(NamedTuple):
    """A seed's wandb run, and the folder that it belongs to. A copy has another path and inode."""

    id: str
    path: str
    inode: int


_LINK = pydantic.TypeAdapter(_Link)


class WandbMirror:
    """Opens a wandb run for each of a folder's `seeds`, and sends it the rows logged so far."""

    def __init__(
        self, folder: ResultFolder, seeds: Iterable[int], project: str, notes: str
    ) -> None:
        import wandb

        config = folder.existing_config()
        values = {**config["settings"], **config["hyperparameters"], "algo": config["algo"]}
        self._runs: dict[int, Any] = {}
        self._sent_step: dict[int, float] = {}
        for seed in seeds:
            init = functools.partial(
                wandb.init,
                project=project,
                group=f"{folder.path.name}-{config['id']}",
                name=f"seed_{seed}",
                notes=notes or None,
                config={**values, "seed": seed},
                dir=folder.path,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off", silent=True, x_disable_stats=True),
            )
            try:
                self._open(seed, folder.run(seed), f"{config['id']}-{seed}", init)
            except UserError:
                self.close()
                raise

    def _open(self, seed: int, run_files: RunFiles, stem: str, init: Callable[..., Any]) -> None:
        """Opens the seed's earlier wandb run, or else a new one whose id begins with `stem`."""
        run, run_id, refusal = None, _earlier_id(run_files, stem), ""
        if run_id:
            try:
                run = init(id=run_id)
            except Exception as error:  # a deleted run may show as no more than a timeout
                refusal = f"wandb's run {run_id} is deleted or will not open ({describe(error)})"
        if run is None or run_id is None:
            run_id = f"{stem}-{uuid.uuid4().hex[:6]}"
            try:
                run = init(id=run_id)
            except Exception as error:
                raise UserError(
                    f"Cannot start wandb ({describe(error)}). Run `wandb login`, set "
                    "WANDB_MODE=offline, or leave out --wandb."
                ) from error
        self._runs[seed] = run
        files.write_json(run_files.dir / LINK_NAME, _link(run_files, run_id)._asdict())
        if refusal:
            note(f"{refusal}. All rows of seed {seed} go to the new run {run_id}.")
        # An axis of our own, because wandb drops any row whose `step=` is not its highest.
        run.define_metric("step")
        run.define_metric("*", step_metric="step")
        self._sent_step[seed] = run.summary.get("step", -1) if run.resumed else -1
        for row in run_files.history().rows:
            self.log(seed, row)

    def log(self, seed: int, row: Row) -> None:
        """Sends a row, unless wandb has it already. A failure is noted and never raised."""
        # A resumed run trains some steps again, with the same results.
        if row["step"] <= self._sent_step[seed]:
            return
        self._sent_step[seed] = row["step"]
        try:
            self._runs[seed].log(row)
        except Exception as error:
            self._sent_step[seed] = math.inf
            note(f"wandb gets no more rows of seed {seed} in this launch: {describe(error)}")

    def close(self) -> None:
        while self._runs:
            with contextlib.suppress(Exception):  # the results are safe without it
                self._runs.popitem()[1].finish()


def _link(run_files: RunFiles, run_id: str) -> _Link:
    return _Link(run_id, str(run_files.save_dir.resolve()), run_files.save_dir.stat().st_ino)


def _earlier_id(run_files: RunFiles, stem: str) -> str | None:
    """Returns the id of the wandb run that the seed has written to from this folder, if any."""
    try:
        stored = _LINK.validate_json((run_files.dir / LINK_NAME).read_bytes())
    except (OSError, ValueError):
        # The first release stored no link. Its id was the stem, which wandb's own files show.
        was_mirrored = any(run_files.save_dir.glob(f"wandb/*run-*-{stem}"))
        return stem if was_mirrored and run_files.checkpoints.paths() else None
    here = _link(run_files, stored.id)
    if here.path == stored.path or here.inode == stored.inode:
        return stored.id
    note(
        f"{run_files.dir} is a copy from {stored.path}, so it gets a wandb run of its own, and "
        f"leaves {stored.id} as it is."
    )
    return None
