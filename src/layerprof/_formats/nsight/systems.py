"""Nsight Systems' SQLite export, with NVTX ranges as layers and the processes that did the work as ranks."""

import sqlite3
from contextlib import closing

import polars as pl

from layerprof_probe.protocol.notes import Note

from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind
from ..._model.trace import Trace, on_device
from ..._runtimes.pytorch import names
from . import notes, ranges
from .database import MAGIC, Export, connect


def recognises(source: Source) -> bool:
    if not source.magic.startswith(MAGIC):
        return False
    try:
        with closing(connect(source)) as database:
            return Export(database).is_nsight
    except (sqlite3.Error, UnicodeDecodeError):
        # Whose it is cannot be told, and `read` says that it is damaged.
        return True


def read(source: Source, manifest: Manifest) -> Trace:
    try:
        with closing(connect(source)) as database:
            export = Export(database)
            events = ranges.with_owners(export.events(manifest), export.domain_names())
            manifest.device_name = export.device_name()
            unread = _unread_warning(export.unread_work())
    except (sqlite3.Error, TypeError, OverflowError, UnicodeDecodeError, pl.exceptions.PolarsError) as error:
        raise source.broken(
            f"is a damaged SQLite file ({str(error).splitlines()[0][:100]}). Export it again."
        ) from None
    if (events["kind"] == SpanKind.LAUNCH).all():
        advice = "Record while the model runs, with: nsys profile -t cuda,nvtx"
        if unread:
            advice = f"{unread.text} {advice}"
        raise source.broken(f"has no kernel and no range (NVTX). {advice}")
    if unread:
        manifest.notes.append(unread)
    has_work = events.select(on_device.any()).item()
    manifest.device, manifest.launch_times = "cuda" if has_work else None, not has_work

    events = _without_helpers(events, manifest)
    steps = names.steps(events)
    if not steps.height:
        events, steps = ranges.with_iterations(events, manifest)
    events = ranges.without_inner_domains(events, manifest)

    labels = events["name"].filter(events["kind"] == SpanKind.MODULE).unique(maintain_order=True)
    subject = pl.col("name").to_physical().replace_strict(labels.to_physical(), range(len(labels)), default=None)
    events = events.with_columns(**names.flags(events), subject=pl.when(ranges.is_range).then(subject))
    subjects = labels.cast(pl.String).to_frame("label").with_columns(type="label", is_range=True)
    return Trace(
        manifest,
        events,
        subjects,
        is_nested=True,
        layer_types=names.layer_types(events),
        start_up_causes=names.START_UP,
        steps=steps,
    )


def _unread_warning(counts: dict[str, int]) -> Note | None:
    return notes.device_activity_not_read(list(counts), list(counts.values())) if counts else None


def _without_helpers(events: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """The tool follows launchers and data loaders too. As ranks, they would lower every mean.

    The ranks are the processes that ran kernels. With none, those that copied; with none, those that marked ranges.
    """
    kind, process = pl.col("kind"), pl.col("process")
    signs_of_work = (kind == SpanKind.KERNEL, on_device, kind != SpanKind.LAUNCH)
    working = (events.select(process.filter(sign).unique()).to_series() for sign in signs_of_work)
    is_rank = process.is_in(next(found for found in working if len(found)).implode())
    helpers = events.filter(~is_rank)
    if not helpers.height:
        return events
    processes = helpers["process"].n_unique()
    copies = helpers.filter(on_device)
    if copies.height:
        microseconds = int(copies["duration_ns"].sum()) / 1000
        manifest.notes.append(notes.copying_processes_left_out(processes, copies.height, microseconds))
    else:
        manifest.notes.append(notes.helper_processes_left_out(processes))
    return events.filter(is_rank)
