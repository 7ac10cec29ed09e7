"""Makes a stack's last steps again, one update at a time, to find the first that was not finite.

It needs no simulator, since the span's transitions are in the buffer. That is wound back in place,
because there may be no room for a second one, and is left as it was found.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.buffers.rows import unpacked
from jaxrl.training import bookmark, run_axis, updates
from jaxrl.training import learner as one_run
from jaxrl.training.divergence import findings
from jaxrl.training.divergence.environments import Episodes
from jaxrl.training.divergence.findings import Culprit, Finding, faults_in, not_finite
from jaxrl.training.divergence.scenes import Scene, run_in, update_scene
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.scheduling import at_step
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Batch, Metrics


class Healthy(NamedTuple):
    """The metrics of an update after which all was finite."""

    update: int
    metrics: Metrics  # each `(width,)`
    slots: frozenset[int]  # those for which that holds


def _remember(run: Learner, transitions: Batch, *, step: Array, regime: Regime) -> Any:
    run = one_run.remember(at_step(run, step, regime), transitions, step, regime)
    return run, not_finite(run.normalizers).any()


def _update(run: Learner, *, number: Array, **shared: Any) -> Any:
    # The loop of a long step, and not a lone update, which XLA might round differently.
    after, metrics = updates.learn_some(run, start=number, stop=number + 1, logged=number, **shared)
    is_new = not_finite((after.state, after.memories)) & ~not_finite((run.state, run.memories))
    return after.changing, metrics, is_new.any() | not_finite(one_run.losses_in(metrics)).any()


def _end_step(run: Learner, *, step: Array, regime: Regime) -> Any:
    state = one_run.end_step(at_step(run, step, regime), step).state
    return state, (not_finite(state) & ~not_finite(run.state)).any()


_remember_all = run_axis.over_runs(_remember, donate=[0], static=["regime"])
_update_all = run_axis.over_runs(_update, static=["regime"])
_end_steps = run_axis.over_runs(_end_step, static=["regime"])


class Search:
    """Repeats a stack's steps since a bookmark, which it uses up.

    Args:
        stack: The runs, at the end of those steps.
        before: The bookmark.
        episodes: Those of a JAX environment, at the bookmark.
        last_steps: The slots to examine, each with the step up to which to do so.

    Attributes:
        found: What was first not finite, by slot.
        healthy: The last update before that, by slot, if the span had one.
    """

    def __init__(
        self,
        stack: Stack,
        before: bookmark.Bookmark,
        episodes: Episodes | None,
        last_steps: Mapping[int, int],
    ) -> None:
        self._stack, self._before, self._regime = stack, before, stack.regime
        self._open = dict(last_steps)
        self._learners, self._episodes = before.learners, episodes
        self._step = before.step
        self._updates = int(stack.regime.updates_before(before.step + 1))
        self.found: dict[int, Finding] = {}
        self.healthy: dict[int, Healthy] = {}

    def run(self, overlap: bool, cancelled: Callable[[], bool]) -> None:
        """Repeats the span. With `overlap`, a step's updates come before its transitions."""
        self._check_start()
        with self._wound_back() as transitions:
            while not cancelled():
                self._open = {slot: x for slot, x in self._open.items() if x > self._step}
                if not self._open:
                    return
                self._step += 1
                is_ahead = overlap and self._regime.kept_steps(self._step) > 1
                if is_ahead:
                    self._learn(self._step - 1, cancelled)
                if transitions:
                    self._store(transitions)
                if not is_ahead:
                    self._learn(self._step if transitions else 0, cancelled)
                self._finish_step()

    @contextlib.contextmanager
    def _wound_back(self) -> Iterator[Batch | None]:
        """Takes the span's transitions `(width, rows, ...)` out of the buffers for a while."""
        stack, places = self._stack, self._before.places
        if stack.learners.buffer is None:
            yield None
            return
        if (stack.step - self._before.step) * self._regime.num_envs > len(places):
            raise OverflowError("the replay buffer is too small to hold the last steps")
        buffer, new = self._before.wind_back()
        self._learners = self._learners._replace(buffer=buffer, frames=stack.learners.frames)
        try:
            yield unpacked(new)
        finally:
            buffer = bookmark.write(self._learners.buffer, new, places=places)
            stack.learners = stack.learners._replace(buffer=buffer)

    def _check_start(self) -> None:
        for slot in list(self._open):
            run = self._take(slot)
            faults = faults_in({"state": run.state})
            faults = {path: x for path, x in faults.items() if findings.is_weight(path)}
            if culprit := findings.first_of(faults, run.state):
                is_new = not self._updates
                scene = Scene("init", run, {"step": np.int32(0)}) if is_new else None
                self._note(slot, "init" if is_new else "start", culprit, scene)

    def _store(self, turn: Batch) -> None:
        envs, step = self._regime.num_envs, self._step
        first = (step - 1 - self._before.step) * envs
        transitions = jax.tree.map(lambda x: x[:, first : first + envs], turn)
        for slot in list(self._open):
            self._check_transitions(slot, Batch._make(x[slot] for x in transitions))
        if self._episodes:
            seeds = self._learners.seed
            self._episodes = self._episodes.after(transitions.actions, seeds, self._regime)
        frames = self._learners.frames  # which stay the stack's, and so must not be donated
        learners, is_bad = _remember_all(
            self._learners._replace(frames=None),
            transitions,
            step=np.int32(step),
            regime=self._regime,
        )
        self._learners = learners._replace(frames=frames)
        for slot in self._among_open(is_bad):
            path, value = min(faults_in(self._take(slot).normalizers).items())
            quantity = f"statistics of the {'observations' if 'observ' in path else 'returns'}"
            self._note(slot, "normalizer", Culprit(None, quantity, f"normalizers/{path}", value))

    def _check_transitions(self, slot: int, transitions: Batch) -> None:
        """Looks at one step's `(envs, ...)` transitions, whose fields are in the order of time."""
        if not (faults := faults_in(transitions)):
            return
        field, value = next(iter(faults.items()))
        if field == "actions":
            inputs = {"observations": transitions.observations, "step": np.int32(self._step - 1)}
            scene = Scene("explore", self._take(slot), inputs)
            self._note(slot, "explore", Culprit(None, field, field, value), scene)
            return
        _, *place = np.argwhere(~np.isfinite(getattr(transitions, field)))[0].tolist()
        actions = None if field == "observations" else transitions.actions
        call = self._episodes.scene(slot, self._take(slot), actions) if self._episodes else None
        self._note(slot, "environment", Culprit(None, field, f"{field}{place or ''}", value), call)

    def _learn(self, stored: int, cancelled: Callable[[], bool]) -> None:
        shared = {"regime": self._regime, "dataset": self._stack.dataset}
        stop = int(self._regime.updates_before(self._step + 1))
        while self._updates < stop and self._open and not cancelled():
            number = self._updates
            changing, metrics, is_bad = _update_all(
                self._learners, number=np.int32(number), stored=np.int32(stored), **shared
            )
            self._updates += 1
            outputs = {x: changing[x] for x in ("state", "memories")} | {"metrics": metrics}
            for slot in self._among_open(is_bad):
                scene = update_scene(self._learners, slot, number, stored, **shared)
                self._blame_update(slot, scene, run_axis.take(outputs, slot))
            healthy = Healthy(self._updates, metrics, frozenset(self._open))
            self.healthy |= dict.fromkeys(healthy.slots, healthy)
            self._learners = self._learners._replace(**changing)

    def _blame_update(self, slot: int, scene: Scene, outputs: Any) -> None:
        if faults := faults_in(scene.inputs["batch"]):
            path, value = next(iter(faults.items()))
            self._note(slot, "batch", Culprit(None, path.partition("/")[0], path, value), scene)
            return
        traced, shapes = scene.traced(self._regime)
        order = findings.output_order(traced.jaxpr, shapes)
        culprit = findings.culprit_of(scene, outputs, order)
        is_late = culprit and culprit.quantity in findings.AFTER_GRADIENT
        if culprit and is_late and f"{culprit.net}_gnorm" not in outputs["metrics"]:
            # No metric shows whether the gradient was finite, as for a delayed actor, so look.
            culprit = findings.culprit_of(scene, scene.called(self._regime), order) or culprit
        if culprit:
            self._note(slot, "update", culprit, scene)

    def _finish_step(self) -> None:
        step = np.int32(self._step)
        state, is_bad = _end_steps(self._learners.without_replay(), step=step, regime=self._regime)
        for slot in self._among_open(is_bad):
            scene = Scene("after_step", self._take(slot), {"step": step})
            if culprit := findings.culprit_of(scene, {"state": run_axis.take(state, slot)}):
                self._note(slot, "after_step", culprit, scene)
        self._learners = self._learners._replace(state=state)

    def _among_open(self, flags: Array) -> list[int]:
        return [slot for slot in np.flatnonzero(flags).tolist() if slot in self._open]

    def _take(self, slot: int) -> Learner:
        return run_in(self._learners, slot)

    def _note(self, slot: int, source: str, culprit: Culprit, scene: Scene | None = None) -> None:
        self._open.pop(slot, None)
        self.found[slot] = Finding(source, self._step, self._updates, culprit, scene)
