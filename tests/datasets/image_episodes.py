"""Episodes of random images, and the obvious way to stack them."""

import numpy as np

LENGTHS = (7, 1, 12, 5)
TERMINATES = (False, True, True, False)


def random_episodes(shape=(10, 12, 3), lengths=LENGTHS, seed=0):
    """Each episode's images, `(steps + 1, *shape)`."""
    rng = np.random.default_rng(seed)
    return [rng.integers(256, size=(length + 1, *shape), dtype=np.uint8) for length in lengths]


def stacked(images, stack, pad=None):
    """The stack at each step. Before the first image comes `pad`, or else that image again."""
    padded = [images[0] if pad is None else pad] * (stack - 1) + list(images)
    return np.array([padded[step : step + stack] for step in range(len(images))])


def d4rl_columns(episodes, with_next=True):
    """A row for each step of episodes whose observations are `(steps + 1, ...)`."""
    steps = np.concatenate([np.arange(len(x) - 1) for x in episodes])
    is_last = np.r_[steps[1:] == 0, True]
    terminals = is_last & np.resize(TERMINATES, len(episodes))[np.cumsum(steps == 0) - 1]
    columns = {
        "observations": np.concatenate([x[:-1] for x in episodes]),
        "actions": np.linspace(-0.9, 0.9, len(steps))[:, None],
        "rewards": 1.0 + steps,
        "terminals": terminals,
        "timeouts": is_last & ~terminals,
    }
    following = np.concatenate([x[1:] for x in episodes])
    return columns | ({"next_observations": following} if with_next else {})


def assert_holds(dataset, stacks, key=None):
    """Checks both observations of each transition against each episode's stack at each step."""
    rows = dataset.transitions
    for numbers, steps in (
        (rows.observations, slice(-1)),
        (rows.next_observations, slice(1, None)),
    ):
        found = dataset.stacks(numbers)
        expected = np.concatenate([x[steps] for x in stacks])
        np.testing.assert_array_equal(found[key] if key else found, expected, strict=True)
