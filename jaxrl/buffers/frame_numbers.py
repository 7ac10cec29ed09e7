"""Numbers one run's frames on the host, so that its buffer can keep each of them once.

A buffer's rows hold these numbers in place of observations. Frames are told apart by their bytes,
so it does not matter how an episode's first stack was padded, or why a stack was cleared.
"""

import numpy as np


class FrameNumbers:
    """Counts a run's frames from 0, and knows which of them its buffer still needs.

    Attributes:
        count: How many frames have been numbered.
    """

    def __init__(self, capacity: int, envs: int) -> None:
        """Prepares for a buffer of `capacity` rows, which gets one from each of `envs` a step."""
        self.count = 0
        self._envs = envs
        self._inserted = 0
        self._lowest = np.full(capacity, np.iinfo(np.int32).max, np.int32)  # number, by row
        self._latest: dict[int, tuple[np.ndarray, list[int]]] = {}  # stack and numbers, by env

    @property
    def span(self) -> int:
        """How many frames there are from the oldest that a row needs to the newest."""
        capacity = len(self._lowest)
        # An environment's numbers never fall, so only each one's oldest row matters.
        first = max(self._inserted - capacity, 0)
        rows = np.arange(first, min(first + self._envs, self._inserted)) % capacity
        return self.count - int(self._lowest[rows].min(initial=self.count))

    def add(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Numbers the frames of the next transition. The environments take turns.

        Args:
            before: Its observation, `(stack, frame_bytes)`.
            after: Its next observation.

        Returns:
            The numbers of both, `(2, stack)`, and whether each is a frame's first appearance.
        """
        env, first_new = self._inserted % self._envs, self.count
        stack, numbers = self._latest.get(env, (before[:0], []))
        if not np.array_equal(before, stack):
            numbers = self._number(before, stack, numbers)
        if np.array_equal(after[:-1], before[1:]):
            following = [*numbers[1:], self._new()]
        else:
            following = [*self._number(after[:-1], before, numbers), self._new()]
        both = np.array([numbers, following], np.int32)
        self._note(self._inserted, both[None])
        self._latest[env] = after.copy(), following
        new, places = np.unique(both, return_index=True)
        is_new = np.zeros(both.shape, bool)
        is_new.flat[places[new >= first_new]] = True
        return both, is_new

    def restore(self, first: int, numbers: np.ndarray, frames: np.ndarray) -> int:
        """Restores the numbering from saved transitions, which must come oldest first.

        Args:
            first: How many transitions preceded them.
            numbers: Their numbers, `(rows, 2, stack)`.
            frames: The frames from the lowest of those numbers to the highest.

        Returns:
            The `span` of all transitions that have been restored so far.
        """
        self._note(first, numbers)
        lowest, self.count = numbers.min(), int(numbers.max()) + 1
        for row in range(max(len(numbers) - self._envs, 0), len(numbers)):
            after = numbers[row, 1]
            self._latest[(first + row) % self._envs] = frames[after - lowest], after.tolist()
        return self.count - int(self._lowest.min())

    def _number(self, stack: np.ndarray, earlier: np.ndarray, known: list[int]) -> list[int]:
        """Numbers a stack that is not simply the `earlier` one with one new frame."""
        # Matching only the newest earlier frame keeps a still image from pinning an old number.
        seen = {earlier[-1].tobytes(): known[-1]} if known else {}
        numbers = []
        for frame in map(np.ndarray.tobytes, stack):
            if frame not in seen:
                seen[frame] = self._new()
            numbers.append(seen[frame])
        return numbers

    def _new(self) -> int:
        self.count += 1
        return self.count - 1

    def _note(self, first: int, numbers: np.ndarray) -> None:
        rows = np.arange(first, first + len(numbers)) % len(self._lowest)
        self._lowest[rows], self._inserted = numbers.min((1, 2)), first + len(numbers)
