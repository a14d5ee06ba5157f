"""Joins recordings of one model, from several passes, processes or ranks. They meet by layer, never by time."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
import polars as pl

from layerprof_probe.protocol.notes import Note

from .._model.recording import Recording
from .._model.schema import REFERENCES, SCHEMAS
from .identity import identify


def merge(recordings: Sequence[Recording]) -> Recording:
    """Where recordings disagree about a layer or about the manifest, the first to know is believed."""
    if len(recordings) == 1:
        return recordings[0]
    listed = pl.concat(each["layers"].with_columns(step=index) for index, each in enumerate(recordings))
    layers, layer = identify(listed)
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    offsets: Counter[str] = Counter()
    for recording in recordings:
        for name in SCHEMAS.keys() - {"layers"}:
            frame = recording[name]
            targets = REFERENCES | {"parent": "spans"}
            frame = frame.with_columns(
                pl.col(each) + offsets[targets[each]] for each in frame.columns if each in targets
            )
            parts[name].append(frame.with_columns(layer=layer.gather(frame["layer"])) if "layer" in frame else frame)
        offsets.update({name: recording[name].height for name in set(REFERENCES.values())})
    tables = {name: pl.concat(frames) for name, frames in parts.items()}
    tables["modules"] = tables["modules"].unique("name", keep="first", maintain_order=True)
    notes = _notes(recordings)
    variation = max((each.manifest for each in recordings), key=lambda manifest: manifest.steps_differ).variation
    manifest = msgspec.structs.replace(recordings[0].manifest, notes=notes, variation=variation)
    tables["lines"] = tables["lines"].unique("location", keep="first", maintain_order=True)
    whole = Recording(manifest, layers=layers, **tables)
    activities = defaultdict(list)
    for activity in (activity for recording in recordings for activity in recording.activities):
        activities[activity.manifest.activity].append(activity)
    whole.activities = [merge(alike) for alike in activities.values()]
    return whole


def keep_steps(recording: Recording, wanted: pl.Expr) -> Recording:
    """Drop the spans of the other steps. Their samples of layer time stay."""
    spans = recording["spans"]
    kept = spans["step"].is_in(recording["steps"].filter(wanted)["step"].implode())
    number = pl.select(pl.when(kept).then(kept.cum_sum().cast(pl.Int32) - 1)).to_series()
    spans = spans.filter(kept)
    links = ("span", "parent", "launched_by")
    messages = recording["messages"].with_columns(span=number.gather(recording["messages"]["span"]))
    return recording.replace(
        spans=spans.with_columns(number.gather(spans[name]).alias(name) for name in links),
        messages=messages.drop_nulls("span"),
    )


def from_zero(recording: Recording) -> Recording:
    """Count time from the start of the profile."""
    timed = ("steps", "spans", "timings")
    origin = pl.concat([recording[name].select(pl.col("start_ns").min()) for name in timed]).min().item()
    if not origin:
        return recording
    return recording.replace(**{name: recording[name].with_columns(pl.col("start_ns") - origin) for name in timed})


def _notes(recordings: Sequence[Recording]) -> list[Note]:
    """Each process of a run has its own figures for the same thing, and the first stands for all."""
    are_repeats = len({each["steps"]["process"].first() for each in recordings} - {None}) > 1
    first: dict[tuple[str, str], Note] = {}
    for recording in recordings:
        for note in recording.manifest.notes:
            first.setdefault((note.kind, repr(note.subjects) if are_repeats and note.kind else note.text), note)
    return list(first.values())
