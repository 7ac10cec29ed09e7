"""Turns an environment's name into an `EnvMaker`, which makes it in any process."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxrl.envs import (
    action_masks,
    atari,
    control_suite,
    goal_trial,
    old_gym,
    scrambled,
    speed_tasks,
    trial,
    views,
)
from jaxrl.envs.goals import Goals
from jaxrl.envs.host import HostEnv
from jaxrl.envs.mujoco_setup import prepare_mujoco
from jaxrl.envs.names import find_factory, is_gymnasium_id
from jaxrl.envs.pixels import Pixels
from jaxrl.envs.protocols import JaxEnv, VisibleAdapter
from jaxrl.errors import UserError, describe
from jaxrl.fields import require_shallow
from jaxrl.types import Spec

if TYPE_CHECKING:
    from jaxrl.envs.jax_task import JaxTask

_MISTAKES_IN_CODE = (TypeError, ValueError, AttributeError, NameError, LookupError)


class Tried(NamedTuple):
    """The facts that `EnvMaker.try_out` learns about an environment."""

    spec: Spec
    time_limit: int | None  # in agent steps
    is_on_host: bool


@dataclasses.dataclass(frozen=True)
class EnvMaker:
    """A callable that makes new environments, and can be sent to a worker process.

    Get one from `env_maker`.

    Attributes:
        name: The environment's name, as in `--env_name`.
        factory: Makes the library's own environment.
        action_repeat: The number of simulator steps for which each action is held.
        time_limit: The simulator steps after which an episode is cut off, if any.
        variant: The factory's arguments as text, which tell apart the makers of one job.
        masked: Whether a Gymnasium environment's action mask is added to its observations.
        goals: What hindsight needs to know about a goal environment, after `with_goals`.
        pixels: How the environment is seen, if its observations are stacks of images.
        keep_structure: Whether a Dict or Tuple without images reaches agents as it is.
    """

    name: str
    factory: Callable[..., Any]
    action_repeat: int
    time_limit: int | None
    variant: str = ""
    masked: bool = False
    goals: Goals | None = None
    pixels: Pixels | None = None
    keep_structure: bool = False

    def __call__(self) -> "HostEnv | JaxTask":
        """Returns a new environment: a `JaxTask` if it is written in JAX, or else a `HostEnv`.

        Raises:
            UserError: If the factory fails, or returns something that is not an environment.
        """
        return self._make()[1]

    def _make(self) -> "tuple[Any, HostEnv | JaxTask]":
        """Returns a new environment as its own library makes it, and as training uses it."""
        prepare_mujoco()
        try:
            original = self._original()
            if isinstance(original, scrambled.Unscrambled):
                return original.env, self._adapted(*original)
            return original, self._adapted(original)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"Cannot make environment {self.name}: {describe(error)}") from error

    def _original(self) -> Any:
        env = self.factory()
        if self.pixels and is_gymnasium_id(self.factory) and views.lacks_render_mode(env):
            env.close()
            return self.factory(render_mode="rgb_array")
        return env

    def _adapted(self, env: Any, scramble: scrambled.Options | None = None) -> "HostEnv | JaxTask":
        if self.pixels and isinstance(env, atari.Console):
            return atari.AtariEnv(env, self.action_repeat, self.time_limit, self.pixels)
        # A Gymnasium environment has a `spec` too, and may have a `time_limit`.
        if isinstance(env, JaxEnv) and isinstance(env.spec, Spec):
            from jaxrl.envs.jax_task import JaxTask

            if scramble:
                raise UserError(
                    f"{self.name} names an environment that is written in JAX, but only Gymnasium "
                    f"and dm_control environments can be scrambled. Leave out {scrambled.PREFIX}."
                )
            if self.pixels or self.keep_structure:
                raise UserError(
                    f"{self.name} is written in JAX, and such environments give flat vectors. "
                    f"Leave out --{'pixels' if self.pixels else 'keep_structure'}."
                )
            return JaxTask(env, self.action_repeat, self.time_limit)
        if hasattr(env, "action_space"):
            from jaxrl.envs.gym import GymAdapter

            return self._hosted(GymAdapter(env, self.masked), scramble)
        if hasattr(env, "action_spec"):  # checked last, as Gymnasium wrappers may pass it through
            return self._hosted(control_suite.ControlAdapter(env), scramble)
        raise UserError(
            f"{self.name} returned a {type(env).__name__}. It must return a gymnasium.Env, a "
            "dm_control environment, or a JaxEnv (with spec, time_limit, reset and step)."
        )

    def _hosted(self, adapter: VisibleAdapter, scramble: scrambled.Options | None) -> HostEnv:
        if scramble:
            if self.keep_structure:
                raise UserError(f"{self.name} gives flat vectors. Leave out --keep_structure.")
            return scrambled.ScrambledEnv(adapter, self.action_repeat, self.time_limit, scramble)
        view = views.view_of(adapter, self.pixels) if self.pixels or self.keep_structure else None
        return HostEnv(adapter, self.action_repeat, self.time_limit, view)

    def changed(self, kwargs: Mapping[str, Any] | None) -> "EnvMaker":
        """Returns a maker that calls the factory with some other arguments.

        Args:
            kwargs: The arguments to add or replace. None changes nothing.
        """
        factory = functools.partial(self.factory, **(kwargs or {}))
        return dataclasses.replace(self, factory=factory, variant=f"{self.variant} {kwargs}")

    def with_any_mask(self) -> "EnvMaker":
        """Returns a `masked` maker if the environment gives an action mask, and else this one."""
        original, env = self._make()
        with contextlib.closing(env):
            is_gymnasium = isinstance(env, HostEnv) and hasattr(original, "action_space")
            masked = is_gymnasium and action_masks.gives_usable_mask(original, env.spec)
        return dataclasses.replace(self, masked=masked)

    def with_goals(self, outcome: str | None = None, ends: bool | None = None) -> "EnvMaker":
        """Returns a maker with `goals`, whose rule has reproduced the environment's own rewards.

        Args:
            outcome: The value of `--goal_outcome`.
            ends: The value of `--goal_ends_episode`.

        Raises:
            UserError: If this is no goal environment, or no rule agrees with it.
        """
        if self.pixels or self.keep_structure:
            raise UserError(
                "--hindsight replaces goals within flat observations. Leave out "
                f"--{'pixels' if self.pixels else 'keep_structure'}, or --hindsight."
            )
        original, env = self._make()
        with contextlib.closing(env):
            try:
                goals = goal_trial.find_goals(original, env, self.name, outcome, ends)
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"Environment {self.name} fails in the random steps that hindsight is checked "
                    f"on: {describe(error, always_locate=True)}"
                ) from error
        return dataclasses.replace(self, goals=goals)

    def for_policy(self, spec: Spec) -> "EnvMaker":
        """Returns a maker that adds the action mask if a policy was trained with one.

        Args:
            spec: The policy's spec.
        """
        return dataclasses.replace(self, masked=spec.has_action_mask)

    def try_out(self, note: Callable[[str], None] | None = None) -> "Tried":
        """Makes one environment, resets and steps it, and closes it again.

        Args:
            note: Receives a message for each thing that would spoil results, such as an ignored
                seed. Looking for those takes a few more steps, and a second environment.

        Returns:
            The environment's spec, its time limit in agent steps, and whether it runs on the host.

        Raises:
            UserError: If the environment cannot be made, or does not keep to its interface.
        """
        original, env = self._make()
        with contextlib.closing(env):
            try:
                if isinstance(env, HostEnv) and env.spec.has_action_mask:
                    trial.opening(env)  # which keeps to legal actions
                else:
                    env.try_out()
            except UserError:
                raise
            except Exception as error:
                if hasattr(original, "action_space"):
                    old_gym.refuse_old_interface(original)
                # Other errors may be bad luck in one episode, so the run that meets one reports it.
                if isinstance(error, _MISTAKES_IN_CODE):
                    raise UserError(
                        f"Environment {self.name} fails in its first reset or step: "
                        f"{describe(error, always_locate=True)}"
                    ) from error
            if note:
                for text in self._caveats(original, env):
                    note(text)
            return Tried(env.spec, env.longest_episode, isinstance(env, HostEnv))

    def _caveats(self, original: Any, env: "HostEnv | JaxTask") -> Iterator[str]:
        own_name = self.name.removeprefix(scrambled.PREFIX)
        if caveat := speed_tasks.caveat(own_name, getattr(self.factory, "keywords", {})):
            yield caveat
        if not isinstance(env, HostEnv):
            intended = getattr(original, "intended_action_repeat", 1)
            if intended not in (1, self.action_repeat):
                yield (
                    f"{self.name} is meant to hold each action for {intended} steps, but "
                    f"--action_repeat is {self.action_repeat}. Give --action_repeat {intended} "
                    "for the task's own control rate."
                )
            return
        if isinstance(env, atari.AtariEnv):
            yield from env.caveats()
            return
        yield from views.caveats(original, env.spec, self.action_repeat)
        # The suite's tasks are known to be alike, and some take seconds to load.
        is_suite_task = ":" not in self.name and not hasattr(original, "action_space")
        wrappers = list(trial.running_statistics(original))
        yield from wrappers or trial.unrepeatable(env, None if is_suite_task else self)
        if hasattr(original, "action_space"):
            yield from action_masks.caveats(original, env.spec, self.action_repeat)

    def refuse_idle_arguments(self) -> None:
        """Raises `UserError` for an argument that the environment accepts but does not apply."""
        given = getattr(self.factory, "keywords", {}).get("action_repeat", self.action_repeat)
        if self.name.startswith("playground/") and given != self.action_repeat:
            raise UserError(
                f"action_repeat in env_kwargs repeats no action of {self.name}. Give "
                f"--action_repeat {given} instead."
            )


def env_maker(
    name: str,
    kwargs: Mapping[str, Any] | None = None,
    action_repeat: int = 1,
    time_limit: int | None = None,
    *,
    pixels: Pixels | None = None,
    keep_structure: bool = False,
) -> EnvMaker:
    """Finds an environment by name, and returns a callable that makes it.

    Args:
        name: A dm_control task (`cheetah-run`), a Gymnasium id (`Pendulum-v1`), `module:factory`,
            or any other name that `--env_name` takes.
        kwargs: Arguments for the dm_control task, for `gymnasium.make` or for the factory.
        action_repeat: The number of simulator steps for which each action is held.
        time_limit: The simulator steps after which an episode is cut off. The environment's own
            limit still applies.
        pixels: How the environment is seen, if observations are to be stacks of images.
        keep_structure: Whether a Dict or Tuple observation reaches agents as it is, and not flat.

    Raises:
        UserError: If the name is unknown, or a count is below 1.
    """
    require_shallow("env_kwargs", kwargs)
    for key, count in {"action_repeat": action_repeat, "time_limit": time_limit}.items():
        if count is not None and count < 1:
            raise UserError(f"{key} is {count}, but must be 1 or more.")
    prepare_mujoco()  # the user's module may import dm_control
    factory = functools.partial(
        find_factory(name, kwargs or {}, pixels is not None), **(kwargs or {})
    )
    make_env = EnvMaker(name, factory, action_repeat, time_limit, repr(kwargs))
    return dataclasses.replace(make_env, pixels=pixels, keep_structure=keep_structure)


def make_the_same(first: EnvMaker, second: EnvMaker) -> bool:
    """Returns whether two makers of one job have the same task and arguments."""
    return dataclasses.replace(first, factory=second.factory) == second


def is_built_in(make_env: EnvMaker) -> bool:
    """Returns whether the environment comes with jaxrl, dm_control or Gymnasium."""
    if ":" in make_env.name:
        return False
    specs: tuple[Any, ...] = getattr(make_env.factory, "args", ())
    if make_env.name.startswith(scrambled.PREFIX):
        specs = getattr(specs[0], "args", ())
    entry_points = (str(x.entry_point) for x in specs if hasattr(x, "entry_point"))
    return all(x.startswith("gymnasium.") for x in entry_points)
