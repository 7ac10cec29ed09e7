"""Finds installed fonts for the characters in a figure that its own font lacks."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_MOST_LISTED = 12


class Fonts:
    """Extends the lists of fonts that matplotlib falls back on, one figure after another.

    Attributes:
        missing: The characters so far that no installed font has.
    """

    def __init__(self) -> None:
        self.missing: set[str] = set()
        self._chosen: dict[str, str] = {}  # each fallback family's file

    def complete(self, figure: Figure) -> None:
        """Adds fallback fonts to each text of the figure that needs them."""
        lacking = {}
        for text in figure.findobj(Text):
            own = font_manager.findfont(text.get_fontproperties())
            if characters := _lacking(own, set(text.get_text()) - {"\n"}):
                lacking[text] = characters
        self._choose_for(set().union(*lacking.values()) - self.missing)
        for text in lacking:
            text.set_fontfamily([*text.get_fontfamily(), *self._chosen])

    def pdf_settings(self) -> Any:
        """Returns the rcParams with which a PDF can hold the fonts chosen so far."""
        # matplotlib embeds other outlines as if they were TrueType, and viewers then show nothing.
        return {} if all(map(_is_truetype, self._chosen.values())) else {"pdf.fonttype": 3}

    def remark(self) -> str:
        """Returns the note for the user about the `missing` characters."""
        listed = " ".join(sorted(self.missing)[:_MOST_LISTED])
        more = " and more" if len(self.missing) > _MOST_LISTED else ""
        return (
            f"No installed font has {listed}{more}, so the figures show boxes for them. Install "
            "one, such as Noto Sans CJK for Chinese, Japanese and Korean, or rename the methods "
            "with --names."
        )

    def _choose_for(self, characters: set[str]) -> None:
        for font in self._chosen.values():
            characters = _lacking(font, characters)
        for family, font in _candidates(characters) if characters else ():
            if (left := _lacking(font, characters)) != characters:
                self._chosen[family], characters = font, left
        self.missing |= characters


@contextlib.contextmanager
def without_font_warnings() -> Iterator[None]:
    """Silences matplotlib about each missing character, and about a fallback font's weight."""
    logger = logging.getLogger(font_manager.__name__)

    def is_of_interest(record: logging.LogRecord) -> bool:
        return "font weight" not in record.getMessage()

    logger.addFilter(is_of_interest)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|.* not support .* natively")
            yield
    finally:
        logger.removeFilter(is_of_interest)


def _candidates(characters: set[str]) -> list[tuple[str, str]]:
    """Returns the installed (family, file) pairs that have any of the characters, best first."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and would never see one that is installed after our note.
    for path in sorted(set(font_manager.findSystemFonts()) - {x.fname for x in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # such as a font of bitmaps
            manager.addfont(path)
    found = {}
    for entry in manager.ttflist:
        is_boxes = entry.name.replace(" ", "").startswith("LastResort")
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            if not is_boxes and _lacking(entry.fname, characters) != characters:
                properties = font_manager.FontProperties(family=[entry.name])
                found[entry.name] = manager.findfont(properties, fallback_to_default=False)

    def rank(candidate: tuple[str, str]) -> tuple[int, bool, bool, str]:
        family, font = candidate
        has_no_serifs = "Sans" in family or "Gothic" in family
        return len(_lacking(font, characters)), not _is_truetype(font), not has_no_serifs, str(font)

    return sorted(found.items(), key=rank)


def _lacking(font: str, characters: set[str]) -> set[str]:
    face = font_manager.get_font(font)
    return {x for x in characters if not face.get_char_index(ord(x))}


def _is_truetype(font: str) -> bool:
    # OpenType gives this table the version 0.5 in a font with PostScript outlines.
    table = font_manager.get_font(font).get_sfnt_table("maxp")
    return table is not None and table["version"][0] == 1
