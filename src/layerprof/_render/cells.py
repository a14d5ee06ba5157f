"""Values as people read them."""

import re
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from layerprof_probe.protocol.amounts import quantity, size, three_digits

from .._model.columns import Column
from .._model.schema import Names, Shapes

UNKNOWN = "-"
# A long name with no separator is a kernel's, whose start says what it does.
_PATH = re.compile(r"(?=.*[./]|.{0,80}(_fwd|\d$))[^<(, ]*( [~!])?")
# Control characters would move the cursor, and the bidirectional ones would reorder what follows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def elide(text: str, width: int, is_name: bool = False) -> str:
    """The end of a name tells layers apart, so a path loses its start, and another name its middle."""
    if cell_len(text) <= width:
        return text
    if _PATH.fullmatch(text):
        return "…" + set_cell_size(text[::-1], width - 1)[::-1]
    end = set_cell_size(text[::-1], width // 2)[::-1] if is_name else ""
    return set_cell_size(text, width - 1 - cell_len(end)) + "…" + end


def shapes(listed: Sequence[Sequence[int]]) -> str:
    return ", ".join("×".join(map(str, shape)) or "scalar" for shape in listed)


def cell(value: Any, column: Column) -> str:
    if value is None:
        return UNKNOWN
    if column.dtype == Shapes:
        return shapes(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not column.numeric:
        return printable(", ".join(each or UNKNOWN for each in value) if column.dtype == Names else value)
    # XSP's headers name their unit, and its figures are shown as they are.
    if "(" in column.name or (column.name.startswith("layer_") and column.unit == "bytes"):
        return f"{value:.2f}" if column.unit == "%" or column.name == "duration (us)" else f"{value:.15g}"
    if column.unit in ("bytes", "FLOP"):
        return size(value) if column.unit == "bytes" else quantity(value)
    if column.unit in ("score", "nats"):
        return f"{value:.4g}"
    if column.unit in ("cos", "abs"):
        return f"{value:.6f}" if column.unit == "cos" else f"{value:.3g}"
    if isinstance(value, int):
        return str(value) if column.unit == "id" else f"{value:,}"
    return f"{value:,.1f}" if column.unit in ("µs", "%", "dB") else three_digits(value)
