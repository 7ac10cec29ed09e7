"""Reads the walls of levels in the standard text format."""

import itertools
import re

import numpy as np
from scipy import ndimage

from jaxrl.errors import UserError
from jaxrl.system.files import user_path

_ROW = re.compile(r"[#@+$*.pPbB _-]*#[#@+$*.pPbB _-]*")
_PLAYER = "@+pP"
# A line that begins like a row was meant as one, and passing over it would split its level in two.
_ALMOST_A_ROW = re.compile(r"[ _\t-]*#.*#|.*\d#.*#")


def read_walls(path: str) -> np.ndarray:
    """Reads a file of levels, and returns their walls.

    Lines that are not rows of a level, such as titles and comments, separate the levels.

    Returns:
        Bool `(levels, height, width)`, true for walls and all cells outside them. Smaller levels
        are padded with walls.
    """
    try:
        content = user_path(path).read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read the levels in {path}: {error.strerror}.") from error
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    lines = content.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines()
    rows = [(number, line.partition(";")[0].rstrip()) for number, line in enumerate(lines, start=1)]
    for number, line in rows:
        if _ALMOST_A_ROW.fullmatch(line) and not _ROW.fullmatch(line):
            raise UserError(
                f"Line {number} of {path} has other characters than #@+$*. and spaces. Comments "
                "begin with a semicolon, and run lengths must be written out."
            )
    groups = itertools.groupby(rows, lambda row: _is_row_of_a_level(row[1]))
    blocks = (list(group) for is_level, group in groups if is_level)
    levels = [_walls(path, block) for block in blocks if len(block) > 1]  # one row is a divider
    if not levels:
        raise UserError(f"{path} holds no level. Walls are #, and the player is @.")
    shape = np.max([level.shape for level in levels], axis=0)
    walls = np.ones((len(levels), *shape), bool)
    for padded, level in zip(walls, levels, strict=True):
        padded[: level.shape[0], : level.shape[1]] = level
    return walls


def _is_row_of_a_level(line: str) -> bool:
    return line.count("#") > 1 and bool(_ROW.fullmatch(line))


def _walls(path: str, rows: list[tuple[int, str]]) -> np.ndarray:
    """Returns the cells of one level that the player cannot reach, given its numbered lines."""
    width = max(len(line) for _, line in rows)
    cells = np.array([list(line.ljust(width)) for _, line in rows])
    regions, _ = ndimage.label(np.pad(cells != "#", 1, constant_values=True))
    outside, regions = regions[0, 0], regions[1:-1, 1:-1]
    inside = (regions != 0) & (regions != outside)
    if (is_player := np.isin(cells, list(_PLAYER))).any():
        inside &= np.isin(regions, regions[is_player])
    if not inside.any():
        raise UserError(f"The level at line {rows[0][0]} of {path} is not closed by walls.")
    return ~inside
