"""`jaxrl debug`: repeats the call that made a run diverge, and names the line that did it."""

import contextlib
import dataclasses
import io
import os
import pdb
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax

from jaxrl.config.sequences import config_of_task
from jaxrl.config.settings import stored_settings
from jaxrl.envs import env_maker
from jaxrl.errors import UserError, describe, name_seeds
from jaxrl.plasticity.plans import Plan
from jaxrl.policies.loading import agent_and_spec, refuse_code_from, refuse_foreign_env
from jaxrl.storage.branch_record import BranchRecord
from jaxrl.storage.finding import result_folder
from jaxrl.storage.folder import ResultFolder
from jaxrl.system.console import show
from jaxrl.training.divergence import findings
from jaxrl.training.divergence.origins import explanation, summary
from jaxrl.training.divergence.scenes import Scene
from jaxrl.training.fresh import stored_shapes
from jaxrl.training.named_arrays import to_named
from jaxrl.training.pasts import with_past
from jaxrl.training.regime import Regime

_CALLS = {
    "update": "update {update:,}",
    "after_step": "after_step at step {step:,}",
    "explore": "the choice of actions for step {step:,}",
    "step": "the environment's step {step:,}",
    "reset": "the environment's reset before step {step:,}",
    "init": "the agent's init",
    "intervention": "the intervention {intervention!r} after step {step:,}",
}


def debug_run(
    save_dir: str | os.PathLike[str],
    seed: int | None = None,
    *,
    jit: bool = True,
    env_name: str | None = None,
) -> None:
    """Repeats the update that made a run NaN or infinite, and prints the line that did it.

    It uses your code as it is now, needs no simulator and no dataset, and writes nothing. If the
    cause was an intervention, a JAX environment or another method of the agent, that is repeated.

    Args:
        save_dir: A result folder.
        seed: The run that diverged. It is needed only if several did.
        jit: False runs each operation by itself, so that `print` and `breakpoint` see values.
        env_name: The run's `module:name` environment, to show that you trust it. It is needed only
            to repeat a step of one whose code is not in the working directory.

    Raises:
        UserError: If the run has not diverged, or its cause was nothing that can be repeated.
    """
    folder = result_folder(save_dir)
    config = folder.existing_config()
    seed, details = _divergence(folder, config["seeds"], seed)
    refuse_code_from(folder.path, config, config["settings"].get("interventions"))
    scene, regime = _load_scene(folder, config, seed)
    if scene.kind in ("step", "reset"):
        scene = scene._replace(task=_jax_task(folder, config, details["step"], env_name))
    show(f"Repeating {_CALLS[scene.kind].format(**details)} of seed {seed}.")
    for path, array in to_named(scene.inputs).items():
        if array.ndim:
            show(f"  {path}: {summary(array)}")
    with jax.debug_nans(False):
        with jax.disable_jit(not jit):
            outputs = scene.called(regime)
        if metrics := outputs.get("metrics"):
            scalars = {name: x.tolist() for name, x in metrics.items()}
            show(f"Its metrics: {findings.metrics_text(scalars)}")
        show(_verdict(scene, regime, outputs))


def _divergence(folder: ResultFolder, seeds: list[int], seed: int | None) -> tuple[int, Any]:
    """Returns the seed that is meant, and the account of its divergence in failure.json."""
    failures = {x: failure for x in seeds if (failure := folder.run(x).failure())}
    if seed is not None and seed not in seeds:
        raise UserError(f"{folder.path} has no seed {seed!r}, only {name_seeds(seeds)}.")
    if not failures:
        raise UserError(f"No seed in {folder.path} has failed, so there is nothing to repeat.")
    if seed is None and len(failures) == 1:
        (seed,) = failures
    if seed is None or seed not in failures:
        raise UserError(f"In {folder.path}, {name_seeds(failures)} failed. Give that as --seed.")
    failure = failures[seed]
    if not (failure.divergence and folder.run(seed).scene_path.exists()):
        retry = "" if failure.divergence else "\nIf it diverged, --retry_failed may save one."
        raise UserError(
            f"Seed {seed} has left no update to repeat. It failed at step {failure.step:,}: "
            f"{failure.reason}{retry}"
        )
    return seed, failure.divergence


def _load_scene(folder: ResultFolder, config: dict[str, Any], seed: int) -> tuple[Scene, Regime]:
    agent, spec = agent_and_spec(config)
    # The batch is saved as it was drawn, so a user's sampler need not be imported.
    settings = dataclasses.replace(stored_settings(config["settings"]), sampler=None)
    plan = Plan.create(settings)
    regime = Regime.create(spec, settings, (config.get("origin") or {}).get("updates", 0))
    regime = with_past(regime, BranchRecord.of(config))
    shapes = stored_shapes(agent, plan.regularizers, regime, capacity=0)
    return Scene.load(folder.run(seed).scene_path, shapes, plan), regime


def _jax_task(folder: ResultFolder, config: dict[str, Any], step: int, trusted: str | None) -> Any:
    settings = config_of_task(config, step)["settings"]
    if settings["env_name"] != trusted:
        refuse_foreign_env(settings["env_name"], settings["env_kwargs"], folder.path)
    names = ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")
    return env_maker(*(settings[key] for key in names))()


def _verdict(scene: Scene, regime: Regime, outputs: Any) -> str:
    if findings.culprit_of(scene, outputs) is None:
        return (
            "All its results are finite now. If you have changed the code, --retry_failed trains "
            "on. If not, the cause depends on rounding, which differs here from training."
        )
    try:
        with _unheard():
            return explanation(scene, regime, outputs)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        return (
            "Its results are not finite. To have the line found, take out the code that needs "
            f"an array's value: {describe(error).splitlines()[0]}"
        )


@contextlib.contextmanager
def _unheard() -> Iterator[None]:
    """Silences the user's prints and breakpoints while their code runs a second time."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(sys, "breakpointhook"),
        mock.patch.object(pdb, "set_trace"),
    ):
        yield
