from hypothesis import given
from hypothesis import strategies as st

from jaxrl.plasticity.resets import ResetSchedule


@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 30), st.integers(0, 12))
def test_schedule_matches_counting_the_updates(interval, ratio, first_update, eval_interval):
    schedule = ResetSchedule.after_updates(interval, ratio, first_update, eval_interval)
    updates = 0
    for step in range(1, 300):
        updates += ratio * (step >= first_update)
        due = updates > interval and step % (eval_interval or 1) == 0
        assert schedule.is_due(step) == due
        updates *= not due
