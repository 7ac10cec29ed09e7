from hypothesis import given
from hypothesis import strategies as st

from jaxrl.plasticity.schedules import NEVER, AtEvaluations, Schedule
from jaxrl.training.regime import Regime


def due_steps(schedule, ratio, first_update, priming=0):
    updates_by = Regime(None, 1, ratio, first_update, "float32", 7, priming).updates_by
    return [x for x in range(1, 200) if schedule.next_after(x - 1, updates_by) == x]


@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 30), st.integers(0, 12))
def test_the_resets_flag_waits_for_an_evaluation(interval, ratio, first_update, eval_interval):
    updates, expected = 0, []
    for step in range(1, 200):
        updates += ratio * (step >= first_update)
        if updates > interval and step % (eval_interval or 1) == 0:
            updates, expected = 0, [*expected, step]
    assert due_steps(AtEvaluations(interval, eval_interval), ratio, first_update) == expected


@given(
    st.builds(Schedule, st.integers(0, 50), st.integers(0, 90), st.tuples(st.integers(1, 150))),
    st.integers(1, 5),
    st.integers(1, 30),
    st.sampled_from([0, 100]),
)
def test_a_schedule_matches_counting(schedule, ratio, first_update, priming):
    updates, expected = 0, []
    for step in range(first_update, 200):
        is_due = step in schedule.at_steps or (
            schedule.every_steps and not step % schedule.every_steps
        )
        for _ in range(ratio + priming * (step == first_update)):
            updates += 1
            is_due = is_due or (schedule.every_updates and not updates % schedule.every_updates)
        expected += [step] if is_due else []
    assert due_steps(schedule, ratio, first_update, priming) == expected


def test_an_empty_schedule_is_never_due():
    assert Schedule().next_after(0, lambda step: step) == NEVER
