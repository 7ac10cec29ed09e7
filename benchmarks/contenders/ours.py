"""jaxrl as the command runs it, with no warm-up and no evaluation.

The first argument is the config, as JSON, whose key "config" may name a packaged one to build on.
With "study" as a second, it runs as a study.
"""

import json
import sys

from jaxrl.system.processes import collect_garbage_seldom, prepare_to_fork


def main() -> None:
    # In the order of jaxrl.cli.main: the process is set up before the libraries are imported.
    collect_garbage_seldom()
    prepare_to_fork()
    from benchmarks.work import Reporter
    from jaxrl.callbacks.events import Event, Failed, Progress
    from jaxrl.config import load_config, read_config
    from jaxrl.launch.train import launch
    from jaxrl.studies.running import launch_study
    from jaxrl.studies.study import load_study

    given = json.loads(sys.argv[1])
    config = read_config(given.pop("config", {"algo": "sac"}))
    config |= {"max_steps": 10**8, "eval_interval": 0, "tqdm": False} | given
    if "dataset" not in config:
        config["start_training"] = 1
    study = load_study({}, config) if sys.argv[2:] == ["study"] else None
    runs = config["num_seeds"] * (len(study.points) if study else 1)
    report = Reporter()
    steps: dict[tuple[str, int], int] = {}

    def observe(event: Event) -> None:
        if isinstance(event, Failed):
            raise SystemExit(str(event))
        if isinstance(event, Progress):
            if not steps:
                print("first update", flush=True)
            steps.update(dict.fromkeys(zip(event.labels, event.seeds, strict=True), event.step))
            if len(steps) == runs and min(steps.values()) > 1:
                report(sum(steps.values()), at_once=True)

    if study:
        launch_study(study, observe)
    else:
        launch(load_config(config, {}), observe)


if __name__ == "__main__":
    main()
