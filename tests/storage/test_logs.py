import pytest

from jaxrl import UserError
from jaxrl.storage.logs import Logs

FIRST, SECOND = b'{"step": 1, "return": 2.25}\n', b'{"step": 2}\n'


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path, tmp_path / "0.txt")


def test_rows_are_strict_json_and_returns_have_the_classic_format(logs, tmp_path):
    logs.append({"step": 5000, "return": -12.345, "q": float("inf")})
    logs.append({"step": 6000, "train_return": float("nan")})
    assert logs.rows() == [
        {"step": 5000, "return": -12.345, "q": None},
        {"step": 6000, "train_return": None},
    ]
    assert (tmp_path / "0.txt").read_text() == "5000 -12.3\n"


@pytest.mark.parametrize("tail", [b'{"step": 3', b"\0\0\0", b'{"ste\n', b"\n\n"])
def test_an_unfinished_end_is_no_obstacle(logs, tail):
    logs.metrics_path.write_bytes(FIRST + SECOND + tail)
    logs.rewind(5)
    assert logs.metrics_path.read_bytes() == FIRST + SECOND


@pytest.mark.parametrize("line", [b"garbled\n", b"[1]\n", b'{"step": "7"}\n', b'{"st\0p": 1}\n'])
def test_a_damaged_line_in_the_middle_is_named_and_nothing_is_dropped(logs, line):
    logs.metrics_path.write_bytes(FIRST + line + SECOND)
    with pytest.raises(UserError, match="Line 2 of"):
        logs.rewind(5)
    assert logs.metrics_path.read_bytes() == FIRST + line + SECOND


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_log_that_an_editor_saved_keeps_every_row(logs, ending):
    logs.metrics_path.write_bytes(b"\xef\xbb\xbf" + FIRST.strip() + ending + SECOND.strip())
    logs.rewind(5)
    assert logs.metrics_path.read_bytes() == FIRST + SECOND
