"""Keeps what is needed to explain a divergence, and adds the explanation to the run's failure.

Training's compiled code is not touched, so no bit changes. A *span* is the turns since the stack
was last copied. A healthy one pays for that copy, and for one pass over the networks at its end.
"""

import math
import operator
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, describe
from jaxrl.networks import State
from jaxrl.plasticity.schedules import NEVER
from jaxrl.storage.run_files import Diverged, Failure
from jaxrl.system.plugins import references_in
from jaxrl.training import run_axis
from jaxrl.training.bookmark import Bookmark
from jaxrl.training.divergence import findings
from jaxrl.training.divergence.environments import Episodes
from jaxrl.training.divergence.findings import Culprit, Finding
from jaxrl.training.divergence.scenes import Scene, run_in
from jaxrl.training.divergence.search import Healthy, Search
from jaxrl.training.interventions import Call
from jaxrl.training.replay_transfer import capacity_and_row_bytes
from jaxrl.training.run import Run
from jaxrl.training.steppers.base import DIVERGED, Stepper
from jaxrl.training.steppers.host import HostStepper
from jaxrl.training.steppers.jax_env import JaxStepper
from jaxrl.types import Row

# A span ends after a turn that brings it to this many updates, which makes its copy's cost small.
SPAN_UPDATES = 256
# It also ends when it has stored this many bytes for each run, since it must be able to undo them.
# But it may always have this many steps, even if a tiny buffer then cannot be wound back.
SPAN_BYTES, SPAN_STEPS = 2**19, 64
_CHANGING = ("state", "memories", "priorities", "normalizers", "schedules")

_not_finite = run_axis.over_runs(findings.not_finite)


class Watch:
    """Watches over one stack. Call `begin_turn` before each turn, and `explained` after it."""

    def __init__(
        self,
        stepper: Stepper,
        runs: Sequence[Run],
        settings: Settings,
        cancelled: Callable[[], bool],
    ) -> None:
        self._stepper, self._stack, self._runs = stepper, stepper.stack, runs
        self._overlap = bool(settings.overlap) and isinstance(stepper, HostStepper)
        self._cancelled = cancelled
        self._before: Bookmark | None = None  # the start of the span
        self._episodes: Episodes | None = None  # of a JAX environment, at that start
        self._last_step = 0  # that the span may reach
        self._left: list[Any] | None = None  # the `_CHANGING` fields as the last turn left them
        self._trained: frozenset[int] = frozenset()  # the slots that take part in the span
        self._latest: Healthy | None = None  # the last update before the span
        # A value may take a while to reach a loss, so what is found waits for the run to fail.
        self._found: dict[int, tuple[Finding, Row | None]] = {}

    def begin_turn(self, until: int) -> int:
        """Begins a span if one is due. Returns `until`, or an earlier step at which that ends."""
        if not self._span_goes_on():
            self._end_span({})
            self._begin_span()
        self._left = None
        return min(until, self._last_step)

    def after_intervention(self, slot: int, call: Call, state: State) -> None:
        """Notes whether an intervention has made `state` NaN or infinite."""
        scene = Scene("intervention", *call)
        if slot not in self._found and (culprit := findings.culprit_of(scene, {"state": state})):
            self._note_latest_update()
            run = run_in(self._stack.learners, slot)._replace(state=call.run.state)
            scene = scene._replace(run=run)
            finding = Finding("intervention", self._stack.step, self._updates, culprit, scene)
            self._found[slot] = finding, self._healthy_row(slot, self._latest)

    def explained(self, failures: dict[int, Failure]) -> dict[int, Failure]:
        """Returns the failures, with what can be found out about those that are divergences."""
        stack, obstacle = self._stack, ""
        if self._left is None:
            self._left = [getattr(stack.learners, name) for name in _CHANGING]
        ours = {slot: x for slot, x in failures.items() if slot in stack.seeds}
        diverged = {slot: x.step for slot, x in ours.items() if x.reason == DIVERGED}
        if diverged:
            if not (self._before and self._trained >= diverged.keys()):  # it failed as it joined
                self._end_span({})
                self._begin_span()
            obstacle = self._end_span(ours)
        explained = dict(failures)
        for slot, failure in ours.items():
            if culprit := _refused_from_the_host(failure):
                updates = int(stack.regime.updates_before(failure.step))
                finding = Finding("environment", failure.step, updates, culprit)
                self._found.setdefault(slot, (finding, self._healthy_row(slot, None)))
            if culprit or slot in diverged:
                explained[slot] = self._with_explanation(slot, failure, obstacle)
        return explained

    @property
    def _updates(self) -> int:
        return int(self._stack.regime.updates_before(self._stack.step + 1))

    def _span_goes_on(self) -> bool:
        """Returns whether a search could make all that has happened since the copy again."""
        stack, before = self._stack, self._before
        if before is None or self._left is None or stack.regime.ends_task(stack.step):
            return False
        # An intervention, or a run that joins, puts new objects into these fields.
        fields = (getattr(stack.learners, name) for name in _CHANGING)
        is_untouched = all(map(operator.is_, fields, self._left))
        loses_frames = stack.frame_store is not None and before.rows is not None
        made = self._updates - stack.regime.updates_before(before.step + 1)
        has_room = stack.step < self._last_step and made < SPAN_UPDATES
        return bool(is_untouched and has_room and not loses_frames)

    def _begin_span(self) -> None:
        stack, envs = self._stack, self._stack.regime.num_envs
        self._last_step, count = NEVER, 0
        if stack.learners.buffer is not None:
            capacity, row_bytes = capacity_and_row_bytes(stack.learners.buffer)
            count = min(max(SPAN_BYTES // row_bytes, SPAN_STEPS * envs), capacity)
            if stack.frame_store:  # its rows are tiny, and so many would soon reach the ring's end
                count = min(count, SPAN_STEPS * envs)
            self._last_step = stack.step + max(count // envs, SPAN_STEPS)
        if isinstance(self._stepper, JaxStepper):
            self._episodes = Episodes(*self._stepper.episodes(), stack.step)
        self._before = Bookmark(stack, count)
        self._note_latest_update()
        self._trained = frozenset(stack.seeds)

    def _end_span(self, failures: dict[int, Failure]) -> str:
        """Searches the span if anything has gone wrong. Returns why it may have found nothing."""
        before, self._before = self._before, None
        if before is None:
            return ""
        diverged = {slot: x.step for slot, x in failures.items() if x.reason == DIVERGED}
        suspects = self._newly_spoilt(before, failures) | diverged
        if suspects := {slot: x for slot, x in suspects.items() if slot not in self._found}:
            try:
                self._search(before, suspects, diverged)
            except Exception as error:  # which must not cost the other runs their training
                return describe(error)
        return "the updates were finite when they were made again"

    def _note_latest_update(self) -> None:
        if self._stack.regime.has_updates(self._stack.step) and self._stepper.metrics:
            self._latest = Healthy(self._updates, self._stepper.metrics, self._trained)

    def _newly_spoilt(self, before: Bookmark, failures: dict[int, Failure]) -> dict[int, int]:
        """Returns the present step for each slot that trains on, but is no longer all finite."""
        stack = self._stack
        now = np.asarray(_not_finite((stack.learners.state, stack.learners.normalizers)))
        live = [slot for slot in self._trained & stack.seeds.keys() if slot not in failures]
        for slot in live:
            if not now[slot].any():  # a reset may have healed it
                self._found.pop(slot, None)
        if not now[live].any():
            return {}
        then = np.asarray(_not_finite((before.learners.state, before.learners.normalizers)))
        return {slot: stack.step for slot in live if (now[slot] & ~then[slot]).any()}

    def _search(self, before: Bookmark, suspects: dict[int, int], diverged: dict[int, int]) -> None:
        stack = self._stack
        search = Search(stack, before, self._episodes, suspects)
        search.run(self._overlap, self._cancelled)
        for slot in suspects:
            finding = search.found.get(slot)
            if finding is None and diverged.get(slot) == stack.step:
                finding = self._finding_in_actions(slot)
            if finding:
                healthy = search.healthy.get(slot, self._latest)
                self._found[slot] = finding, self._healthy_row(slot, healthy)

    def _finding_in_actions(self, slot: int) -> Finding | None:
        """Checks a host run's actions for the next step, which never reach its buffer."""
        if not isinstance(self._stepper, HostStepper):
            return None
        stack, saved = self._stack, self._stepper.snapshot(slot)
        observed = np.stack([saved[f"{x}/observation"] for x in range(stack.regime.num_envs)])
        inputs = {"observations": observed, "step": np.int32(stack.step)}
        scene = Scene("explore", run_in(stack.learners, slot), inputs)
        culprit = findings.culprit_of(scene, scene.called(stack.regime))
        return culprit and Finding("explore", stack.step + 1, self._updates, culprit, scene)

    def _healthy_row(self, slot: int, healthy: Healthy | None) -> Row | None:
        """Returns the slot's metrics, or without any in memory, those that it last logged."""
        run = self._runs[slot]
        if healthy and slot in healthy.slots:
            update = healthy.update
            metrics = {k: np.asarray(x)[slot].tolist() for k, x in healthy.metrics.items()}
            # Outside the search, gradient norms are computed only for the log, and are 0 otherwise.
            metrics = {k: x for k, x in metrics.items() if x or not k.endswith("_gnorm")}
        else:
            logged = [x for x in run.files.logs.rows() if any(k.endswith("loss") for k in x)]
            if not logged:
                return None
            metrics = dict(logged[-1])
            update = int(self._stack.regime.updates_before(metrics.pop("step") + 1))
        numbers = {k: x for k, x in metrics.items() if isinstance(x, float) and math.isfinite(x)}
        return {"update": update, "metrics": numbers}

    def _with_explanation(self, slot: int, failure: Failure, obstacle: str) -> Failure:
        run = self._runs[slot]
        if slot not in self._found:
            return failure._replace(reason=f"{failure.reason}\n  No cause was found: {obstacle}.")
        finding, healthy = self._found.pop(slot)
        lines = [failure.reason, f"It began with {finding.text}."]
        if healthy:
            shown = {k: x for k, x in healthy["metrics"].items() if "/" not in k}
            lines.append(
                f"Update {healthy['update']:,} was healthy: {findings.metrics_text(shown)}"
            )
        command = None
        if finding.scene:
            try:
                finding.scene.save(run.files.scene_path)
            except UserError as error:
                lines.append(f"It cannot be repeated, since its inputs were not saved. {error}")
            else:
                command = _command(run)
                lines.append(f"To repeat that alone, and find its line: {command}")
        details = finding.as_json() | {"last_healthy": healthy, "command": command}
        return Diverged.of(failure._replace(reason="\n  ".join(lines)), details)


def _refused_from_the_host(failure: Failure) -> Culprit | None:
    """Reads the error with which a host environment is stopped before its value is stored."""
    if not (match := re.search(r"FloatingPointError: the environment gave (.*)", failure.reason)):
        return None
    if match[1].startswith("a reward"):
        return Culprit(None, "rewards", "rewards", "NaN" if "of nan" in match[1] else "infinite")
    return Culprit(None, "observations", "observations", "NaN or infinite")


def _command(run: Run) -> str:
    """Returns what the user must type to repeat the run's scene."""
    folder, parts = os.path.abspath(run.folder), [run.agent.as_dict(), run.plan.description]
    in_script = any(x.startswith("__main__:") for x in references_in(parts))
    if in_script or type(run.agent).__module__ == "__main__":  # no other process can import it
        return f"jaxrl.debug_run({folder!r}, {run.seed})"
    is_on_path = shutil.which("jaxrl") == os.path.join(os.path.dirname(sys.executable), "jaxrl")
    program = ["jaxrl"] if is_on_path else [sys.executable, "-m", "jaxrl"]
    return shlex.join([*program, "debug", folder, "--seed", str(run.seed)])
