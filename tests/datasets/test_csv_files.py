import numpy as np
import pytest

from jaxrl import UserError, cli
from jaxrl.datasets import csv_files, read_dataset
from tests.datasets.test_validation import content

CLEAN = """obs_0,obs_1,action_0,reward,terminal,timeout
0.5,-1.25,0.1,1.5,0,0
1.5,2,0.2,2.5,0,0
2.5,3e-2,0.3,3.5,0,1
10.5,4,0.4,4.5,0,0
11.5,5,0.5,5.5,1,0
"""
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return read_dataset(tmp_path / "data.csv")

    return read


def with_header(header):
    return "\n".join([header, *ROWS])


def each_line(change):
    return "\n".join(",".join(change(line.split(","))) for line in CLEAN.splitlines())


def test_a_clean_file(read):
    dataset = read(CLEAN)
    expected = [[0.5, -1.25], [1.5, 2], [10.5, 4], [11.5, 5]]
    assert dataset.transitions.observations.tolist() == expected
    np.testing.assert_allclose(dataset.transitions.next_observations[1], [2.5, 0.03])
    assert dataset.transitions.masks.tolist() == [1, 1, 1, 0]
    assert dataset.returns.tolist() == [7.5, 10]


SAVED_OTHERWISE = {
    "byte-order mark": (CLEAN, "utf-8-sig"),
    "unicode text": (CLEAN.replace(",", "\t"), "utf-16"),
    "semicolons and decimal commas": (EUROPEAN,),
    "semicolons and decimal points": (CLEAN.replace(",", ";"),),
    "quoted decimal commas": (each_line(lambda x: [f'"{y.replace(".", ",")}"' for y in x]),),
    "windows": (CLEAN.replace("\n", "\r\n"),),
    "old mac": (CLEAN.replace("\n", "\r"),),
    "upper case": (CLEAN.upper(),),
    "blank rows": (CLEAN.replace("\n", "\n,,,,,\n\n"),),
    "a title": ("sep=;\nRécompense; état, 2024;;\n\n" + EUROPEAN, "cp1252"),
    "spaces": (CLEAN.replace(",", " , "),),
    "trailing empty columns": (CLEAN.replace("\n", ",,\n"),),
    "words for flags": (CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),),
    "typographic minus": (CLEAN.replace("-1", "\N{MINUS SIGN}1"),),
    "columns reversed": (each_line(reversed),),
    "an unnamed index": (each_line(lambda x: ["" if "reward" in x else "7", *x]),),
    "brackets": (with_header("State[0],State[1],Action,Reward,Done,Truncated"),),
    "named values": (with_header("obs.x,obs.speed,act,r,terminated,truncated"),),
    "ten after nine": (with_header("s9,s10,a0,r,terminal,timeout"),),
}


@pytest.mark.parametrize("how", SAVED_OTHERWISE)
def test_a_spreadsheet_gives_the_same(read, how):
    assert content(read(*SAVED_OTHERWISE[how])) == content(read(CLEAN))


def test_rows_are_the_same_however_they_are_chunked(read, monkeypatch):
    whole = content(read(EUROPEAN))
    monkeypatch.setattr(csv_files, "CELLS_AT_ONCE", 6)
    assert content(read(EUROPEAN)) == whole


def test_next_observations_are_matched_by_name_and_other_columns_are_reported(read):
    dataset = read(
        "episode,obs_v_next,obs_x_next,obs_x,obs_v,action,action_log_prob,reward\n"
        "first,4,3,1,2,0,-7,0\n"
        "second,8,7,5,6,0,-7,0\n"
    )
    assert dataset.transitions.next_observations.tolist() == [[3, 4], [7, 8]]
    assert (dataset.action_shape, dataset.lengths.tolist()) == ((1,), [1, 1])
    assert dataset.notes == (
        "These columns are not used: 'action_log_prob'.",
        "The observations are 'obs_x', 'obs_v'.",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.5", ""), "'reward' in line 5 is empty"),
        (CLEAN.replace("4.5", "#DIV/0!"), "'reward' in line 5 is '#DIV/0!'"),
        ("Title\n\n" + CLEAN.replace("4.5", "NaN"), r"'reward' is nan in row 3 \(line 7\)"),
        (CLEAN[:-6], "line 6 has 4 cells, but the header has 6"),
        (CLEAN.replace(".", ","), "is a comma a decimal mark"),
        (EUROPEAN.replace("10,5", "1.010"), "'1.010' in line 5 .*decimals or thousands"),
        (CLEAN.replace("10.5", '"1,010"'), "'1,010' in line 5 .*decimals or thousands"),
        ('obs,action,reward\n"1,010",0,0\n2,0,0', "decimals or thousands"),
        (CLEAN.replace("10.5", '"[1, 2]"'), "a column of its own"),
        (CLEAN.replace("obs_1", "OBS 0"), "two columns in line 1 are called 'obs_0'"),
        (CLEAN.replace("action", "push"), "no actions, .* 'push_0'"),
        (CLEAN.replace("0.5,", "N/A,", 1), "'obs_0' in line 2 is 'N/A'"),
        ("obs_x,obs_y,action,reward\n1,5 kg,0,0\n2,6 kg,0,0\n", "'obs_y' in line 2 is '5 kg'"),
        ("obs_x,obs_y,action,reward\n1,,0,0\n2,,0,0\n", "'obs_y' in line 2 is empty"),
        ("obs,action,reward\nred,0,0\nblue,0,0\n", "'obs' in line 2 is 'red'"),
        (CLEAN + CLEAN, "'obs_0' in line 7 is 'obs_0'"),
        ("state,action,reward,state2\n0,0,0,1", "what 'state2' is beside 'state'"),
        (HEADER, "no rows"),
        ("\n".join(ROWS), "not CSV with a header"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_observed_words_are_left_out_with_a_note(read):
    dataset = read(
        "obs_task,obs_x,next_obs_task,next_obs_x,action,reward\nopen,1,shut,2,0,7\n,2,,3,0,8\n"
    )
    assert dataset.transitions.observations.tolist() == [[1], [2]]
    assert dataset.transitions.next_observations.tolist() == [[2], [3]]
    assert dataset.notes == (
        "These are not numbers, and are left out of the observations: 'obs_task', 'next_obs_task'.",
    )


@pytest.mark.parametrize("title", ["", "State, action\n"])
def test_rewards_may_be_missing(read, title):
    dataset = read(title + CLEAN.replace("reward", "gain"))
    assert (dataset.has_rewards, dataset.lengths.tolist()) == (False, [2, 2])
    assert dataset.notes[0] == "These columns are not used: 'gain'."
    assert read(title + CLEAN).returns.tolist() == [7.5, 10]


@pytest.mark.parametrize("cell", ["10%", "", "1.000", "7"])
def test_a_discount_that_means_something_else_is_only_unused(read, cell):
    dataset = read(each_line(lambda x: ["discount" if "reward" in x else cell, *x]))
    assert content(dataset) == content(read(CLEAN))
    assert dataset.notes == ("These columns are not used: 'discount'.",)


def test_a_stray_quotation_mark_swallows_no_rows(read):
    with pytest.raises(UserError, match="quotation mark in line 3"):
        read('obs,action,reward,comment\n1,0,1,a\n2,0,1,"5 inch\n3,0,1,b\n4,0,1,c\n')


@pytest.mark.parametrize("steps", [(0, 0, 1, 1), (3, 2, 1, 0)], ids=["interleaved", "reversed"])
def test_rows_out_of_order_make_no_transitions(read, steps):
    flag, cell = (",timeout", ",0") if steps[0] > 0 else ("", "")
    rows = (f"{step},{step},0,1{cell}" for step in steps)
    with pytest.raises(UserError, match="'step' does not rise"):
        read("\n".join([f"step,obs,action,reward{flag}", *rows]))


def test_missing_rows_are_noted(read):
    rows = (f"0,{step},{step},0,1" for step in (0, 1, 50, 51))
    (note,) = read("\n".join(["episode,step,obs,action,reward", *rows, ""])).notes
    assert "first in row 2 (line 4)" in note


def test_columns_may_have_the_users_own_names(read, tmp_path, capsys):
    expected, path = content(read(CLEAN)), tmp_path / "data.csv"
    with pytest.raises(UserError, match="--columns"):
        read(with_header("level,a,pump,gain,terminal,timeout"))
    columns = {"obs": ["level", "a"], "actions": "pump", "rewards": "gain"}
    assert content(read_dataset(path, columns=columns)) == expected
    with pytest.raises(UserError, match="Did you mean 'level'"):
        read_dataset(path, columns=columns | {"obs": ["levle", "a"]})
    assert cli.main(["inspect", str(path), f"--columns={columns}", "--env_name=Pendulum-v1"]) == 2
    assert "(3,) and (1,) are needed" in capsys.readouterr().err
    np.savez(tmp_path / "own.npz", x=np.eye(3), u=np.ones(3), r=np.ones(3))
    own = read_dataset(tmp_path / "own.npz", columns={"obs": "x", "actions": "u"})
    assert own.transitions.next_observations.tolist() == np.eye(3)[1:].tolist()


def test_listed_observations_need_their_next_ones_listed_too(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("obs_a,obs_b,action,reward,next_obs_a,next_obs_b\n0,10,0,1,1,11\n")
    columns = {"obs": ["obs_b", "obs_a"], "next_obs": ["next_obs_b", "next_obs_a"]}
    for name, titles in columns.items():
        with pytest.raises(UserError, match="observations too, in that order"):
            read_dataset(path, columns={name: titles})
    rows = read_dataset(path, columns=columns).transitions
    assert (rows.observations.tolist(), rows.next_observations.tolist()) == ([[10, 0]], [[11, 1]])
