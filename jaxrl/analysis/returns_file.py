"""Reads a `<seed>.txt` of `step return` lines, also as other people's scripts write them."""

import math
import re
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.types import Row

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_returns(path: Path) -> list[Row]:
    """Returns the file's rows in step order, with None for a return that is not finite.

    A step that appears twice, as after a resume, gets its later value. Comments, a header and a
    last line that stops after its step are skipped.

    Raises:
        UserError: If the file cannot be read, or any other line is not a step and a return.
    """
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    returns: dict[int, float] = {}
    lines = text.splitlines()
    for number, line in enumerate(lines, start=1):
        line = line.partition("#")[0].strip()
        is_header = not returns and line[:1].isalpha() and number < len(lines)
        is_half_written = number == len(lines) and line.isdigit() and not text.endswith("\n")
        if not line or is_header or is_half_written:
            continue
        try:
            step, value = _parse(line)
        except ValueError:
            raise UserError(
                f"Line {number} of {path} is {line[:40]!r}, and not a step and a return, as in "
                "'5000 12.3'. Repair or delete that line."
            ) from None
        returns[step] = value
    return [
        {"step": step, "return": value if math.isfinite(value) else None}
        for step, value in sorted(returns.items())
    ]


def _parse(line: str) -> tuple[int, float]:
    cells = re.split(r"[,;]?\s+|;", line)
    step, value = cells if len(cells) > 1 else line.split(",")
    # In 1,234 or a step of 1.000, the mark could part either decimals or thousands.
    is_in_doubt = _THOUSANDS.fullmatch(value) or _THOUSANDS.fullmatch(step.replace(".", ","))
    if is_in_doubt or float(step) < 0 or not float(step).is_integer():
        raise ValueError(line)
    return int(float(step)), float(value.replace(",", "."))
