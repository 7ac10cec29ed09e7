"""What the contenders are asked to do. Peers' environments import this, so it needs only NumPy."""

import dataclasses
import itertools
import json
import math
import sys
import time
from typing import ClassVar, Self

import numpy as np

# (observation_dim, action_dim)
_SIZES = {
    "cheetah-run": (17, 6),
    "walker-walk": (24, 6),
    "Pendulum-v1": (3, 1),
    "gymnax/Pendulum-v1": (3, 1),
}
_ATOMS = 101


@dataclasses.dataclass(frozen=True)
class Work:
    """SAC in its steady state: act, step, insert, sample and update."""

    env_name: str = "cheetah-run"
    num_seeds: int = 5
    hidden_dims: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    updates_per_step: int = 1
    replay_buffer_size: int = 1_000_000

    def to_argument(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_argument(cls) -> Self:
        return cls(**json.loads(sys.argv[1]))

    def flops_per_step(self) -> int:
        """The floating-point operations in the matmuls that one seed's step cannot do without."""
        return 2 * sum(self._products(heads=2, critics=2)) * self.batch_size * self.updates_per_step

    def _products(self, heads: int, critics: int) -> tuple[int, int, int]:
        """A row's multiplications for the target, the critics' step, and the actor's step."""
        observation_dim, action_dim = _SIZES[self.env_name]
        first = self.hidden_dims[0]
        actor = _weights(observation_dim, *self.hidden_dims, heads * action_dim)
        critic = _weights(observation_dim + action_dim, *self.hidden_dims, 1)
        # Forward, then weight gradients, then input gradients wherever something needs them.
        critic_step = 2 * (3 * critic - (observation_dim + action_dim) * first)
        actor_step = 3 * actor + 2 * critics * critic - (1 + critics) * observation_dim * first
        return actor + 2 * critic, critic_step, actor_step


@dataclasses.dataclass(frozen=True)
class OfflineWork(Work):
    """Updates of `td3_bc` or `cql` on random transitions with the environment's sizes."""

    algo: str = "td3_bc"
    rows: int = 100_000

    def dataset(self) -> dict[str, np.ndarray]:
        rng, (observation_dim, action_dim) = np.random.default_rng(0), _SIZES[self.env_name]
        return {
            "observations": rng.standard_normal((self.rows, observation_dim), np.float32),
            "actions": rng.uniform(-1, 1, (self.rows, action_dim)).astype(np.float32),
            "rewards": rng.random(self.rows, np.float32),
            "terminals": np.zeros(self.rows, np.float32),
            "timeouts": (np.arange(self.rows) % 1000 == 999).astype(np.float32),
        }

    def flops_per_step(self) -> int:
        if self.algo == "cql":  # the critics also see 30 proposed actions for each row
            target, critic_step, actor_step = self._products(heads=2, critics=2)
            return 2 * (target + 31 * critic_step + actor_step) * self.batch_size
        target, critic_step, actor_step = self._products(heads=1, critics=1)
        return (2 * (target + critic_step) + actor_step) * self.batch_size  # every second update


@dataclasses.dataclass(frozen=True)
class RecipeWork(Work):
    """`xqc` or `simba_v2` as in its paper. The sizes only count operations, and set nothing."""

    algo: str = "xqc"
    hidden_dims: tuple[int, ...] = (256,) * 4
    updates_per_step: int = 2
    critic_dims: tuple[int, ...] = (512,) * 4
    checkouts: str = ""  # the folder that holds the authors' repositories

    def flops_per_step(self) -> int:
        products = self._of_xqc() if self.algo == "xqc" else self._of_simba_v2()
        return round(2 * products * self.batch_size * self.updates_per_step)

    def _of_xqc(self) -> float:
        """A row's multiplications in a mean update. The actor steps in every third."""
        observation_dim, action_dim = _SIZES[self.env_name]
        actor = _weights(observation_dim, *self.hidden_dims, 2 * action_dim)
        trunk = _weights(observation_dim + action_dim, *self.critic_dims)
        head = self.critic_dims[-1] * _ATOMS
        # Batch statistics tie (s, a) to (s', a'), so both pass through the trunk, and one through
        # the head: forward in the target, and forward and twice backward in the critic.
        critic_step = actor + 2 * 4 * (2 * trunk + head)
        unused = observation_dim * self.critic_dims[0]
        actor_step = 2 * actor + 2 * (2 * (trunk + head) - unused)
        return critic_step + actor + actor_step / 3  # the actor's statistics move in every update

    def _of_simba_v2(self) -> float:
        """A row's multiplications in an update, which has one critic."""
        observation_dim, action_dim = _SIZES[self.env_name]

        def network(inputs: int, widths: tuple[int, ...], heads: int, outputs: int) -> int:
            width = widths[0]
            blocks = len(widths) * _weights(width, 4 * width, width)
            return (inputs + 1) * width + blocks + heads * _weights(width, width, outputs)

        actor = network(observation_dim, self.hidden_dims, 2, action_dim)
        critic = network(observation_dim + action_dim, self.critic_dims, 1, _ATOMS)
        critic_step = actor + 4 * critic - (observation_dim + action_dim + 1) * self.critic_dims[0]
        actor_step = 3 * actor + 2 * critic - (observation_dim + 1) * self.hidden_dims[0]
        return critic_step + actor_step


@dataclasses.dataclass(frozen=True)
class PixelWork(Work):
    """`drq_default`, which renders each step. The constants are that config's."""

    batch_size: int = 512
    replay_buffer_size: int = 100_000

    SIZE: ClassVar[int] = 64
    STACK: ClassVar[int] = 3
    CHANNELS: ClassVar[tuple[int, ...]] = (32, 64, 128, 256)
    LATENT_DIM: ClassVar[int] = 50

    def flops_per_step(self) -> int:
        pairs = enumerate(itertools.pairwise((self.STACK, *self.CHANNELS)), start=1)
        layers = [(self.SIZE // 2**depth) ** 2 * 9 * math.prod(pair) for depth, pair in pairs]
        # Forward for s twice and for s' twice. Backward twice, but not into the images.
        encoder = 6 * sum(layers) - layers[0]
        features = (self.SIZE // 2 ** len(layers)) ** 2 * self.CHANNELS[-1]
        # Forward five times. Both nets' weight gradients, and the critics' into the features.
        narrowing = 8 * features * self.LATENT_DIM
        action_dim = _SIZES[self.env_name][1]
        actor = _weights(self.LATENT_DIM, *self.hidden_dims, 2 * action_dim)
        critic = _weights(self.LATENT_DIM + action_dim, *self.hidden_dims, 1)
        return 2 * (encoder + narrowing + 4 * actor + 2 * 6 * critic) * self.batch_size


def _weights(*sizes: int) -> int:
    return sum(fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes))


class Reporter:
    """Tells the race how much work is done, at most 20 times a second unless `at_once`."""

    def __init__(self) -> None:
        self._last = 0.0

    def __call__(self, done: int, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._last > 0.05:
            self._last = time.monotonic()
            sys.stdout.write(f"done {done}\n")
            sys.stdout.flush()
