"""Whatever is typed for a flag, it gets the value that was meant, or is refused in one line."""

import contextlib
import dataclasses
import functools
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import UserError, cli
from jaxrl.cli.train import config_of, make_parser
from jaxrl.config import load_config
from jaxrl.config.settings import fields_for
from jaxrl.envs import env_maker
from jaxrl.fields import MOST_NESTING
from tests.support import assert_same_outcome, train

PARSER = make_parser("online")
seeded = settings(derandomize=True, max_examples=150, deadline=None)


def parsed(*words):
    return config_of(PARSER.parse(words) | {"config": {"algo": "sac"}}, "online").settings


@pytest.mark.parametrize(
    ("flags", "steps", "updates"),
    [
        ({"updates_per_step": 0.25}, 4, 1),
        ({"updates_per_step": "0.25"}, 4, 1),
        ({"updates_per_step": "1/3"}, 3, 1),
        ({"updates_per_step": 1 / 3}, 3, 1),
        ({"updates_per_step": "1e-3"}, 1000, 1),
        ({"updates_per_step": 2.5}, 2, 5),
        ({"updates_per_step": "4/2"}, 1, 2),
        ({"updates_per_step": 2.0}, 1, 2),
        ({"updates_per_step": 0.5, "steps_per_epoch": "50"}, 50, 25),
    ],
)
def test_a_fractional_ratio_becomes_epochs(flags, steps, updates):
    found = load_config("sac_default", flags).settings
    assert (found.steps_per_epoch, found.epoch_updates) == (steps, updates)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"updates_per_step": 0.333}, "333 updates after every 1,000 steps"),
        ({"updates_per_step": 0.25, "steps_per_epoch": 6}, "a multiple of 4"),
        ({"updates_per_step": 0.25, "updates_per_epoch": 6}, "but not both"),
        ({"updates_per_step": 0.25, "dataset": "x.npz"}, "is for online"),
        *(({"updates_per_step": x}, "cannot be") for x in (0, -0.5, "1/0", "nan", 1e-9, True)),
    ],
)
def test_a_ratio_that_fits_no_epoch_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        load_config("sac_default", flags)


def test_a_quarter_trains_as_one_update_in_four_steps(tmp_path):
    train(tmp_path / "ratio", updates_per_step=0.25, max_steps=100)
    train(tmp_path / "epochs", steps_per_epoch=4, updates_per_epoch=1, max_steps=100)
    assert_same_outcome(tmp_path / "ratio", tmp_path / "epochs")


def nested(levels):
    return functools.reduce(lambda inner, _: {"a": inner}, range(levels), 1)


def holding_itself():
    value = {"a": []}
    value["a"] += [value, value]
    return value


@pytest.mark.parametrize("make", [lambda: nested(5000), holding_itself], ids=["deep", "itself"])
@pytest.mark.parametrize(
    "use",
    [
        lambda x: jaxrl.train(env_kwargs=x),
        lambda x: jaxrl.train({"algo": "sac", "critic_network": x}),
        lambda x: jaxrl.train(interventions=x),
        lambda x: jaxrl.run_study({"algo": "sac"}, env_kwargs=x),
        lambda x: jaxrl.run_study({"algo": "sac"}, env_kwargs=jaxrl.grid(x, {})),
        lambda x: jaxrl.variants(one={"env_kwargs": x}),
        lambda x: jaxrl.agents.make_agent("sac", {"optimizer": x}),
        lambda x: env_maker("Pendulum-v1", x),
    ],
)
def test_a_value_without_a_bottom_is_refused(make, use):
    with pytest.raises(UserError, match=f"itself, or is nested more than {MOST_NESTING} levels"):
        use(make())


@pytest.mark.parametrize(
    "word",
    [
        "--env_kwargs=" + "{'a':" * 5000 + "1" + "}" * 5000,
        "--config.env_kwargs" + ".a" * 5000 + "=1",
        "--config={config}",
    ],
    ids=["text", "dots", "file"],
)
def test_the_command_refuses_deep_nesting_in_one_line(tmp_path, capsys, word):
    config = tmp_path / "deep.py"
    config.write_text(
        "def get_config():\n    inner = {}\n    inner['a'] = inner\n"
        "    return {'algo': 'sac', 'env_kwargs': inner}\n"
    )
    assert cli.main(["train", word.replace("{config}", str(config))]) == cli.USAGE_ERROR
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: env_kwargs contains itself")
    assert len(line) < 200


def test_the_stated_depth_is_accepted():
    value = nested(MOST_NESTING)
    assert parsed(f"--env_kwargs={value}").env_kwargs == value
    with pytest.raises(UserError, match="nested"):
        load_config("sac_default", {"env_kwargs": {"a": value}})


plain = st.none() | st.booleans() | st.integers(-99, 99) | st.floats(-1e9, 1e9) | st.text("a ,:'é")
kwargs = st.dictionaries(st.text("ab", min_size=1), plain | st.lists(plain), min_size=1)


@seeded
@given(kwargs, st.sampled_from([repr, json.dumps]), st.data())
def test_keyword_arguments_are_read_whole_or_refused_when_cut(value, write, data):
    text = write(value)
    assert parsed("--env_kwargs", text).env_kwargs == value
    with pytest.raises(UserError):
        parsed("--env_kwargs", text[: data.draw(st.integers(0, len(text) - 1))])


@seeded
@given(
    st.lists(st.integers(0, 2**31), min_size=1, unique=True), st.sampled_from([str, tuple, list])
)
def test_seeds_are_read_in_each_spelling(seeds, form):
    text = ",".join(map(str, seeds)) if form is str else str(form(seeds))
    assert parsed("--seeds", text).seeds == tuple(seeds)


@seeded
@given(st.sampled_from(fields_for("online")), st.text("019.,-e/'{}[]():aTrue_ ", max_size=8))
@example(fields_for("online")[1], "{[]: 1}")
def test_any_text_gives_settings_that_can_be_recorded_or_is_refused(field, text):
    with contextlib.suppress(UserError):
        recorded = json.dumps(dataclasses.asdict(parsed(f"--{field.name}={text}")), allow_nan=False)
        assert field.name in json.loads(recorded)


def test_a_dotted_flag_replaces_a_sweep_within_a_dict():
    swept = {"algo": "sac", "env_kwargs": {"g": jaxrl.grid(4, 10), "m": 1}}
    assert load_config(swept, {"env_kwargs.g": 4}).settings.env_kwargs == {"g": 4, "m": 1}
    with pytest.raises(UserError, match=r"env_kwargs\.g is a sweep"):
        load_config(swept, {"env_kwargs.m": 2})
