"""`jaxrl report` compares methods in tables and figures."""

import dataclasses
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jaxrl.cli.flags import FlagParser
from jaxrl.config.commands import ReportSettings
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.system.console import note, printable, show
from jaxrl.system.files import user_path

if TYPE_CHECKING:
    from jaxrl.analysis.report import Report


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl report DIR... [--out FOLDER] [--FLAG VALUE ...]",
        "Compare methods. A DIR is a study; one method's folder of <seed>.txt files, or of one "
        "such folder per task; a CSV table of results, or a folder of them; or a folder of "
        "Stable-Baselines3's runs.",
        dataclasses.fields(ReportSettings),
    )
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="a study, a method's folder, or a table"
    )
    parser.add_argument(
        "--out", metavar="FOLDER", help="write figures, tables and report.html into this folder"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with an entry for each method"
    )
    given = parser.parse(arguments)
    folders, out, as_json = given.pop("folders"), given.pop("out"), given.pop("json")
    if (axis := given.get("axis")) in ("updates", "time"):
        raise UserError(f"--axis chooses a kind of step. Give --against {axis} instead.")
    settings = checked(ReportSettings, given, "flag")

    from jaxrl.analysis import tables
    from jaxrl.analysis.report import Report

    report = Report(folders, settings)
    if as_json:
        show(json.dumps(report.as_json()))
    else:
        show("\n\n".join(map(tables.as_text, tables.tables_of(report, with_tasks=False))))
    say = note if as_json else show  # with --json, standard output holds nothing else
    if report.notes:
        notes = "\n".join(map(printable, report.notes))
        say(notes if as_json else f"\n{notes}")
    if settings.names:
        pairs = zip(settings.names, report.own_names, strict=True)
        say(printable("; ".join(f"{new} is {old}" for new, old in pairs) + "."))
    if not as_json:
        for command in _export_commands(report):
            say(printable(f"To take out a policy of the best draw: {command}"))
    if out is not None:
        from jaxrl.analysis.output import write_report

        say(f"\nThe report is {write_report(report, user_path(out))}")
    return 0


def _export_commands(report: "Report") -> Iterator[str]:
    """Yields a `jaxrl export` command for each task, if the best method is a search's draw."""
    best, metric = report.best_first[0], report.settings.metric
    if not (best.method.search and best.scores):
        return
    for task, folder in best.method.folders.items():
        sound = [run for run in best.method.tasks[task] if not run.failure]
        if scored := [run for run in sound if best.step in run.series(metric)]:
            yield shlex.join(["jaxrl", "export", str(folder), f"--seed={scored[0].seed}"])
