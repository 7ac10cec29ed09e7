"""NeoRL's real simulators. These tests run only if NEORL_CHECKOUT names a checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxrl.config.commands import RecordSettings
from jaxrl.envs import env_maker, neorl
from jaxrl.policies.recording import record
from tests import support

CHECKOUT = os.environ.get(neorl.VARIABLE)
pytestmark = pytest.mark.skipif(not CHECKOUT, reason=f"{neorl.VARIABLE} names no checkout of NeoRL")

# Plays an episode with NeoRL imported in the usual way, and patched for the whole process.
AS_NEORL_RUNS = """
import json, os, random, sys
import gymnasium, numpy as np, pandas as pd

checkout, name, kwargs, seed, actions, output = json.loads(sys.argv[1])
sys.path.insert(0, checkout)
sys.modules.update({"gym": gymnasium, "gym.utils": gymnasium.utils})
gymnasium.logger.set_level, np.float = print, float
choice, read_csv = random.choice, pd.read_csv
random.choice = lambda zones: choice(kwargs["zones"])
if name == "ib":
    from neorl.neorl_envs.ib import get_env
    env = get_env("ib_continuous_v0")
    env.init_seed = seed
elif name == "citylearn":
    from neorl.neorl_envs.citylearn import get_env
    env = get_env("citylearn_v0")
else:
    from neorl.neorl_envs.finance import create_env
    pd.read_csv = lambda path, **options: os.path.exists(path) and read_csv(path, **options)
    env = create_env(trade=kwargs["period"] == "trade")
random.seed(seed)
rows = [[*env.reset(), 0, False]]
for action in np.load(actions).astype(float):
    observation, reward, done, _ = env.step(action)
    rows.append([*observation, reward, done])
np.save(output, rows)
"""


def task(name, period="trade"):
    """Returns the flags of a simulator. A clone may lack the largest files, so none is needed."""
    kwargs = {"ib": {}, "citylearn": {"zones": [1, 2, 3, 4]}, "finance": {"period": period}}
    return {"env_name": f"neorl/{name}", "env_kwargs": kwargs[name]}


@pytest.mark.parametrize(
    ("name", "period", "sizes"),
    [
        ("ib", None, (180, 3)),
        ("citylearn", None, (74, 14)),
        ("finance", "trade", (181, 30)),
        ("finance", "train", (181, 30)),
    ],
)
def test_an_episode_has_the_bits_of_neorls_own(tmp_path, name, period, sizes):
    if (
        period
        and not Path(CHECKOUT, f"neorl/neorl_envs/finance/{period}.csv").expanduser().exists()
    ):
        pytest.skip(f"the checkout lacks {period}.csv")
    flags = task(name, period)
    env = env_maker(*flags.values())()
    assert (env.spec.observation_dim, env.spec.action_dim) == sizes
    actions = np.float32(np.random.default_rng(0).uniform(-1, 1, (env.longest_episode, sizes[1])))
    np.save(tmp_path / "actions.npy", actions)
    files = [str(tmp_path / x) for x in ("actions.npy", "rows.npy")]
    given = json.dumps([os.path.expanduser(CHECKOUT), name, flags["env_kwargs"], 11, *files])
    subprocess.run([sys.executable, "-B", "-c", AS_NEORL_RUNS, given], check=True)
    theirs = np.load(tmp_path / "rows.npy")

    env.reset(5)  # an earlier episode must leave no trace
    for action in actions[:20]:
        env.step(action)
    first, steps = env.reset(11), [env.step(action) for action in actions]
    observations, rewards, terminations, ends, _ = zip(*steps, strict=True)
    np.testing.assert_array_equal([first, *observations], np.float32(theirs[:, :-2]))
    np.testing.assert_array_equal(np.c_[rewards, ends], theirs[1:, -2:])
    assert np.flatnonzero(ends).tolist() == [len(actions) - 1]
    assert not any(terminations)


@pytest.mark.parametrize("name", ["ib", "citylearn", "finance"])
def test_bc_trains_on_recorded_data_is_evaluated_and_resumes(tmp_path, name):
    flags = task(name) | {"max_episode_steps": 30}
    data = record(str(tmp_path / "data"), RecordSettings(episodes=2, **flags))
    flags |= {"algo": "bc", "seeds": (0,), "eval_episodes": 1, "max_steps": 200}
    support.train_offline(tmp_path / "whole", data, **flags)
    support.train_offline(tmp_path / "parts", data, **flags | {"max_steps": 100})
    support.train_offline(tmp_path / "parts", data, background_eval=True, **flags)
    support.assert_same_outcome(tmp_path / "whole", tmp_path / "parts", seeds=(0,))
    steps, returns = np.loadtxt(tmp_path / "whole" / "0.txt").T
    assert steps[-1] == 200
    assert np.isfinite(returns).all()
