"""Makes a branch count its updates on from its parent's, whatever replay ratio each has."""

import bisect
import dataclasses

from jaxrl.config.settings import stored_settings
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.schedules import NEVER, AtEvaluations, UpdatesBy
from jaxrl.storage.branch_record import BranchRecord, ParentRecord
from jaxrl.training.regime import Past, Regime
from jaxrl.types import Spec

_COUNTING = ("first_update_step", "priming_updates", "steps_per_epoch", "updates_per_epoch")


def regime_of(config: ParentRecord, spec: Spec) -> Regime:
    """Returns a regime that counts a stored run's updates, without those of any `init_from`."""
    # Without its sampler, since code that another folder names must never be imported.
    settings = stored_settings(config.settings | {"sampler": None})
    return with_past(Regime.create(spec, settings), config.branch)


def with_past(regime: Regime, branch: BranchRecord | None) -> Regime:
    """Returns the regime of a branch. If nothing has changed, that equals its parent's."""
    if branch is None:
        return regime
    regime = dataclasses.replace(
        regime,
        first_update_step=branch.first_update_step,
        priming_updates=branch.priming_updates,
        forgotten_steps=branch.forgotten_steps,
    )
    before = regime_of(branch.parent, regime.spec)
    if all(getattr(regime, name) == getattr(before, name) for name in _COUNTING):
        return dataclasses.replace(regime, past=before.past)
    surplus = before.updates_by(branch.step) - regime.updates_by(branch.step)
    return dataclasses.replace(regime, past=Past(branch.step, before, surplus))


@dataclasses.dataclass(frozen=True)
class _AtUnevenEvaluations(AtEvaluations):
    """The schedule of `--resets` if it has no period: the replay ratio changes, or pauses."""

    def next_after(self, step: int, updates_by: UpdatesBy) -> int:
        reset = 0
        while reset <= step:
            due = bisect.bisect_right(
                range(NEVER), updates_by(reset) + self.updates, key=updates_by
            )
            reset = due + -due % (self.eval_interval or 1)
        return reset


def plan_under(regime: Regime, plan: Plan) -> Plan:
    """Returns the plan with schedules that allow for the regime's past and its pauses."""
    scheduled = dict(plan.scheduled)
    for name, entry in scheduled.items():
        if (regime.past or regime.pauses) and isinstance(entry.schedule, AtEvaluations):
            uneven = _AtUnevenEvaluations(**dataclasses.asdict(entry.schedule))
            scheduled[name] = entry._replace(schedule=uneven)
    return dataclasses.replace(plan, scheduled=scheduled)
