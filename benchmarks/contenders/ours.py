"""jaxrl as the command runs it, with no warm-up and no evaluation. A second argument sets flags."""

import dataclasses
import json
import sys

from benchmarks.work import Reporter, Work
from jaxrl.config import load_config
from jaxrl.training.launch import launch
from jaxrl.training.messages import Failed, Message, Progress


def main() -> None:
    work, report = Work.from_argument(), Reporter()
    steps: dict[int, int] = {}

    def observe(message: Message) -> None:
        if isinstance(message, Failed):
            raise SystemExit(str(message))
        if isinstance(message, Progress):
            if not steps:
                print("first update", flush=True)
            steps.update(dict.fromkeys(message.seeds, message.step))
            if len(steps) == work.num_seeds:
                report(sum(steps.values()))

    flags = {"max_steps": 10**8, "start_training": 1, "eval_interval": 0, "tqdm": False}
    flags |= dataclasses.asdict(work) | json.loads(sys.argv[2])
    launch(load_config("sac_default", flags), observe)


if __name__ == "__main__":
    main()
