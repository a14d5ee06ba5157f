"""The lines that oneDNN and MKL print for each call, as launches and kernels."""

import re
from collections.abc import Sequence

import polars as pl

from ..._model.schema import SpanKind
from ..._model.trace import EVENTS

_ONEDNN = re.compile(r"(?:onednn|dnnl)_verbose,.*?\bexec,cpu,([^,]*),([^,]*),.*,([\d.e+-]+)")
_MKL = re.compile(r"MKL_VERBOSE (\w+)\(.*\) ([\d.]+)(ns|us|ms|s) .*")
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


def events(printed: Sequence[tuple[int, str]], base_ns: int, lane: str) -> pl.DataFrame:
    """`printed` has the time at which each line was written, and `base_ns` is that of the trace's zero.

    A launch is an instant in the middle of its kernel, where the two clocks need agree least to find its operator.
    """
    rows = []
    for number, (written_ns, line) in enumerate((at, line) for at, text in printed for line in text.splitlines()):
        if found := _ONEDNN.fullmatch(line):
            name, duration = f"oneDNN {found[1]} {found[2]}", round(float(found[3]) * 1e6)
        elif found := _MKL.fullmatch(line):
            name, duration = f"MKL {found[1]}", round(float(found[2]) * _NANOSECONDS[found[3]])
        else:
            continue
        start = written_ns - base_ns - duration
        rows += [
            (SpanKind.LAUNCH, name, lane, start + duration // 2, 0, number),
            (SpanKind.KERNEL, name, "libraries", start, duration, number),
        ]
    schema = {name: EVENTS[name] for name in ("kind", "name", "lane", "start_ns", "duration_ns", "correlation")}
    return pl.DataFrame(rows, schema=schema, orient="row")
