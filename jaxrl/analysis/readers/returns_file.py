"""Reads a `<seed>.txt` of `step return` lines, also as other people's scripts write them."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxrl.system import console
from jaxrl.system.files import bad_line, read_text
from jaxrl.types import Row

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_CLASSIC = re.compile(r"\d+ -?\d+\.\d")  # as jaxrl and the original script write a line
# A line that stops before its return has a digit, or within the exponent of that.
_UNFINISHED = re.compile(r"\d[\d.e+]*[\s,;]*(-|[\d.-]+e[+-]?)?")


def read_returns(path: Path, note: Callable[[str], None] = console.note) -> list[Row]:
    """Returns the file's rows in step order, with None for a return that is not finite.

    A step that appears twice, as after a resume, gets its later value. Comments and a header are
    skipped. A last line without its newline may be cut short, which the other lines help to judge.

    Args:
        path: The file.
        note: Is told if the last line is left out as cut short, or is kept although it may be.

    Raises:
        UserError: If the file cannot be read, or any other line is not a step and a return.
    """
    text = read_text(path)
    lines = text.splitlines()
    returns: dict[int, float] = {}
    earlier: list[str] = []  # the lines that show how returns are written
    for number, whole_line in enumerate(lines, start=1):
        line = whole_line.partition("#")[0].replace('"', "").strip().rstrip(",; \t")
        is_header = not returns and line[:1].isalpha() and number < len(lines)
        if not line or is_header:
            continue
        is_open = number == len(lines) and not text.endswith("\n")
        stops_in_return = is_open and "#" not in whole_line and whole_line[-1] not in ' \t";'
        if (is_open and _UNFINISHED.fullmatch(line)) or (
            stops_in_return and _is_cut(line, earlier)
        ):
            note(
                f"{path} is cut short, so its last line, {line!r}, is left out. If that is a "
                "whole line, end it with a newline."
            )
            continue
        try:
            step, value = _parse(line)
        except ValueError:
            problem = f"is {line[:40]!r}, and not a step and a return, as in '5000 12.3'"
            raise bad_line(path, number, line, problem) from None
        if stops_in_return and _may_be_cut(line, earlier):
            note(
                f"{path} ends in {line!r} with no newline. That line is counted, but may be cut "
                "short. If it is whole, end it with a newline."
            )
        returns[step] = value
        if math.isfinite(value):
            earlier.append(line)
    return [
        {"step": step, "return": value if math.isfinite(value) else None}
        for step, value in sorted(returns.items())
    ]


def _is_cut(line: str, earlier: Sequence[str]) -> bool:
    """Returns whether the line falls short of a format that all earlier lines keep to."""
    lengths = set(map(_fraction_length, earlier))
    is_formatted = len(lengths) == 1 and (len(earlier) > 1 or _CLASSIC.fullmatch(earlier[0]))
    return bool(is_formatted) and not line[-1].isalpha() and _fraction_length(line) < min(lengths)


def _may_be_cut(line: str, earlier: Sequence[str]) -> bool:
    """Returns whether the line's return has no decimal, or fewer than some earlier one."""
    longest = max([len(".0"), *map(_fraction_length, earlier)])
    return not line[-1].isalpha() and _fraction_length(line) < longest  # nan and inf are whole


def _fraction_length(line: str) -> int:
    """Returns how many characters follow the whole part of the return: 2 for '100 812.5'."""
    return len(_cells(line)[-1].lstrip("+-0123456789"))


def _cells(line: str) -> list[str]:
    cells = re.split(r"[,;]?\s+|;", line)
    return cells if len(cells) > 1 else line.split(",")


def _parse(line: str) -> tuple[int, float]:
    step, value = _cells(line)
    # In 1,234 or a step of 1.000, the mark could part either decimals or thousands.
    is_in_doubt = _THOUSANDS.fullmatch(value) or _THOUSANDS.fullmatch(step.replace(".", ","))
    if is_in_doubt or float(step) < 0 or not float(step).is_integer():
        raise ValueError(line)
    return int(float(step)), float(value.replace(",", "."))
