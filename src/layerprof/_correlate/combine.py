"""When several files are one profile: the ranks of a job, or a timed trace and its counters."""

from collections.abc import Sequence

import polars as pl

from layerprof_probe.protocol.notes import Note

from .._model.recording import Recording
from .._model.trace import end_ns
from . import notes
from .merge import merge

MOST_APART_NS = 10 * 60 * 10**9


def as_ranks(recordings: Sequence[Recording]) -> Recording | None:
    ranks = [each.manifest.rank for each in recordings]
    if len(ranks) < 2 or None in ranks or len(set(ranks)) < len(ranks) or len(job_sizes(recordings)) > 1:
        return None
    whole = _merged_by_steps(sorted(recordings, key=lambda each: each.manifest.rank or 0))
    whole.manifest.rank = None
    accelerated = [each.manifest for each in recordings if each.manifest.on_accelerator]
    if 0 < len(accelerated) < len(ranks):
        whole.manifest.device, whole.manifest.device_name = accelerated[0].device, accelerated[0].device_name
        whole.manifest.notes.append(notes.ranks_without_gpu(len(accelerated), len(ranks)))
    elif different_jobs := _why_not_one_job(recordings):
        whole.manifest.notes.append(different_jobs)
    return whole


def _merged_by_steps(ranks: Sequence[Recording]) -> Recording:
    """One rank's whole trace must not be averaged with another's steps."""
    stepped = [each for each in ranks if each.manifest.marks_steps]
    if len(stepped) in (0, len(ranks)):
        return merge(ranks)
    others = [each for each in ranks if each not in stepped]
    whole = merge([*stepped, *(each.replace(steps=each["steps"].with_columns(complete=False)) for each in others)])
    whole.manifest.notes.append(notes.ranks_without_steps([each.manifest.rank or 0 for each in others]))
    return whole


def job_sizes(recordings: Sequence[Recording]) -> list[int]:
    return sorted({each.manifest.world_size for each in recordings if each.manifest.world_size})


def _why_not_one_job(recordings: Sequence[Recording]) -> Note | None:
    types = [set(each["layers"]["type"]) for each in recordings]
    if any(len(each & types[0]) < len(each | types[0]) / 2 for each in types):
        return notes.ranks_ran_different_layers()
    times = pl.concat(each["steps"].select(first=pl.col("start_ns").min(), last=end_ns.max()) for each in recordings)
    apart = times.select(pl.col("first").max() - pl.col("last").min()).item() or 0
    if apart > MOST_APART_NS and not any(each.saved for each in recordings):
        return notes.ranks_recorded_apart(minutes=apart / 6e10)
    return None


def with_counters(recordings: Sequence[Recording]) -> Recording | None:
    """Times come only from the timed profile. The counters are matched to its kernels when they are read.

    Several files of counters must be of the same launches.
    """
    counted = [each for each in recordings if each["counters"].height]
    timed = [each for each in recordings if each not in counted]
    launches = {tuple(each["counters"].select("launch", "kernel").unique().sort("launch").rows()) for each in counted}
    if len(launches) != 1:
        return None
    with_times = max(counted, key=lambda each: each["timings"]["device_ns"].count())
    if len(timed) > 1:
        whole = as_ranks(timed)
    elif timed:
        whole = timed[0]
    else:
        whole = with_times
    counters = pl.concat(each["counters"] for each in counted).unique(
        ["launch", "name"], keep="first", maintain_order=True
    )
    return whole.replace(counters=counters) if whole else None
