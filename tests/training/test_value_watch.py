"""The note for an offline run whose critic has failed, and the configs that it recommends."""

import numpy as np
import pytest

from jaxrl import Batch
from jaxrl.agents import TD3BC, make_agent
from jaxrl.callbacks.events import Logged
from jaxrl.config import load_config
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.value_watch import ValueWatch, Yardstick
from tests.support import OFFLINE, random_columns, save_npz, train_offline

LAST = 20_000


class Sinking(TD3BC):
    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | {"q": -1e6}


@pytest.fixture
def costs(tmp_path):
    """Returns of 0, -20 and -40. The values that they explain are -400 to 0."""
    columns = random_columns(episodes=3)
    return save_npz(tmp_path / "costs.npz", columns | {"rewards": -columns["rewards"]})


def notes(dataset, rows, config=OFFLINE, **changes):
    settings = {"max_steps": LAST, "eval_interval": 5000, "env_name": OFFLINE["env_name"]} | changes
    watch = ValueWatch(Experiment.create(load_config(config, {"dataset": dataset, **settings})))
    return [note for row in rows for note in watch.notes(Logged(0, row, ""))]


def steady(**metrics):
    return [{"step": step, **metrics} for step in range(1000, LAST + 1, 1000)]


@pytest.mark.parametrize(("last_mask", "low"), [(0, -20), (1, -60)])
def test_the_yardstick_follows_the_shaped_rewards(last_mask, low):
    rewards, masks, dones = np.float32([[3, 1, 0.5, -1.5], [1, 1, 1, last_mask], [0, 1, 0, 1]])
    agent = make_agent("td3_bc", {"reward_scale": 2, "reward_bias": -1})  # to 5, 1, 0 and -4
    yardstick = Yardstick.create(Batch(None, None, rewards, masks, dones, None), agent, 0.9)
    assert yardstick == pytest.approx((low, 50, -1, -1))


@pytest.mark.parametrize("q", [-601, 201])
def test_values_that_stay_out_of_range_get_one_note_early(costs, q):
    (note,) = notes(costs, steady(q=q))
    assert note.step == 3000
    assert f"the mean Q is {q}, but the data explain -400 to 0" in note.text


def test_the_range_follows_the_reward_divisor(costs):
    (note,) = notes(costs, steady(q=-100, reward_divisor=10), reward_normalizer="return_std")
    assert "the mean Q is -100, but the data explain -40 to 0" in note.text


def test_a_passing_excursion_counts_only_at_the_end(costs):
    rows = steady(q=-30)
    rows[4]["q"] = rows[5]["q"] = rows[9]["q"] = 1000
    assert not notes(costs, rows)
    rows[-1]["q"] = 1000
    assert [note.step for note in notes(costs, rows)] == [LAST]


@pytest.mark.parametrize(
    ("metrics", "changes"),
    [
        ({"q": -599}, {}),
        ({"q": 199}, {}),
        ({"q": None}, {}),  # as a value that is not finite is logged
        ({"q": 1000, "return": -25, "overestimation": 1000}, {}),  # the policy is good even so
        ({"q": -30, "return": -500, "overestimation": 39}, {}),  # the critic knows that it is poor
        ({"q1": 699}, {"algo": "cql"}),  # the penalty raises the data's values
        ({"q": 1000}, {"reward_bias": 10}),
        ({"q": 1e6}, {"discount": 1}),
        ({"q": -100, "reward_divisor": 10}, {}),  # an agent's own metric of that name
        ({"q": -3000, "reward_divisor": 0.1}, {"reward_normalizer": "return_std"}),
        (
            {"q": -3, "return": -500, "overestimation": 399, "reward_divisor": 40},
            {"reward_normalizer": "return_std", "reward_scale": 10},
        ),
        ({"q": 1e6}, {"algo": "fisher_brc"}),  # still fitting the behaviour policy
    ],
)
def test_explicable_values_get_no_note(costs, metrics, changes):
    assert not notes(costs, steady(**metrics), **changes)


def test_a_poor_policy_that_the_critic_overrates_gets_a_note_once_it_has_had_time(costs):
    rows = steady(q=-30, overestimation=41, **{"return": -50})
    (note,) = notes(costs, rows)
    assert note.step > LAST - 5000
    assert (
        "41 too high, and the return of -50 is below the worst training episode's, -40" in note.text
    )
    assert not notes(costs, rows[:5], max_steps=5000)


@pytest.mark.parametrize("algo", ["cql", "crr", "fisher_brc"])
def test_the_remedy_is_a_packaged_config_unless_that_is_in_use(costs, algo):
    rows, changes = steady(q=-1e4), {"pretrain_steps": 10} if algo == "fisher_brc" else {}
    assert f"--config {algo}_narrow" in notes(costs, rows, f"{algo}_default", **changes)[0].text
    assert "--config" not in notes(costs, rows, f"{algo}_narrow", **changes)[0].text


def test_training_prints_the_note_once_for_each_run_that_fails(tmp_path, dataset, capsys):
    train_offline(tmp_path / "healthy", dataset)
    assert "astray" not in capsys.readouterr().err
    train_offline(tmp_path / "sinking", dataset, algo=f"{__name__}:Sinking", eval_interval=0)
    printed = capsys.readouterr().err
    assert [printed.count(f"Seed {x}: its critic has gone astray") for x in (0, 1)] == [1, 1]
