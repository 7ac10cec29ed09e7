"""Refuses replay flags that contradict each other, or that would have no effect."""

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError

# The first flag of each pair only refines the second.
_REFINES = (
    ("prefill_share", "prefill"),
    ("age_floor", "age_horizon"),
    ("hindsight_share", "hindsight"),
    ("goal_ends_episode", "hindsight"),
    ("goal_outcome", "hindsight"),
)
# Each of a pair would decide which rows are drawn.
_RIVALS = (("age_horizon", "prioritized"), ("age_horizon", "sampler"), ("prefill_share", "sampler"))


def require_sensible_replay(settings: Settings) -> None:
    def is_given(name: str) -> bool:
        return bool(getattr(settings, name) != getattr(Settings, name))

    for name, needed in _REFINES:
        if is_given(name) and not is_given(needed):
            raise UserError(f"{name} has no effect without --{needed}.")
    for first, second in _RIVALS:
        if is_given(first) and is_given(second):
            raise UserError(
                f"Give either {first} or {second}, but not both: each decides which rows are drawn."
            )
    _require_sensible_share(settings)
    if settings.hindsight:
        _require_sensible_hindsight(settings)


def _require_sensible_share(settings: Settings) -> None:
    share, size = settings.prefill_share, settings.batch_size
    if settings.age_horizon and settings.prefill is not None and share is None:
        raise UserError(
            "age_horizon cannot weigh the rows of --prefill, which have no age. Give those a fixed "
            "share of each batch with --prefill_share."
        )
    if share is not None and 0 < share < 1 and round(share * size) in (0, size):
        raise UserError(
            f"A prefill_share of {share} leaves {'--prefill' if share <= 0.5 else 'the buffer'} no "
            f"row in a batch of {size}. Raise --batch_size, or choose a share nearer to 0.5."
        )


def _require_sensible_hindsight(settings: Settings) -> None:
    if settings.action_repeat > 1:
        raise UserError(
            "hindsight cannot recompute a sum of rewards over --action_repeat, since the goals "
            "achieved on the way are not stored. Leave action_repeat at 1."
        )
    if settings.env_name is None:
        raise UserError("hindsight takes its rewards from the environment. Give --env_name.")
    if settings.goal_outcome is not None and ":" not in settings.goal_outcome:
        raise UserError(f"goal_outcome must be module:function, not {settings.goal_outcome!r}.")
    if settings.goal_outcome is not None and settings.goal_ends_episode is not None:
        raise UserError(
            "Give either goal_outcome or goal_ends_episode, but not both: the function also says "
            "whether the episode ends."
        )
