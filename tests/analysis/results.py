"""Result folders and tables that are written by hand, so that no test of them has to train."""

import json

from jaxrl.analysis.report import Report
from jaxrl.config.commands import ReportSettings
from tests.support import ROOT

_STORED = ROOT / "tests/fixtures/format_1/online/config.json"


def report_of(*paths, **settings):
    return Report(paths, ReportSettings(**settings))


def notes_of(*paths, **settings):
    """The notes, without the one on few runs, which most tests would get."""
    return [x for x in report_of(*paths, **settings).notes if "runs or fewer" not in x]


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_returns(folder, *scores, steps=(100, 200)):
    """Seed `n` reaches the `n`-th score at the last step, in a straight line."""
    for seed, score in enumerate(scores):
        write(folder / f"{seed}.txt", *(f"{x} {score * x / steps[-1]:.1f}" for x in steps))
    return folder


def write_trained(folder, *scores, steps=(100, 200), digest=None, **changes):
    """As `write_returns`, with the config.json of a run with these settings or hyperparameters."""
    config = json.loads(_STORED.read_text())
    for name, value in {"env_name": "cheetah-run", **changes}.items():
        config["hyperparameters" if name in config["hyperparameters"] else "settings"][name] = value
    config |= {"seeds": list(range(len(scores))), "data": digest and {"sha256": digest}}
    write(folder / "config.json", json.dumps(config))
    return write_returns(folder, *scores, steps=steps)
