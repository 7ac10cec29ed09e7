"""Compares a branch with its parent: what has changed, and what cannot."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl.agents import Agent, make_agent
from jaxrl.config.inheritance import BRANCH_KEYS
from jaxrl.config.sequences import require_same_past, task_names
from jaxrl.config.settings import Settings, stored_settings
from jaxrl.errors import UserError
from jaxrl.launch.description import as_json
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.inputs import OF_THE_DATA, OF_THE_ENVIRONMENT
from jaxrl.launch.origin import same_bounds
from jaxrl.plasticity.remodelling import as_recorded
from jaxrl.storage.branch_record import ParentRecord
from jaxrl.storage.tensors import Arrays
from jaxrl.training.branch_start import is_of_optimizer, shapes_by_name
from jaxrl.training.fresh import state_shapes
from jaxrl.training.normalizers import asked_in
from jaxrl.training.spare_heads import with_spare_heads
from jaxrl.types import Spec

Changes = dict[str, tuple[Any, Any]]  # the parent's value and the branch's, by name

_WHY_FIXED = {
    "num_envs": "the buffer's rows and the episodes under way belong to its environments",
    "normalize_observations": "its networks expect observations on that scale",
    "init_from": "its networks come from the parent",
}


def changes_from(parent: ParentRecord, experiment: Experiment) -> Changes:
    """Returns the algorithm, hyperparameters and settings that shape training and have changed."""
    settings, ours = experiment.settings, experiment.config
    names = [*settings.fixed_names(), "dataset", "prefill", "init_from", "validation_fraction"]

    def described(algo: str, values: Mapping[str, Any], flags: Settings) -> dict[str, Any]:
        fixed = {name: getattr(flags, name) for name in names if name not in BRANCH_KEYS}
        # The user's own agent may have a field with the name of a flag.
        own = {f"config.{k}" if k in fixed else k: x for k, x in values.items()}
        return as_json({"algo": algo, **own, **fixed})

    before = described(parent.algo, parent.hyperparameters, stored_settings(parent.settings))
    after = described(ours.algo, ours.hyperparameters, settings)
    return {name: (before[name], x) for name, x in after.items() if before.get(name, x) != x}


def in_words(changes: Changes, names: Iterable[str] | None = None) -> str:
    """Lists the changes, or those of `names`, as in "tau from 0.005 to 0.01"."""
    phrases = []
    for name in changes if names is None else (x for x in names if x in changes):
        before, after = changes[name]
        if name == "tasks":
            before, after = (",".join(task_names({name: x})) or None for x in (before, after))
        if name == "interventions":
            phrases += _changed_entries(before or {}, after or {})
        else:
            phrases.append(f"{name} from {before!r} to {after!r}")
    return "; ".join(phrases)


def _changed_entries(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    phrases = [f"interventions.{name} from on to off" for name in before if name not in after]
    for name, options in after.items():
        if name not in before:
            phrases.append(f"interventions.{name} from off to on")
            continue
        pairs = {
            f"interventions.{name}.{k}": (before[name].get(k, x), x) for k, x in options.items()
        }
        if changed := {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}:
            phrases.append(in_words(changed))
    return phrases


def require_possible(experiment: Experiment, parent: Mapping[str, Any], state: Arrays) -> None:
    """Refuses, by name, any change that the parent's checkpoints cannot serve.

    Args:
        experiment: The branch.
        parent: The parent's config.json.
        state: The named arrays of the parent's networks and optimisers.
    """
    settings, before = experiment.settings, stored_settings(parent["settings"])
    changes = changes_from(ParentRecord.of(parent), experiment)
    if settings.mode != before.mode:
        raise UserError(
            f"The parent's training is {before.mode}, and so is that of its branches. To go on "
            "online from offline networks, use --init_from."
        )
    for name in changes.keys() & _WHY_FIXED.keys():
        raise _refusal(in_words(changes, [name]), f"{_WHY_FIXED[name]}. Leave it out")
    _require_same_spaces(Spec.from_json(parent["spec"]), experiment.spec, changes)
    data = experiment.data and experiment.data.description
    if as_json({"data": data})["data"] != parent.get("data") and not changes.keys() & OF_THE_DATA:
        raise UserError(
            f"{settings.dataset or settings.prefill} no longer gives the transitions that the "
            "parent learned from. Restore it, or give the new data another path."
        )
    if "networks" in settings.branch_parts:
        _require_same_networks(experiment, parent, state, changes)
    _require_same_past(settings, before)


def _refusal(changes: str, reason: str) -> UserError:
    return UserError(f"A branch cannot change {changes}: {reason}.")


def _require_same_spaces(theirs: Spec, ours: Spec, changes: Changes) -> None:
    def form(spec: Spec) -> Any:
        observed = spec.observation_format.blank().shape, spec.observation_parts, spec.frames
        return *observed, spec.action_dim, spec.action_choices, spec.has_action_mask

    if form(theirs) == form(ours) and same_bounds(theirs, ours):
        return
    what = "the actions other bounds"
    if form(theirs) != form(ours):
        what = "the observations or the actions another shape"
    named = in_words(changes, (*OF_THE_ENVIRONMENT, "dataset", "action_mask"))
    raise _refusal(named or "its environment", f"that gives {what}. Keep the parent's")


def _require_same_networks(
    experiment: Experiment, parent: Mapping[str, Any], state: Arrays, changes: Changes
) -> None:
    settings, values = experiment.settings, experiment.config.hyperparameters
    fresh = "Keep the parent's"
    if settings.mode == "online":
        fresh += ", or start fresh networks on its buffer with --branch_parts buffer"
    kinds = [asked_in(x) for x in (parent["hyperparameters"], values)]
    for name in kinds[0] | kinds[1]:
        if kinds[0].get(name) != kinds[1].get(name):
            named = in_words({name: (kinds[0].get(name), kinds[1].get(name))})
            raise _refusal(named, f"its networks would get values of another scale. {fresh}")

    def misfits(agent: Agent) -> list[str]:
        shapes = state_shapes(agent, experiment.spec)
        ours, theirs = map(shapes_by_name, (shapes, with_spare_heads(shapes, state)))
        names = [x for x in ours | theirs if ours.get(x) != theirs.get(x)]
        return [x for x in names if "optimizers" in settings.branch_parts or not is_of_optimizer(x)]

    def misfits_alone(name: str) -> bool:
        """Returns whether the parent's agent would misfit with only this change."""
        restored = {x: changes[x][0] for x in changes if x in values and x != name}
        try:
            agent = make_agent(experiment.algo, values | restored)
            is_plans = name == "interventions"
            return bool(
                misfits(experiment.plan.fitted(agent) if is_plans else as_recorded(agent, parent))
            )
        except UserError:  # some values are valid only together
            return True

    if not (arrays := misfits(experiment.agent)):
        return
    suspects = (name for name in changes if name in (*values, "interventions"))
    blamed = ["algo"] if "algo" in changes else filter(misfits_alone, suspects)
    if all(map(is_of_optimizer, arrays)):
        fresh = "Keep the parent's, or leave optimizers out of --branch_parts"
    named = in_words(changes, blamed) or "the code of its networks"
    raise _refusal(named, f"the parent's {arrays[0]} would not fit. {fresh}")


def _require_same_past(settings: Settings, before: Settings) -> None:
    """Refuses changes that could act only before the branch step."""
    step = settings.branch_step or 0
    if settings.max_steps <= step:
        raise UserError(
            f"max_steps is {settings.max_steps:,}, so a branch at step {step:,} would train "
            "nothing. Raise --max_steps, which counts the parent's steps too."
        )
    if settings.start_training != before.start_training and before.first_update_step <= step:
        raise UserError(
            f"start_training cannot change, since the parent began to update before step {step:,}. "
            "To collect for a while without updates, give --branch_pause."
        )
    for name, options in (settings.interventions or {}).items():
        known = ((before.interventions or {}).get(name) or {}).get("at_steps", ())
        if past := [x for x in options.get("at_steps", ()) if x < step and x not in known]:
            raise UserError(
                f"In the intervention {name!r}: at_steps has {past[0]}, but the branch begins at "
                f"step {step:,}. Give that step or a later one, or branch earlier."
            )
    require_same_past(vars(before), vars(settings), step)
