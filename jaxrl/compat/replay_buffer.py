"""`ParallelReplayBuffer`: a stack of uniform buffers behind a mutable object."""

import os
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.buffers.rows import PackedRows, count_rows, gather
from jaxrl.buffers.samplers import Available, Uniform
from jaxrl.buffers.stores import Ring
from jaxrl.errors import UserError
from jaxrl.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.streams import Stream, stream_key
from jaxrl.system.files import move_into
from jaxrl.training import replay_transfer
from jaxrl.training.run_axis import blank_stack, over_runs
from jaxrl.types import Array, Batch, Spec


def _sample(
    buffer: PackedRows, seed: Array, *, inserted: Array, first: Array, batch_size: int, batches: int
) -> Batch:
    available = Available(buffer=jnp.minimum(inserted, count_rows(buffer)))

    def one_batch(number: Array) -> Batch:
        key = stream_key(seed, Stream.REPLAY, number)
        return gather(buffer, Uniform().draw(None, key, batch_size, available, number).buffer)

    return jax.vmap(one_batch)(first + jnp.arange(batches))


def _insert(buffer: PackedRows, transition: Batch, *, number: Array) -> PackedRows:
    return Ring().insert(buffer, jax.tree.map(lambda x: x.reshape(1, -1), transition), number)


insert = over_runs(_insert, donate=[0])
sample = over_runs(_sample, static=["batch_size", "batches"])


class ParallelReplayBuffer:
    """One replay buffer for each seed, on the device. Each draws its own uniform samples.

    Args:
        observation_space: A space whose `shape` ends in `observation_dim`.
        action_dim: The length of an action.
        capacity: The transitions kept for each seed. Once full, the oldest are overwritten.
        num_seeds: The number of buffers.
        seed: The first buffer's seed for sampling. The default is drawn from NumPy's global
            generator, which the original script seeds.
    """

    def __init__(
        self,
        observation_space: Any,
        action_dim: int,
        capacity: int,
        num_seeds: int = 5,
        seed: int | None = None,
    ) -> None:
        bound = np.ones(action_dim)
        spec = Spec.create(observation_space.shape[-1], -bound, bound)
        shapes = jax.eval_shape(lambda: Ring().init(spec, capacity))
        self.capacity = capacity
        self._buffers: PackedRows = blank_stack(shapes, num_seeds)
        first_seed = np.random.randint(2**31) if seed is None else seed  # noqa: NPY002
        self._seeds = np.arange(first_seed, first_seed + num_seeds, dtype=np.uint32)
        self._inserted = self._batches_drawn = 0
        self._saved: dict[Path, Checkpoint] = {}

    @property
    def size(self) -> int:
        """The number of transitions that each seed's buffer holds."""
        return min(self._inserted, self.capacity)

    def insert(
        self,
        observation: Array,
        action: Array,
        reward: Array,
        mask: Array,
        done_float: Array,
        next_observation: Array,
    ) -> None:
        """Stores one transition for each seed.

        Args:
            observation: `(num_seeds, observation_dim)`.
            action: `(num_seeds, action_dim)`, in [-1, 1].
            reward: `(num_seeds,)`.
            mask: `(num_seeds,)`, 0 after a true termination and 1 otherwise.
            done_float: `(num_seeds,)`, 1 where the episode ended for any reason.
            next_observation: `(num_seeds, observation_dim)`.
        """
        fields = (observation, action, reward, mask, done_float, next_observation)
        # Copies, because the caller may reuse its arrays before JAX has read them.
        transitions = Batch(*(np.array(field, np.float32) for field in fields))
        self._buffers = insert(self._buffers, transitions, number=self._inserted)
        self._inserted += 1

    def sample_parallel(self, batch_size: int) -> Batch:
        """Draws one batch for each seed, `(num_seeds, batch_size, ...)`.

        Args:
            batch_size: The number of transitions in a batch.

        Raises:
            UserError: If the buffer is empty.
        """
        return Batch(*(field[:, 0] for field in self.sample_parallel_multibatch(batch_size, 1)))

    def sample_parallel_multibatch(self, batch_size: int, num_batches: int) -> Batch:
        """Draws several batches for each seed, `(num_seeds, num_batches, batch_size, ...)`.

        Args:
            batch_size: The number of transitions in a batch.
            num_batches: The number of batches, usually one for each update.

        Raises:
            UserError: If the buffer is empty.
        """
        if not self._inserted:
            raise UserError("The replay buffer is empty; insert a transition before sampling.")
        first = self._batches_drawn
        self._batches_drawn += num_batches
        sizes = {"batch_size": batch_size, "batches": num_batches}
        return sample(self._buffers, self._seeds, inserted=self._inserted, first=first, **sizes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the buffers. Only the transitions since the last save to `path` are written.

        Args:
            path: The folder in which to write `replay_buffer/`. One that this object neither
                saved nor loaded is first moved into `previous/`.
        """
        folder = Path(path).absolute() / "replay_buffer"
        if folder.exists() and folder not in self._saved:
            move_into(folder.parent / "previous", folder)
        readers = [replay_transfer.reader(self._buffers, i) for i in range(len(self._seeds))]

        def read(start: int, stop: int) -> Arrays:
            columns: dict[str, np.ndarray] = {}
            for slot, reader in enumerate(readers):
                columns.update(with_prefix(str(slot), reader.read(start, stop)))
            return columns

        arrays = {"seeds": self._seeds, "counts": np.array([self._batches_drawn, self.capacity])}
        self._saved[folder] = Checkpoints(folder).save(
            self._inserted, arrays, readers[0]._replace(read=read), self._saved.get(folder)
        )

    def load(self, path: str | os.PathLike[str]) -> None:
        """Restores buffers that `save` wrote, with their seeds.

        Args:
            path: The folder that holds `replay_buffer/`.

        Raises:
            FileNotFoundError: If nothing was saved there.
            UserError: If the files are damaged, or have another capacity or number of seeds. A
                warning is given too.
        """
        folder = Path(path).absolute() / "replay_buffer"
        try:
            checkpoint = self._usable_checkpoint(folder)
        except UserError as error:
            warnings.warn(str(error), stacklevel=2)  # the original script hides every exception
            raise
        for first, columns in Checkpoints(folder).replay_rows(checkpoint):
            for slot in range(len(self._seeds)):
                own = under_prefix(str(slot), columns)
                self._buffers = replay_transfer.load(self._buffers, slot, first, own)
        saved = checkpoint.arrays()
        self._seeds, self._batches_drawn = saved["seeds"], int(saved["counts"][0])
        self._inserted, self._saved = checkpoint.step, {folder: checkpoint}

    def _usable_checkpoint(self, folder: Path) -> Checkpoint:
        checkpoint, damage = Checkpoints(folder).newest_intact()
        if checkpoint is None:
            raise FileNotFoundError(folder)
        if damage:  # an older buffer would not match the agent and the step saved beside it
            raise damage[0]
        saved = checkpoint.arrays()
        num_seeds, capacity = len(saved["seeds"]), int(saved["counts"][1])
        if (num_seeds, capacity) != (len(self._seeds), self.capacity):
            raise UserError(
                f"{folder} was saved with num_seeds={num_seeds} and capacity={capacity}, but this "
                f"buffer has {len(self._seeds)} and {self.capacity}. Create it with the saved ones."
            )
        return checkpoint
