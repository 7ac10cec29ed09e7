"""The line that a study's status gives for a job that failed."""

import pytest

from jaxrl.launch.workers import traceback_of


@pytest.mark.parametrize(
    ("message", "note", "repeats"),
    [("no fit", None, 1), ("no fit\nsee the manual", None, 2), ("no fit", "frames removed", 2)],
)
def test_the_last_line_of_a_workers_traceback_names_the_error(message, note, repeats):
    error = TypeError(message)
    if note:
        error.add_note(note)
    lines = traceback_of(error).splitlines()
    assert lines[-1] == "TypeError: no fit"
    assert lines.count(lines[-1]) == repeats
