"""The training script of XQC's or SimbaV2's authors, unchanged and run from their checkout.

Both scripts loop over a tqdm progress bar, so the bar is replaced by one that reports to the race.
Their configs decide everything but the task, the seeds, the warm-up and the evaluation.
"""

import os

os.environ["MUJOCO_GL"] = "off"

import runpy
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

import jax
import tqdm

from benchmarks.work import RecipeWork, Reporter

UNTIMED_STEPS = 4


def arguments_for(work: RecipeWork) -> list[str]:
    """Returns the command line that makes the script train at once, and never evaluate."""
    if work.algo == "xqc":
        changes = [f"env={work.env_name}", f"num_seeds={work.num_seeds}"]
        no_files = ["hydra.run.dir=.", "hydra.output_subdir=null", "hydra/job_logging=stdout"]
        return [*changes, "start_training=1", "eval_episodes=0", *no_files]
    changes = [f"env.env_name={work.env_name}", "buffer.min_length=1", "num_eval_episodes=0"]
    return [f"--overrides={change}" for change in changes]


def main() -> None:
    work, report = RecipeWork.from_argument(), Reporter()
    script = Path(sys.argv[2])

    def progress_bar(steps: Iterable[int], **_: object) -> Iterator[int]:
        for step in steps:
            if step > UNTIMED_STEPS:
                report(step * work.num_seeds, at_once=True)
            yield step

    vars(tqdm)["tqdm"] = progress_bar
    sys.dont_write_bytecode = True  # the checkout stays as it is
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script), *arguments_for(work)]
    # Nothing is to be logged, and only SimbaV2's offline training uses D4RL.
    sys.modules |= {"wandb": mock.MagicMock(), "d4rl": mock.MagicMock()}
    vars(jax)["tree_map"] = jax.tree.map  # its name in the JAX that SimbaV2 was written for
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
