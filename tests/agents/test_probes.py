"""Every online agent, through the whole training loop, on problems whose values are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.agents import AGENTS, SAC
from jaxrl.networks import Categorical
from tests.support import train

pytestmark = pytest.mark.usefixtures("optimised")
DISCOUNT = 0.5
SEEDS = (0, 1)
OBSERVATIONS = np.float32([[-1], [1]])
ONLINE = [
    algo
    for algo, cls in AGENTS.items()
    if not (cls.needs_dataset or cls.needs_family or cls.needs_pixels or cls.discrete)
]
ONLINE.remove("oac")  # its update is SAC's
# Until its warm-up ends, a batch's share of each of the two observations is noise in every value.
RENORMALIZED = {"kind": "mlp", "norm": "batch", "renorm_warmup": 200}
# Rewards keep their units, so that values can be compared. The atoms must then cover them all.
RAW = {"reward_normalizer": None, "max_value": 10.0}
ONE_BLOCK = RAW | {"hidden_dims": (32,)}
OWN = {
    "crossq": {
        "actor_network": RENORMALIZED,
        "critic_network": RENORMALIZED,
        "tau": 0.005,
        "policy_delay": 1,
        "critic_lr": 2e-3,
        "hidden_dims": (16, 16),
        "batch_size": 256,  # for steadier statistics
        "keep_interval": 100,
    },
    # With its own, slower networks, BRO learns in tests/testing/test_checks.py.
    "bro": {"actor_network": "mlp", "critic_network": "mlp", "num_quantiles": 5},
    "xqc": {"critic_network": "xqc", **RAW},
    "simba_v2": {"critic_network": "simba_v2", **ONE_BLOCK},
    "flash_sac": {"critic_network": "flash", **ONE_BLOCK},
}


@pytest.fixture(
    scope="module",
    params=[x if x == "sac" else pytest.param(x, marks=pytest.mark.slow) for x in ONLINE],
)
def algo(request):
    """A fixture, so that an agent's tests follow one another and compile once."""
    return request.param


class Probe(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(0, 4, (1,))

    def __init__(self, kind):
        self.kind = kind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = -1.0 if self.kind == "delayed" else self.np_random.choice([-1.0, 1.0])
        return [self.state], {}

    def step(self, action):
        state = self.state
        if self.kind == "observed":
            return [state], state, True, False, {}
        if self.kind == "delayed":
            self.state = 1.0
            return [1.0], float(state == 1), state == 1, False, {}
        if self.kind == "cut_off":
            return [state], 1.0, False, True, {}
        return [state], -((action[0] - (2 + state)) ** 2), True, False, {}


def learned_policies(folder, algo, kind, **changes):
    # With no entropy bonus, SAC's values are the plain ones.
    no_entropy = {"init_temperature": 1e-6, "temp_lr": 0} if issubclass(AGENTS[algo], SAC) else {}
    settings = {
        "algo": algo,
        "env_name": f"{__name__}:Probe",
        "env_kwargs": {"kind": kind},
        "hidden_dims": (32, 32),
        "batch_size": 64,
        "max_steps": 2000,
        "start_training": 500,
        "replay_buffer_size": 2000,
        "discount": DISCOUNT,
        "tau": 0.05,
        "actor_lr": 1e-3,
        "critic_lr": 3e-3,
        "eval_interval": 0,
        "checkpoint_freq": 0,
    }
    settings |= no_entropy | OWN.get(algo, {}) | changes
    results = train(folder, **settings)
    # With only two observations, some features have no variance for batch normalisation, so
    # CrossQ's values and XQC's actions jump now and then. The median of five checkpoints counts.
    steps = range(1600, 2001, 100) if "keep_interval" in settings else [None]
    return results, [[jaxrl.load_policy(folder, seed, x) for x in steps] for seed in SEEDS]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("observed", [-1, 1]),  # nothing follows a termination
        ("delayed", [DISCOUNT, 1]),  # the reward comes a step later
        ("cut_off", [1 / (1 - DISCOUNT)] * 2),  # a time limit is no termination
    ],
)
def test_critics_learn_the_values(folder, algo, kind, values):
    def member_values(policy):
        actions = policy.agent.act(policy.state, OBSERVATIONS)
        q = policy.state["critic"](OBSERVATIONS, actions)
        q = q.mean() if isinstance(q, Categorical) else q
        return q.reshape(len(q), 2, -1).mean(-1)

    for policies in learned_policies(folder, algo, kind)[1]:
        for member in np.median(list(map(member_values, policies)), 0):
            np.testing.assert_allclose(member, values, atol=0.05)


def test_actors_learn_the_best_action_for_each_observation(folder, algo):
    # A faster actor follows a jump in CrossQ's values to the bound, for hundreds of steps.
    changes = {"crossq": {"actor_lr": 3e-4}, "xqc": {"keep_interval": 100}}.get(algo, {})
    if algo in ("simba_v2", "flash_sac"):
        # With no entropy at all, their actors follow the untrained critic until the tanh is flat.
        # Unit-norm output layers also take longer to make a distribution sharp.
        changes = {"init_temperature": 0.01, "max_steps": 4000}
    for policies in learned_policies(folder, algo, "aim", **changes)[1]:
        actions = np.median([policy(OBSERVATIONS) for policy in policies], 0)
        np.testing.assert_allclose(actions, [[1], [3]], atol=0.2)


def test_sac_finds_the_temperature_that_gives_the_target_entropy(folder):
    # For Q = -4 (a - a*)², the best policy is N(a*, α / 8). Its entropy is -1/2 when α is this:
    expected = 8 * np.exp(-1) / (2 * np.pi * np.e)
    results, _ = learned_policies(folder, "sac", "aim", init_temperature=1.0, temp_lr=0.01)
    entropy, temperature = (results.curves(x)[1][:, -10:] for x in ("entropy", "temperature"))
    np.testing.assert_allclose(entropy.mean(1), -0.5, atol=0.1)
    np.testing.assert_allclose(temperature.mean(1), expected, rtol=0.25)
