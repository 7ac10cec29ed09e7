"""What a figure's legend says, and the fonts in which it says so."""

import json
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from jaxrl.analysis import output
from jaxrl.analysis.figures import style
from jaxrl.analysis.figures.curves import curve_plots
from tests.analysis import results
from tests.analysis.results import write

NAME = "提案手法"


def report_of(folder, **rows_by_method):
    for name, rows in rows_by_method.items():
        write(folder / name / "seed_0/metrics.jsonl", *map(json.dumps, rows))
    return results.report_of(*(folder / name for name in rows_by_method))


def legend_of(report):
    (legend,) = next(curve_plots(report)).figure.legends
    return [text.get_text() for text in legend.get_texts()]


ROWS = [{"step": 100, "return": 1.0}, {"step": 200, "return": 2.0}]


def test_a_method_named_reset_is_told_from_the_marks_of_its_resets(tmp_path):
    report = report_of(tmp_path, plain=ROWS, reset=[ROWS[0], {"step": 150, "reset": 1}, ROWS[1]])
    assert legend_of(report) == ["plain", "reset", "time of a reset"]


def test_a_reset_beyond_the_curve_has_no_mark_and_no_entry(tmp_path):
    assert legend_of(report_of(tmp_path, late=[*ROWS, {"step": 250, "reset": 1}])) == ["late"]


@pytest.fixture
def installed(monkeypatch):
    """The paths of the system's fonts, beside those of matplotlib. At first there are none."""
    paths, manager = [], font_manager.fontManager
    own = [font for font in manager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(manager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(output, "plots_of", curve_plots)  # one figure will do
    return paths


def write_font(path, characters, is_truetype):
    """Writes a font named as its file is, in which every character is a triangle."""
    pen = TTGlyphPen(None) if is_truetype else T2CharStringPen(1000, None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    builder, names = FontBuilder(1000, isTTF=is_truetype), [".notdef", "triangle"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    if is_truetype:
        builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    else:
        builder.setupCFF(path.stem, {}, dict.fromkeys(names, pen.getCharString()), {})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2(usWeightClass=500)  # some fonts come in no regular weight
    builder.setupPost()
    builder.save(path)
    return str(path)


def draw(folder, name):
    """Writes a report with no warning, and returns its PDF figure."""
    with warnings.catch_warnings(record=True) as caught:
        output.write_report(report_of(folder, **{name: ROWS}), folder / "out")
    assert [str(x.message) for x in caught] == []
    return (folder / "out/curves.pdf").read_bytes()


def test_characters_that_no_font_has_get_one_note(tmp_path, capsys, installed):
    draw(tmp_path, NAME)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"No installed font has {' '.join(sorted(NAME))}, so")


@pytest.mark.parametrize("file", ["Triangles.ttf", "Wedges.otf"])
def test_a_newly_installed_font_supplies_them(tmp_path, capsys, caplog, installed, file):
    (tmp_path / "broken.ttf").write_text("no font")
    is_truetype = file.endswith(".ttf")
    installed += [write_font(tmp_path / file, NAME, is_truetype), str(tmp_path / "broken.ttf")]
    pdf = draw(tmp_path, f"SAC {NAME}")
    assert file[:-4].encode() in pdf
    assert (b"/Type3" in pdf) != is_truetype
    assert b"LastResort" not in pdf
    assert (capsys.readouterr().err, caplog.text) == ("", "")


def test_ordinary_names_need_no_other_font(tmp_path, capsys, installed, monkeypatch):
    monkeypatch.delattr(font_manager, "findSystemFonts")
    assert b"/Type3" not in draw(tmp_path, "Größe τ=0.1")
    assert capsys.readouterr().err == ""


def test_wide_characters_wrap_at_half_the_count():
    assert style.wrapped(NAME * 3, 8).splitlines() == [NAME] * 3
