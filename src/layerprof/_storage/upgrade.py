"""Brings a profile from an earlier release up to date as it is loaded, so that no other code knows its age.

A table or a column that was added later needs nothing here: it is empty, or null.
"""

from dataclasses import replace

import msgspec
import polars as pl

from layerprof_probe.protocol.note_kinds import model_not_seen
from layerprof_probe.protocol.notes import Note

from .._model.manifest import Cell, Manifest
from .._model.schema import DEVICE_KINDS

#: Notes had no kinds before 0.3. These are the ones that code looks for, by how their sentence began.
_KINDS_OF_OLD_NOTES = {"No model's call was seen:": model_not_seen.__name__}


def upgrade_manifest(manifest: Manifest) -> Manifest:
    return msgspec.structs.replace(
        manifest, notes=[_with_kind(note) for note in manifest.notes], cell=_with_reason(manifest.cell)
    )


def upgrade_table(name: str, stored: pl.DataFrame) -> pl.DataFrame:
    if name == "spans" and "device" not in stored and {"kind", "lane"} <= set(stored.columns):
        return _with_device(stored)
    return stored


def _with_reason(cell: Cell | None) -> Cell | None:
    """Before 0.3 a failed cell had only its whole error, which may end in a traceback."""
    if cell is None or cell.error is None or cell.reason is not None:
        return cell
    reason = cell.error.removesuffix("\nThe model failed, as shown above.").rpartition("\n")[2]
    return msgspec.structs.replace(cell, reason=reason)


def _with_kind(note: Note) -> Note:
    if note.kind:
        return note
    for beginning, kind in _KINDS_OF_OLD_NOTES.items():
        if note.text.startswith(beginning):
            return replace(note, kind=kind)
    return note


def _with_device(spans: pl.DataFrame) -> pl.DataFrame:
    """0.1 has a kernel's device only in the name of its lane, which is DEVICE/STREAM."""
    device = pl.col("lane").cast(pl.String).str.extract(r"^(\d+)/")
    on_device = pl.col("kind").cast(pl.String).is_in(DEVICE_KINDS)
    return spans.with_columns(device=pl.when(on_device).then(device))
