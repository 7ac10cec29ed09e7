"""Result folders and tables that are written by hand, so that no test of them has to train."""

import json

import matplotlib

from jaxrl.analysis.figures import plots_of, style
from jaxrl.analysis.report import Report
from jaxrl.config.commands import ReportSettings
from jaxrl.storage.study_record import PointRecord, StudyRecord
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


def write_curves(folder, *curves):
    """Seed `n` gets the `n`-th curve, at steps 100, 200 and so on."""
    for seed, curve in enumerate(curves):
        write(folder / f"{seed}.txt", *(f"{100 * n} {x:.1f}" for n, x in enumerate(curve, start=1)))
    return folder


def write_search(folder, lengths, value, errors=None):
    """A draw for each length, whose two seeds score `value` more at each step."""
    points = []
    for draw, length in enumerate(lengths):
        write_curves(folder / f"{draw}/task", *[[value * (n + 1) for n in range(length)]] * 2)
        names = {"method": f"draw {draw}", "task": "task", "search": "cql", "values": {}}
        names |= {"identity": "", "method_identity": "", "errors": errors or {}}
        points.append(
            PointRecord(path=f"{draw}/task", seeds=[0, 1], max_steps=100 * length, **names)
        )
    StudyRecord(points=points).write(folder)
    return folder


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


def write_logs(folder, runs, seconds=None, record=None, **changes):
    """A folder in which seed `n` has logged the `n`-th list of rows.

    `seconds` maps a seed and a step to a clock reading, and `record` goes into config.json.
    """
    write_trained(folder, **changes)
    config = json.loads((folder / "config.json").read_text())
    config |= {"id": str(folder), "seeds": list(range(len(runs))), **(record or {})}
    write(folder / "config.json", json.dumps(config))
    for seed, rows in enumerate(runs):
        write(folder / f"seed_{seed}/metrics.jsonl", *map(json.dumps, rows))
        if seconds:
            timings = ({"step": x["step"], "seconds": seconds(seed, x["step"])} for x in rows)
            write(folder / f"seed_{seed}/timing.jsonl", *map(json.dumps, timings))
    return folder


def rows_of(returns, interval=100):
    return [{"step": interval * (n + 1), "return": float(x)} for n, x in enumerate(returns)]


def write_sequence(folder, order, runs, length=200, interval=100, **changes):
    """Each run is a dict of every task's returns. The tasks are environments of these names."""

    def rows(returns):
        for n, scores in enumerate(zip(*returns.values(), strict=True)):
            step = interval * (n + 1)
            turn = (step - 1) // length
            row = {f"tasks/{k}/return": float(x) for k, x in zip(returns, scores, strict=True)}
            yield {"step": step, "task": turn, "return": row[f"tasks/{order[turn]}/return"], **row}

    tasks = [{"name": name, "env_name": name, "env_kwargs": {}} for name in order]
    settings = {"env_name": order[0], "tasks": tasks, "steps_per_task": length}
    settings |= {"switch_clears": [], "switch_warm_up": None}
    return write_logs(folder, [list(rows(x)) for x in runs], **settings | changes)


def plots_by_name(*paths, **settings):
    with matplotlib.rc_context(style.RC):
        return {x.name: x for x in plots_of(report_of(*paths, **settings))}


def write_branch(folder, parent, step, returns, updates=0, rule=None, **changes):
    """A branch whose seed `n` has the `n`-th returns, every 100 steps from `step` on.

    `updates` is the parent's count at `step`. `rule` has the branch's first update and priming.
    """
    config = json.loads((parent / "config.json").read_text())
    runs = []
    for seed, own in enumerate(returns):
        rows = map(json.loads, (parent / f"seed_{seed}/metrics.jsonl").read_text().splitlines())
        runs.append([x for x in rows if x["step"] <= step])
        runs[-1] += [x | {"step": x["step"] + step // 100 * 100} for x in rows_of(own)]
    settings = config["settings"] | {"branch_from": str(parent), "branch_step": step} | changes
    first, priming = rule or (settings["start_training"], settings["priming_updates"])
    branch = {"id": config["id"], "step": step, "updates": updates, "forgotten_steps": 0}
    branch |= {"first_update_step": first, "priming_updates": priming}
    branch["parent"] = {
        k: config.get(k) for k in ("algo", "hyperparameters", "settings", "seeds", "branch")
    }
    return write_logs(folder, runs, record={"branch": branch}, **settings)


def entries_of(*paths, **settings):
    """What `--json` prints, which must be strict JSON."""
    return json.loads(json.dumps(report_of(*paths, **settings).as_json(), allow_nan=False))


def note_on(words, *paths, **settings):
    (note,) = (x for x in notes_of(*paths, **settings) if words in x)
    return note


def write_plasticity_results(runs):
    """The folders that the commands of docs/plasticity-reports.md read."""
    returns = {"stand": [1, 2, 1, 1], "walk": [0, 0, 1, 2]}
    write_sequence(runs / "sequence", list(returns), [returns])
    for name in returns:
        write_logs(runs / name, [rows_of([1, 2])], env_name=name)
    measured = {"critic/dormant": 0.1, "critic/effective_rank": 8}
    write_logs(runs / "ratios", [[row | measured for row in rows_of([400, 600])]])
