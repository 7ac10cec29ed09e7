"""A file that is cut short anywhere is found out, or gives the first of its right rows."""

import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import UserError
from jaxrl.analysis.readers.returns_file import read_returns
from jaxrl.storage.checkpoints import Checkpoints, Replay
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.study_record import StudyRecord
from jaxrl.storage.tensors import DamagedFile
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
with_files = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
curves = st.lists(st.floats(-2000, 2000), min_size=1, max_size=3)
shares = st.floats(0, 1, exclude_max=True)
CLASSIC = "{} {:.1f}\n"
NO_REPLAY = Replay(lambda start, stop: {}, capacity=0, rows_per_segment=1)


def read(path, content):
    """The (step, return) pairs of a `<seed>.txt` with this content, and the notes about it."""
    path.write_bytes(content.encode())
    notes = []
    return [tuple(row.values()) for row in read_returns(path, notes.append)], notes


@pytest.mark.parametrize(
    "line", [CLASSIC, "{},{:.3f}\r\n", "{:.6e} {:.6e}\n", "{}\t{:.0f}\n", '"{}","{:.1f}",\n']
)
@with_files
@given(curves)
def test_returns_cut_anywhere_are_a_prefix_or_get_a_note(tmp_path, line, values):
    text = "".join(line.format(5000 * n, x) for n, x in enumerate(values, start=1))
    whole, notes = read(tmp_path / "0.txt", text)
    assert (len(whole), notes) == (len(values), [])
    for length in range(len(text)):
        rows, notes = read(tmp_path / "0.txt", text[:length])
        if "\n" not in text[:length] and line != CLASSIC:
            continue  # a lone 812.5 of another format cannot show that it was 812.53
        assert rows[:-1] == whole[: len(rows)][:-1]
        assert rows == whole[: len(rows)] or notes, text[:length]
        if "\n" in text[:length] and line == CLASSIC:
            assert rows == whole[: len(rows)]


@pytest.mark.parametrize("end", ["300 8", "300 81", "300 812", "300 812.", "300 -", "300 ", "30"])
def test_a_return_that_is_cut_is_left_out_with_a_note(tmp_path, end):
    rows, (note,) = read(tmp_path / "0.txt", f"100 1.5\n200 640.0\n{end}")
    assert rows == [(100, 1.5), (200, 640)]
    assert f"cut short, so its last line, {end.strip()!r}, is left out" in note


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("100 1.5\n200 812.5", 812.5),
        ("200 812.5", 812.5),
        ("100 3\n200 812.25", 812.25),
        ("100 1.5\n200 812 # by eye", 812),
        ("100 1.5\n200 812\n", 812),
        ("100 1.25\n150 1.25\n200 nan", None),
        ("100 nan\n200 812.5", 812.5),
    ],
)
def test_a_whole_last_line_needs_no_newline(tmp_path, text, last):
    rows, notes = read(tmp_path / "0.txt", text)
    assert (rows[-1], notes) == ((200, last), [])


@pytest.mark.parametrize("text", ["100 10\n200 812", "50 1\n100 1.5\n200 812", "200 812"])
def test_a_typed_last_line_that_may_be_cut_is_kept_with_a_note(tmp_path, text):
    rows, (note,) = read(tmp_path / "0.txt", text)
    assert rows[-1] == (200, 812)
    assert "is counted, but may be cut short" in note


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("header", ["", "step return\r\n"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding, header):
    (tmp_path / "0.txt").write_text(f"{header}100 1.5\r\n200 2.5\r\n", encoding)
    with pytest.raises(UserError, match=r"0\.txt is not UTF-8 text.*UTF-16.*save it as UTF-8"):
        read_returns(tmp_path / "0.txt")
    run = logged_run(tmp_path, [1.5, 2.5])
    run.logs.metrics_path.write_text(run.logs.metrics_path.read_text(), encoding)
    with pytest.raises(UserError, match=r"metrics\.jsonl is not UTF-8 text.*UTF-16"):
        run.history()


def test_a_header_in_another_encoding_does_no_harm(tmp_path):
    (tmp_path / "0.txt").write_text("pas récompense\n100 1.5\n", "latin-1")
    assert read_returns(tmp_path / "0.txt") == [{"step": 100, "return": 1.5}]


@pytest.mark.parametrize(
    "text", ['"step","return"\n"100","1.5"\n"200","-2"', "title,\n,\n100,1.5,\n,\n200,-2.0,"]
)
def test_a_spreadsheets_quotes_and_spare_separators_do_no_harm(tmp_path, text):
    assert read(tmp_path / "0.txt", text) == ([(100, 1.5), (200, -2)], [])


def test_a_decimal_comma_that_ends_the_file_is_a_cut(tmp_path):
    rows, (note,) = read(tmp_path / "0.txt", "100;1,5\n200;2,5\n300;812,")
    assert rows == [(100, 1.5), (200, 2.5)]
    assert "is left out" in note


@pytest.mark.parametrize("line", ['{"step": 300, "return": 1.0,}', '{"step": 300},'])
def test_a_last_row_that_is_complete_but_wrong_is_not_taken_for_half_written(tmp_path, line):
    path = RunFiles(tmp_path, 0).logs.metrics_path
    path.parent.mkdir()
    path.write_text(f'{{"step": 200}}\n{line}\n')
    with pytest.raises(UserError, match=r"Line 2 of .* is damaged"):
        RunFiles(tmp_path, 0).history()


def logged_run(folder, returns):
    """A finished run that has logged a loss at steps 50, 150, ... and a return at 100, 200, ..."""
    run = RunFiles(folder, 0)
    shutil.rmtree(run.dir, ignore_errors=True)
    run.rewind(0)
    for n, value in enumerate(returns, start=1):
        log(run, {"step": 100 * n - 50, "loss": 0.5})
        log(run, {"step": 100 * n, "return": value})
    save(run, 100 * len(returns))
    return run


def log(run, row):
    run.logs.append_time(row["step"])
    run.logs.append(row)


def save(run, step, unwritten=()):
    last_row_step = run.logs.last_row_step
    run.checkpoints.save(step, {}, NO_REPLAY, None, unwritten, last_row_step=last_row_step)


def cut(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])


@with_files
@given(curves)
def test_metrics_cut_anywhere_are_found_out_and_cost_no_return(tmp_path, values):
    run = logged_run(tmp_path, values)
    content, whole = run.logs.metrics_path.read_bytes(), run.logs.rows()
    assert run.history() == (whole, [], [])
    for length in range(len(content) - 1):  # the last byte is only a newline
        run.logs.metrics_path.write_bytes(content[:length])
        rows, lost, (note,) = run.history()
        kept = content[:length].count(b"}")
        assert rows[:kept] == whole[:kept]
        assert lost == [row["step"] for row in whole[kept:]]
        returns = [row["return"] for row in rows if "return" in row]
        assert returns == pytest.approx(values, abs=0.0501)
        assert run.log_damage() == note


@with_files
@given(curves, shares, shares, shares)
def test_logs_that_are_all_cut_are_found_out_for_good(tmp_path, values, first, second, third):
    run = logged_run(tmp_path, values)
    whole, end = run.logs.rows(), 100 * len(values)
    paths = (run.logs.metrics_path, run.returns_path, run.dir / "timing.jsonl")
    for path, share in zip(paths, (0.95 * first, second, third), strict=True):
        cut(path, share)
    rows, lost, notes = run.history()
    right = {row["step"]: row for row in whole}
    assert all(row == pytest.approx(right[row["step"]], abs=0.0501) for row in rows)
    assert lost[-1] == end
    assert run.log_damage() == " ".join(notes)

    assert run.rewind(end) == notes
    log(run, {"step": end + 100, "return": 1.0})
    save(run, end + 100)
    assert run.history() == ([*rows, {"step": end + 100, "return": 1.0}], lost, notes)


def test_lost_clock_readings_are_named_also_after_more_training(tmp_path):
    run = logged_run(tmp_path, [1.0, 2.0])
    timing = run.dir / "timing.jsonl"
    timing.write_text("".join(timing.read_text().splitlines(keepends=True)[:2]))
    (note,) = run.rewind(200)
    assert "timing.jsonl has lost clock readings from step 150 on" in note
    log(run, {"step": 250})
    assert run.history()[1:] == ([], [note])
    assert list(run.logs.seconds()) == [50, 100, 250]


def test_a_run_that_is_training_or_was_killed_gets_no_note(tmp_path):
    run = logged_run(tmp_path, [1.0])

    def assert_no_note():
        assert run.history()[1:] == ([], [])

    log(run, {"step": 150})
    run.logs.append_time(200)  # its row waits for an evaluation
    assert_no_note()
    with run.logs.metrics_path.open("a") as file:
        file.write('{"step": 200, "ret')
    assert_no_note()
    assert run.rewind(100) == []
    assert_no_note()

    run.logs.append_time(200)
    save(run, 200, unwritten=[{"step": 200}])  # a signal cuts the evaluation short
    assert_no_note()
    assert run.rewind(199) == []
    run.logs.append({"step": 200, "return": 2.0})
    assert_no_note()
    assert list(run.logs.seconds()) == [50, 100, 200]

    run.logs.append_time(300)
    shutil.rmtree(run.dir / "checkpoints")  # as when results are passed on without them
    assert_no_note()
    (run.dir / "timing.jsonl").unlink()
    assert_no_note()


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.rglob("seed_0")), ids=lambda path: path.parent.name
)
def test_the_first_formats_folders_get_no_note(path):
    run = RunFiles(path.parent, 0)
    assert (run.history(), run.log_damage()) == ((run.logs.rows(), [], []), "")


@pytest.mark.parametrize(
    ("source", "reader"),
    [
        ("online/config.json", lambda folder: ResultFolder(folder).read_config()),
        ("study/study.json", StudyRecord.read),
    ],
)
@with_files
@given(shares)
def test_a_record_cut_anywhere_is_refused(tmp_path, source, reader, share):
    path = tmp_path / source.partition("/")[2]
    path.write_text(json.dumps(json.loads((FIXTURES / source).read_bytes()), indent=2))
    assert reader(tmp_path)
    cut(path, share)
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        reader(tmp_path)


@pytest.mark.parametrize("kind", ["checkpoints", "replay"])
@with_files
@given(shares)
def test_a_checkpoint_or_replay_file_cut_anywhere_is_refused(tmp_path, kind, share):
    shutil.copytree(FIXTURES / "online/seed_0", tmp_path, dirs_exist_ok=True)
    (path,) = (tmp_path / kind).iterdir()
    cut(path, share)
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        Checkpoints(tmp_path).newest_intact()
    peeked = Checkpoints(tmp_path).peek()
    assert peeked is None or peeked.step == 60


@with_files
@given(shares)
def test_an_exported_policy_cut_anywhere_is_refused(tmp_path, share):
    path = shutil.copyfile(FIXTURES / "policy.safetensors", tmp_path / "policy.safetensors")
    cut(path, share)
    with pytest.raises(DamagedFile, match="cut short"):
        jaxrl.load_policy(path)
