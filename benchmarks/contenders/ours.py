"""jaxrl as the command runs it, with no warm-up and no evaluation. The argument is its config."""

import json
import sys

from jaxrl.system.processes import collect_garbage_seldom, prepare_to_fork


def main() -> None:
    # In the order of jaxrl.cli.main: the process is set up before the libraries are imported.
    collect_garbage_seldom()
    prepare_to_fork()
    from benchmarks.work import Reporter
    from jaxrl.config import load_config
    from jaxrl.launch.train import launch
    from jaxrl.training.events import Failed, Message, Progress

    config = {"algo": "sac", "max_steps": 10**8, "eval_interval": 0, "tqdm": False}
    config |= json.loads(sys.argv[1])
    if "dataset" not in config:
        config["start_training"] = 1
    report = Reporter()
    steps: dict[int, int] = {}

    def observe(message: Message) -> None:
        if isinstance(message, Failed):
            raise SystemExit(str(message))
        if isinstance(message, Progress):
            if not steps:
                print("first update", flush=True)
            steps.update(dict.fromkeys(message.seeds, message.step))
            if len(steps) == config["num_seeds"] and min(steps.values()) > 1:
                report(sum(steps.values()), at_once=True)

    launch(load_config(config, {}), observe)


if __name__ == "__main__":
    main()
