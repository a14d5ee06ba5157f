"""A tool's table of layers inside a log, as people paste it: with colour codes, prefixes and other output around it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeVar

import polars as pl

from .._model.errors import InputError
from .._model.manifest import Manifest
from .._model.schema import LayerKind, SpanKind, numbered
from .._model.trace import SUBJECTS, Trace, only_declared
from . import notes
from .source import Source

#: Bounded, so that a search stays linear and a value stays finite.
NUMBER = r"\d{1,12}(?:\.\d{1,20})?(?:e[-+]?\d\d?)?"
MOST_NS = 2**62
MOST_LINES = 10_000_000
#: A serial console drops a few into text. More in the first kilobyte mean a binary file.
_STRAY_NULS = 8
_LONGEST_MARK = 256
_LONGEST_PREFIX = 400
#: A document, and not a log whose first line happens to be JSON.
_JSON = re.compile(rb'\s*+(\[\s*+\{|\{\s*+"(?![^\n]*\}\r?\n\s*+[^\s{"}\]]))')
#: Terminals' control sequences. Some CI viewers show the escape character as text.
_COLOUR = re.compile(r"(?:[\x1b␛]|\^\[)(?:\[[0-9;?]{0,40}[A-Za-z]|\(B)")

Row = TypeVar("Row")


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class Layer:
    """One row. Its time is that of a whole run."""

    name: str
    time_ns: float
    type: str | None = None
    sources: list[str] | None = None
    inserted: bool | None = None
    runtime_name: str | None = None
    dtype: str | None = None
    kernel: str | None = None


def mentions(source: Source, marks: re.Pattern[bytes]) -> bool:
    """Whether the file is text with one of a tool's marks anywhere in it."""
    if _JSON.match(source.head) or source.head[:1024].count(b"\0") > _STRAY_NULS:
        return False
    tail, count = b"", 0
    for chunk in source.again().chunks():
        if (count := count + chunk.count(b"\n")) >= MOST_LINES:
            raise _too_long(source)
        window = tail + chunk
        if marks.search(window):
            return True
        tail = window[-_LONGEST_MARK:]
    return False


def lines(source: Source) -> list[Line]:
    """Those that are not blank."""
    counts = accumulate(chunk.count(b"\n") for chunk in source.again().chunks())
    if any(count >= MOST_LINES for count in counts):
        raise _too_long(source)
    text = _COLOUR.sub("", source.text()).replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
    return [Line(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _too_long(source: Source) -> InputError:
    return source.broken(f"has over {MOST_LINES:,} lines, the limit for a log. Keep the part that has the table.")


def run_around(log: Sequence[Line], number: int, first_line: str) -> str:
    """The output of the one run that a line belongs to, so that another run's figures are not taken for its own."""
    starts = [line.number for line in log if first_line in line.text]
    start = max((each for each in starts if each <= number), default=0)
    end = min((each for each in starts if each > number), default=log[-1].number + 1)
    return "\n".join(line.text for line in log if start <= line.number < end)


def stated(text: str, pattern: str) -> str | None:
    """The pattern's group, where it first matches."""
    found = re.search(pattern, text)
    return found[1].strip() if found else None


def prefix_like(example: str) -> re.Pattern[str]:
    """Matches what stands before each line of a table, from one example. Words and numbers may differ, as times do."""
    parts = re.findall(r"(\w+)|(\S)", example[:_LONGEST_PREFIX])
    return re.compile("".join(r"\s*+" + (r"\w++" if word else re.escape(mark)) for word, mark in parts))


def rows(
    source: Source, manifest: Manifest, table: Iterable[Line], prefix: str, parse: Callable[[str], Row | None]
) -> list[Row]:
    """The lines that `parse` takes for rows, once their prefix is off. Others are left out, with a warning."""
    pattern = prefix_like(prefix)
    found, bare, others = [], [], []
    for number, text in table:
        start = pattern.match(text)
        content = text[start.end() if start else 0 :].strip()
        if not content:
            continue
        row = parse(content)
        if row is None:
            others.append(number)
            continue
        found.append(row)
        if not start:
            bare.append(number)
    if 0 < len(bare) < len(found):
        raise source.broken(
            f"line {bare[0]}: the row lacks the prefix of the others, so lines may have been wrapped. "
            "Redirect the tool's output to a file."
        )
    warn_of_other_lines(manifest, others)
    return found


def warn_of_other_lines(manifest: Manifest, numbers: Sequence[int]) -> None:
    if numbers:
        manifest.notes.append(notes.lines_are_not_rows(len(numbers), numbers[0]))


def several_runs(source: Source, tool: str, numbers: Sequence[int]) -> InputError:
    listed = ", ".join(map(str, numbers[:5])) + (", …" if len(numbers) > 5 else "")
    return source.broken(
        f"holds the tables of {len(numbers):,} runs of {tool}, at lines {listed}. Save each run in a file of its own."
    )


def trace(source: Source, manifest: Manifest, layers: Sequence[Layer]) -> Trace:
    """A kernel that a row names has the row's time."""
    if sum(layer.time_ns for layer in layers) > MOST_NS:
        raise source.broken("has times that are too large to be real. Record it again.")
    if not source.encoding.startswith("utf") and not all(layer.name.isascii() for layer in layers):
        manifest.notes.append(notes.encoding_guessed(source.encoding))
    schema = {name: SUBJECTS.get(name, pl.String) for name in Layer.__annotations__} | {"time_ns": pl.Float64}
    frame = pl.DataFrame({name: [getattr(layer, name) for layer in layers] for name in schema}, schema=schema)
    # Means have parts of a nanosecond. Rounding their running sum keeps the total exact.
    elapsed = pl.col("time_ns").cum_sum().round()
    frame = numbered(frame, "subject").with_columns(duration_ns=elapsed - elapsed.shift(fill_value=0))
    kernels = frame.drop_nulls("kernel").select("subject", "duration_ns", name="kernel", kind=pl.lit(SpanKind.KERNEL))
    side = "device_ns" if manifest.on_accelerator else "host_ns"
    subjects = frame.with_columns(pl.col("duration_ns").alias(side), kind=pl.lit(LayerKind.NODE))
    return Trace(manifest, kernels if kernels.height else pl.DataFrame(), only_declared(subjects, SUBJECTS))
