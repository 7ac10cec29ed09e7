"""Environments that hang or crash. Without JAX, their processes start quickly."""

import ctypes
import faulthandler
import signal
import time
from pathlib import Path

from jaxrl.streams import Stream, stream_seed
from tests.toys import Drift

EPISODES_OF_SEED_1 = {
    "step": stream_seed(1, Stream.TRAINING_EPISODES, 1),
    "reset": stream_seed(1, Stream.TRAINING_EPISODES, 1),
    "evaluation": stream_seed(1, Stream.EVALUATION_EPISODES, 100, 0),
}


class Troubled(Drift):
    """`Drift`, with trouble when it is "made" or closed, or in one of `EPISODES_OF_SEED_1`.

    With a `mark`, it makes that file first, and has no trouble if the file is already there.
    """

    def __init__(self, where, how="wait", mark=None):
        super().__init__()
        self.where, self.how, self.mark = where, how, mark
        self.strike_if(where == "made")

    def reset(self, *, seed=None, options=None):
        self.is_chosen = seed == EPISODES_OF_SEED_1.get(self.where)
        self.strike_if(self.is_chosen and self.where == "reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.strike_if(self.is_chosen and self.time == 2)
        return super().step(action)

    def close(self):
        self.strike_if(self.where == "close")

    def strike_if(self, is_due):
        if not is_due or (self.mark and Path(self.mark).exists()):
            return
        if self.mark:
            Path(self.mark).touch()
        if self.how == "segfault":
            faulthandler.disable()
            ctypes.string_at(0)
        if self.how == "native":  # which lets no handler of signals run
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            try:
                time.sleep(10**6)
            except Exception:  # as code does that retries a connection
                continue
