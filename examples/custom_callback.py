"""Stops each seed at a given return:  jaxrl train --config examples/custom_callback.py"""

from jaxrl.callbacks import Callback, Event, Logged


class StopAtReturn(Callback):
    target: float = 0.0
    patience: int = 1  # how many evaluations in a row must reach the target

    def __post_init__(self) -> None:
        self.streak = 0  # a resume restores it, by showing the earlier rows again

    def __call__(self, event: Event) -> bool:
        if isinstance(event, Logged) and "return" in event.row:
            self.streak = self.streak + 1 if event.row["return"] >= self.target else 0
            return self.streak >= self.patience
        return False


def get_config() -> dict:
    solved = {"kind": StopAtReturn, "target": -200, "patience": 2}
    return {"algo": "sac", "env_name": "Pendulum-v1", "callbacks": {"solved": solved}}
