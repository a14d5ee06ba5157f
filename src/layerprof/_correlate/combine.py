"""When several files are one profile: the ranks of a job, or a timed trace and its counters."""

from collections.abc import Sequence

import polars as pl

from .._model.recording import Recording
from .merge import merge


def as_ranks(recordings: Sequence[Recording]) -> Recording | None:
    ranks = [each.manifest.rank for each in recordings]
    if len(ranks) < 2 or None in ranks or len(set(ranks)) < len(ranks):
        return None
    whole = merge(sorted(recordings, key=lambda each: each.manifest.rank or 0))
    whole.manifest.rank = None
    accelerated = [each.manifest for each in recordings if each.manifest.on_accelerator]
    if 0 < len(accelerated) < len(ranks):
        whole.manifest.device, whole.manifest.device_name = accelerated[0].device, accelerated[0].device_name
        whole.manifest.warn(
            f"Only {len(accelerated)} of {len(ranks)} ranks record a GPU, and the others count as 0 in its mean times. "
            "If they used one too, leave their files out."
        )
        return whole.replace(timings=whole["timings"].with_columns(pl.col("device_ns", "busy_ns").fill_null(0)))
    return whole


def with_counters(recordings: Sequence[Recording]) -> Recording | None:
    """Times come only from the timed profile. The counters are matched to its kernels when they are read."""
    counted = [each for each in recordings if each["counters"].height]
    timed = [each for each in recordings if each not in counted]
    whole = timed[0] if len(timed) == 1 else as_ranks(timed)
    return whole.replace(counters=counted[0]["counters"]) if whole and len(counted) == 1 else None
