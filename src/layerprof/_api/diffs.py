"""Comparing two profiles."""

import warnings

import polars as pl

from .._analysis.diff.compare import compare
from .._model.errors import unknown
from .profiles import Profile, StrPath, load

GROUPINGS = ("layers", "modules", "categories")


def diff(a: Profile | StrPath, b: Profile | StrPath, by: str = "layers") -> pl.DataFrame:
    """What changed from `a` to `b`, largest change first: the rows that `layerprof diff` prints.

    Reasons for care, such as unrelated models or different machines, are raised as warnings.
    """
    if by not in GROUPINGS:
        raise unknown("grouping", by, GROUPINGS)
    first, second = (side if isinstance(side, Profile) else load(side) for side in (a, b))
    comparison = compare(first._recording, second._recording, by)
    for note in comparison.notes:
        if note.warning:
            warnings.warn(note.text, stacklevel=2)
    return comparison.table.frame
