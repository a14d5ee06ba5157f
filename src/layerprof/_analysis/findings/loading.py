"""A script's data loading, as the cost model takes it."""

from layerprof_probe.protocol.messages import RangeKind

from ..._model.loading import Loading
from ..._model.recording import Recording
from ..._runtimes import runtime
from ..tables.ranges import range_times
from ..tables.summary import figures


def loading(recording: Recording) -> Loading | None:
    manifest, summary = recording.manifest, figures(recording)
    loader = manifest.usage and manifest.usage.loader
    waits = range_times(recording).filter(kind=RangeKind.DATA, name=runtime(manifest.runtime).data_range_name)
    if not (loader and manifest.machine and manifest.machine.cores and summary.latency_us and waits.height):
        return None
    wait_us, batches = waits.select("self_us", "calls").row(0)
    cores = max(1, manifest.machine.cores // (manifest.world_size or 1))
    busy_cores = 1 if manifest.runs_on_device else manifest.threads or 1
    return Loading(loader, summary.latency_us, wait_us or 0, batches or 1, cores, busy_cores)
