"""Copies logged rows to Weights & Biases: one run per seed, all in one group.

metrics.jsonl stays the record. An offline wandb run cannot resume and loses rows when killed, so
each launch first sends whatever the wandb run lacks.
"""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

from jaxrl.errors import UserError, describe
from jaxrl.storage.folder import ResultFolder
from jaxrl.system.console import note
from jaxrl.types import Row


class WandbMirror:
    """Opens a wandb run for each of a folder's `seeds`, and sends it the rows logged so far."""

    def __init__(
        self, folder: ResultFolder, seeds: Iterable[int], project: str, notes: str
    ) -> None:
        import wandb

        config = folder.existing_config()
        settings = config["settings"]
        self._runs: dict[int, Any] = {}
        self._sent_step: dict[int, float] = {}
        for seed in seeds:
            try:
                run = self._runs[seed] = wandb.init(
                    project=project,
                    group=f"{folder.path.name}-{config['id']}",
                    name=f"seed_{seed}",
                    id=f"{config['id']}-{seed}",
                    notes=notes or None,
                    config={
                        **settings,
                        **config["hyperparameters"],
                        "algo": config["algo"],
                        "seed": seed,
                    },
                    dir=folder.path,
                    resume="allow",
                    reinit="create_new",
                    settings=wandb.Settings(console="off", silent=True, x_disable_stats=True),
                )
            except Exception as error:
                self.close()
                raise UserError(
                    f"Cannot start wandb ({describe(error)}). Run `wandb login`, set "
                    "WANDB_MODE=offline, or leave out --wandb."
                ) from error
            # An axis of our own, because wandb drops any row whose `step=` is not its highest.
            run.define_metric("step")
            run.define_metric("*", step_metric="step")
            self._sent_step[seed] = run.summary.get("step", -1) if run.resumed else -1
            for row in folder.run(seed).logs.rows():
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
