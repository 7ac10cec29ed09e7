"""Finds installed fonts for the characters in a figure that its own font lacks."""

import contextlib
import functools
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_MOST_LISTED = 12
_REGULAR_WEIGHT = 400


class Fonts:
    """Extends the lists of fonts that matplotlib falls back on, one figure after another.

    Attributes:
        missing: The characters so far that no installed font has.
    """

    def __init__(self) -> None:
        self.missing: set[str] = set()
        self._chosen: dict[str, frozenset[str]] = {}  # the characters of each family

    def complete(self, figure: Figure) -> None:
        """Adds fallback fonts to each text of the figure that needs them."""
        for text in figure.findobj(Text):
            own = _characters(font_manager.findfont(text.get_fontproperties()))
            if lacking := set(text.get_text()) - own - {"\n"}:
                self._choose_for(lacking)
                text.set_fontfamily([*text.get_fontfamily(), *self._chosen])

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
        lacking = characters.difference(self.missing, *self._chosen.values())
        for family, has in _installed() if lacking else ():
            if lacking & has:
                self._chosen[family] = has
                lacking -= has
            if not lacking:
                break
        self.missing |= lacking


def _installed() -> Iterator[tuple[str, frozenset[str]]]:
    """Yields each installed family and its characters, those without serifs first."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and would never see one that is installed after our note.
    for path in sorted(set(font_manager.findSystemFonts()) - {x.fname for x in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # such as a font of bitmaps
            manager.addfont(path)
    families = {x.name for x in manager.ttflist if x.weight == _REGULAR_WEIGHT}
    for family in sorted(families, key=_preference):
        if family.replace(" ", "").startswith("LastResort"):  # it has a box for every character
            continue
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            properties = font_manager.FontProperties(family=[family])
            yield family, _characters(manager.findfont(properties, fallback_to_default=False))


def _preference(family: str) -> tuple[bool, str]:
    is_plain = ("Sans" in family or "Gothic" in family) and "Mono" not in family
    return not is_plain, family


@functools.lru_cache(maxsize=4)
def _characters(font: str) -> frozenset[str]:
    return frozenset(map(chr, font_manager.get_font(font).get_charmap()))
