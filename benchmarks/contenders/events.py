"""Prints what training, and each kind of event, costs a default run per step, in every round."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from jaxrl.config import load_config
from jaxrl.envs.vector import InProcess
from jaxrl.launch.experiment import Experiment
from jaxrl.storage.run_files import RunFiles
from jaxrl.training.diagnosis import diagnose
from jaxrl.training.evaluators.host import HostEvaluator
from jaxrl.training.journal import Journal
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.host import HostStepper

TRAINING_STEPS = 200


def main() -> None:
    rounds, scratch = int(sys.argv[1]), Path(sys.argv[2])
    experiment = Experiment.create(load_config("sac_default", {"start_training": 1}))
    settings, run = (
        experiment.settings,
        Run(0, experiment.agent, RunFiles(scratch, 0), None, make_env=experiment.make_env),
    )
    stack = Stack(run.agent, Regime.create(experiment.spec, settings), 1, settings.buffer_capacity)
    stepper = HostStepper(stack, InProcess, [experiment.make_env], overlap=False)
    stack.admit(0, run.seed, run.agent, None)
    stepper.admit(0, None)
    run.files.logs.rewind(0)
    evaluator = HostEvaluator(InProcess, 0, experiment.spec, 1, settings.eval_episodes)
    journal = Journal(stack, [run], evaluator, None, lambda message: None, lambda: False)

    def log() -> None:
        run.files.logs.append_time(stack.step)
        journal.add({0: {"step": stack.step, **stepper.metric_rows()[0]}}, evaluate=False)

    def save() -> None:
        run.files.logs.sync()
        step = run.saved_step + settings.checkpoint_freq
        arrays = stack.snapshot(0) | stepper.snapshot(0)
        run.checkpoint = run.files.checkpoints.save(step, arrays, stack.replay(0), run.checkpoint)

    events: dict[str, tuple[Callable[[], object], int]] = {
        "training": (
            lambda: list(stepper.advance(stack.step + TRAINING_STEPS, 1e9)),
            TRAINING_STEPS,
        ),
        "logging": (log, settings.log_interval),
        "diagnostics": (lambda: diagnose(stack, settings), settings.diagnostics_interval),
        "evaluation": (lambda: journal.add({0: {"step": 0}}, True), settings.eval_interval),
        "checkpoints": (save, settings.checkpoint_freq),
    }
    seconds: dict[str, list[float]] = {name: [] for name in events}
    for _ in range(1 + rounds):
        for name, (event, interval) in events.items():
            began = time.perf_counter()
            event()
            seconds[name].append((time.perf_counter() - began) / interval)
    print(json.dumps({name: values[1:] for name, values in seconds.items()}))  # the first compiles


if __name__ == "__main__":
    main()
