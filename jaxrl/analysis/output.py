"""Writes a report's tables and figures as files, and as one self-contained HTML page."""

import base64
import html
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib

from jaxrl.analysis import tables
from jaxrl.analysis.csv_output import csv_files_of
from jaxrl.analysis.figures import plots_of, style
from jaxrl.analysis.figures.fonts import Fonts, without_font_warnings
from jaxrl.analysis.figures.style import Plot
from jaxrl.analysis.readers.layouts import holds_a_report
from jaxrl.analysis.report import Report
from jaxrl.errors import UserError
from jaxrl.system.console import note, printable
from jaxrl.system.files import write_atomically

DOTS_PER_INCH = 200
# The files that only some reports have, so that an earlier report may leave them behind.
_OURS = re.compile(
    r"(curves|aggregate|diagnostics|improvement|deployment|positions|tasks|turns"
    r"|reach|replay_ratio).*\.(png|pdf|csv)"
)
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.05rem; margin: 2.2rem 0 .5rem; }
li, td.text, figcaption { overflow-wrap: anywhere; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; text-align: right; white-space: nowrap; vertical-align: top; }
th { border-bottom: 1px solid #1a1a1a; } tr:nth-child(even) { background: #f4f4f4; }
.text { text-align: left; white-space: normal; min-width: 8rem; }
small { display: block; color: #555; }
figure { margin: 2.2rem 0; } img { max-width: 100%; } figcaption { color: #444; }
"""


def write_report(report: Report, folder: Path) -> Path:
    """Writes tables, figures and the page into `folder`, and returns the page's path."""
    every_table = tables.tables_of(report, with_tasks=True)
    texts = {
        "report.json": json.dumps(report.as_json(), indent=2) + "\n",
        "tables.tex": "\n".join(map(tables.as_latex, every_table)),
        **csv_files_of(report),
    }
    files: dict[str, bytes] = {}
    figures = []
    fonts = Fonts()
    with matplotlib.rc_context(style.RC), without_font_warnings():
        for plot in plots_of(report):
            fonts.complete(plot.figure)
            with matplotlib.rc_context(fonts.pdf_settings()):
                files |= {f"{plot.name}.{kind}": _rendered(plot, kind) for kind in ("png", "pdf")}
            figures.append(_figure(plot, files[f"{plot.name}.png"]))
    texts["report.html"] = _page(report, every_table, figures)
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    if not holds_a_report(folder):
        for name in files:
            if (folder / name).exists():
                raise UserError(
                    f"{folder / name} is not from an earlier report, and would be lost. Choose "
                    "another --out."
                )
    # report.json goes first, so that the folder counts as a report's even after a kill.
    for name, content in sorted(files.items(), key=lambda file: file[0] != "report.json"):
        write_atomically(folder / name, content)
    if fonts.missing:
        note(printable(fonts.remark()))
    stale = (x.name for x in folder.iterdir() if _OURS.fullmatch(x.name) and x.name not in files)
    if listed := ", ".join(sorted(stale)):
        note(printable(f"These files in {folder} are left from an earlier report: {listed}."))
    return folder / "report.html"


def _rendered(plot: Plot, kind: str) -> bytes:
    output = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else None
    plot.figure.savefig(output, format=kind, dpi=DOTS_PER_INCH, metadata=undated)
    return output.getvalue()


def _text(text: str) -> str:
    return html.escape(printable(text))


def _figure(plot: Plot, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    width = round(130 * plot.figure.get_figwidth())
    return (
        f'<figure><img src="{source}" width="{width}" alt="{_text(plot.caption)}">'
        f"<figcaption>{_text(plot.caption)}</figcaption></figure>"
    )


def _table(table: tables.Table) -> str:
    def cell(text: str, column: int, tag: str) -> str:
        if column < table.text_columns:
            breakable = _text(text).replace("_", "_<wbr>")
            return f'<{tag} class="text">{breakable}</{tag}>'
        # An interval goes under its value.
        stacked = re.sub(r" (\(.* to .*\))$", r"<small>\1</small>", _text(text))
        return f"<{tag}>{stacked}</{tag}>"

    def row(cells: Sequence[str], tag: str) -> str:
        content = "".join(cell(text, column, tag) for column, text in enumerate(cells))
        return f"<tr>{content}</tr>"

    rows = "\n".join([row(table.rows[0], "th"), *(row(cells, "td") for cells in table.rows[1:])])
    return f'<h2>{_text(table.title)}</h2>\n<div class="table"><table>\n{rows}\n</table></div>'


def _page(report: Report, every_table: Sequence[tables.Table], figures: Sequence[str]) -> str:
    first, *others = map(_table, every_table)
    notes = "".join(f"<li>{_text(note)}</li>" for note in report.notes)
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(report.heading)}</title>\n<style>{_CSS}</style>",
        "<h1>Report</h1>",
        first,
        f"<h2>Notes</h2><ul>{notes}</ul>" if notes else "",
        *figures,
        *others,
        "</html>\n",
    ]
    return "\n".join(parts)
