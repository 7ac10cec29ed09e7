"""One job of a planned study, as its worker runs it. The argument is a file with its parts."""

import pickle
import sys
from pathlib import Path

from benchmarks.work import Reporter
from jaxrl.envs.beacon import Beacon
from jaxrl.studies.training import train_parts
from jaxrl.training.events import Failed, Message, Progress


def main() -> None:
    parts, report = pickle.loads(Path(sys.argv[1]).read_bytes()), Reporter()
    runs = sum(len(config.settings.all_seeds) for config in parts.values())
    steps: dict[tuple[str, int], int] = {}

    def observe(message: Message) -> None:
        if isinstance(message, Failed):
            raise SystemExit(str(message))
        if isinstance(message, Progress):
            own = zip(message.labels, message.seeds, strict=True)
            steps.update(dict.fromkeys(own, message.step))
            if len(steps) == runs:
                report(sum(steps.values()), at_once=True)

    train_parts(parts, lambda: False, Beacon(), observe)


if __name__ == "__main__":
    main()
