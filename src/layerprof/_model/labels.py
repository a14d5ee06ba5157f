"""The names that users give to ranges, which may hold a URL, a token or a path."""

import polars as pl

from layerprof_probe.protocol.privacy import MASK, SHORTEST_SEARCHED, secrets_in

from .recording import Recording
from .schema import SpanKind

#: The columns that can have a range's name.
_COLUMNS = {
    "spans": ["name"],
    "layers": ["name", "type", "parent"],
    "gaps": ["module"],
    "ranges": ["name", "within"],
    "totals": ["name"],
}


def labels(recording: Recording, pattern: str) -> list[str]:
    """Those that match."""
    marked = (recording[table].select("kind", "name").filter(kind=SpanKind.ANNOTATION) for table in ("spans", "totals"))
    names = pl.concat([each["name"].unique().cast(pl.String) for each in (*marked, recording["ranges"])])
    return names.filter(names.str.contains(pattern)).unique().to_list()


def without_secrets(recording: Recording) -> Recording:
    found = secrets_in(labels(recording, r"[=:@]|[\w-]{20}|Bearer"))
    secrets = [each for each in found if len(each) >= SHORTEST_SEARCHED]
    if not secrets:
        return recording
    masked = {
        table: recording[table].with_columns(
            pl.col(columns).cast(pl.String).str.replace_many(secrets, [MASK], leftmost=True)
        )
        for table, columns in _COLUMNS.items()
    }
    return recording.replace(**masked)
