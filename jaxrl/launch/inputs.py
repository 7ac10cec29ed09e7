"""An experiment's environment and data, made ready for training."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jaxrl.agents import Agent
from jaxrl.config.pixel_flags import PixelFlags
from jaxrl.config.sequences import environment_of
from jaxrl.config.settings import Settings
from jaxrl.envs import EnvMaker, env_maker, goal_trial
from jaxrl.envs.pixels import Pixels
from jaxrl.envs.watchdog import refusing_a_hang
from jaxrl.errors import UserError
from jaxrl.jobs.data import Data, read_source
from jaxrl.launch import sequences
from jaxrl.launch.masking import wants_mask
from jaxrl.launch.suitability import require_same_kind_of_action
from jaxrl.regression.data import FamilyData
from jaxrl.types import Spec

OF_THE_ENVIRONMENT = (
    *("env_name", "env_kwargs", "action_repeat", "max_episode_steps", "tasks", "pixels"),
    *("image_size", "grayscale", "camera", "frame_stack", "proprioception", "keep_structure"),
)
OF_THE_DATA = (
    *("dataset", "prefill", "columns", "layout", "n_trajectories", "data_seed"),
    *("validation_fraction", "validation_dataset"),
)
_INPUTS = (
    *(*OF_THE_ENVIRONMENT, *OF_THE_DATA, "eval_env_kwargs", "dataset_env"),
    *("normalize_observations", "family", "inputs", "test_fraction"),
    *("hindsight", "goal_outcome", "goal_ends_episode"),
)


class Inputs(NamedTuple):
    make_env: EnvMaker | None
    spec: Spec
    data: Data | None
    is_on_host: bool = False  # whether the environment runs on the host, and not in JAX
    time_limit: int | None = None  # of its episodes, if that is known
    env_caveats: tuple[str, ...] = ()  # what trying the environment out has found
    tasks: Mapping[str, EnvMaker] = {}  # of a sequence, by name. `make_env` is the first
    task_specs: Mapping[str, Spec] = {}


def inputs_of(settings: Settings) -> str:
    """Returns text that is equal for settings that have the same environment and data."""
    return json.dumps([getattr(settings, name) for name in _INPUTS], sort_keys=True)


def prepare_inputs(algo: str, agent: Agent, settings: Settings) -> Inputs:
    """Tries the environment and reads the data. Refuses actions that do not suit the agent."""
    if settings.family is not None:
        family = FamilyData.read(settings)
        return Inputs(None, family.spec, family)
    _refuse_idle_pixel_flags(settings)
    if settings.tasks:
        return _prepare_sequence(algo, agent, settings)
    make_env, spec, time_limit, is_on_host = None, None, settings.max_episode_steps, False
    caveats: list[str] = []
    if settings.env_name is not None:
        make_env = env_maker(
            settings.env_name,
            settings.env_kwargs,
            settings.action_repeat,
            settings.max_episode_steps,
            pixels=Pixels.of(settings),
            keep_structure=settings.keep_structure,
        )
        with refusing_a_hang(settings.env_name, settings.env_timeout), _needing_images(algo, agent):
            if wants_mask(agent, settings):
                make_env = make_env.with_any_mask()
            spec, time_limit, is_on_host = make_env.try_out(caveats.append)
            if settings.hindsight:
                make_env = make_env.with_goals(settings.goal_outcome, settings.goal_ends_episode)
        require_same_kind_of_action(algo, agent, spec, settings.env_name)
        changes = settings.eval_env_kwargs
        if changes and make_env.changed(changes).try_out(caveats.append).spec != spec:
            raise UserError("eval_env_kwargs must leave the observations and actions as they are.")
    data = None
    if source := read_source(settings, time_limit, spec):
        if spec is None and source.spec:
            require_same_kind_of_action(algo, agent, source.spec, source.name)
        data = Data.prepare(source, settings, spec, agent.discrete, time_limit)
        spec = data.spec
        if make_env and make_env.goals and data.training:
            rows = data.training.on_host()
            goals = goal_trial.for_dataset(make_env.goals, rows, source.name, source.has_rewards)
            make_env = dataclasses.replace(make_env, goals=goals)
    if make_env and make_env.goals:
        caveats.append(f"Hindsight pays as the environment was found to: {make_env.goals.rule}.")
    assert spec is not None  # training is online, with an environment, or has a dataset
    return Inputs(make_env, spec, data, is_on_host, time_limit, tuple(dict.fromkeys(caveats)))


@contextlib.contextmanager
def _needing_images(algo: str, agent: Agent) -> Iterator[None]:
    """Adds to any advice to leave out --pixels that this agent cannot do without them."""
    try:
        yield
    except UserError as error:
        if not (agent.needs_pixels and "Leave out --pixels" in str(error)):
            raise
        raise UserError(
            f"{error} {algo} learns only from images, so without --pixels choose another agent."
        ) from error


def _prepare_sequence(algo: str, agent: Agent, settings: Settings) -> Inputs:
    """Tries each task once. Returns the inputs of the first, with the makers of all."""
    tried: dict[str, Inputs] = {}
    for name, task in {x["name"]: x for x in settings.tasks or ()}.items():
        alone = dataclasses.replace(settings, tasks=None, **environment_of(vars(settings), task))
        if tried:  # the first task has read the data
            alone = dataclasses.replace(alone, prefill=None)
        # A later task must do without a mask too, if the data have kept the first from one.
        asking = agent.replace(action_mask=False) if _loses_mask(agent, settings, alone) else agent
        try:
            tried[name] = prepare_inputs(algo, asking, alone)
        except UserError as error:
            raise UserError(f"In the task {name}: {error}") from error
        first_name, first = next(iter(tried.items()))
        specs = (x.spec.normalized_by(None) for x in (first, tried[name]))
        sequences.require_same_shapes(first_name, name, *specs)
        if tried[name].is_on_host != first.is_on_host:
            raise UserError(
                f"Only one of the tasks {first_name} and {name} is written in JAX. The tasks of a "
                "sequence must all be, or all run on the host."
            )
    makers = sequences.with_one_goal_rule({k: x.make_env for k, x in tried.items() if x.make_env})
    return first._replace(
        make_env=makers[first_name],
        time_limit=max(x.time_limit or 0 for x in tried.values()) or None,
        env_caveats=tuple(dict.fromkeys(text for x in tried.values() for text in x.env_caveats)),
        tasks=makers,
        task_specs={name: x.spec for name, x in tried.items()},
    )


def _loses_mask(agent: Agent, settings: Settings, without_data: Settings) -> bool:
    return wants_mask(agent, without_data) and not wants_mask(agent, settings)


def _refuse_idle_pixel_flags(settings: Settings) -> None:
    if settings.pixels:
        return
    names = [field.name for field in dataclasses.fields(Pixels)]
    for name in names if settings.keep_structure else [*names, "frames_on"]:
        if getattr(settings, name) != getattr(PixelFlags, name):
            raise UserError(f"--{name} has no effect without --pixels. Add that, or leave it out.")
