"""The lines of code that rows are about."""

import polars as pl

from ..._model.recording import Recording


def with_code(frame: pl.DataFrame, recording: Recording) -> pl.DataFrame:
    """Adds the `code` at each row's hottest line, or else at its location."""
    lines = dict(recording["lines"].drop_nulls().rows())
    line = pl.coalesce(name for name in ("hottest_line", "location") if name in frame)
    return frame.with_columns(code=line.replace_strict(lines, default=None, return_dtype=pl.String))
