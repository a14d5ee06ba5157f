"""Finds a thread of the script's that keeps its models waiting for Python's lock."""

from layerprof_probe.protocol.messages import Threads

from ..._model.topics import FindingKind
from ..text import advice, evidence
from .diagnosis import Diagnosis

NOTABLE_PCT = 10


def other_threads(diagnosis: Diagnosis) -> None:
    """The wait falls in whichever layers let go of the lock, so nothing else can be read from their times."""
    summary, threads = diagnosis.summary, diagnosis.manifest.other_threads or Threads()
    if not threads.busy or not threads.stopped_share or diagnosis.manifest.runs_on_device:
        return
    in_models_us = diagnosis.step_us - (summary.data_us or 0) - (summary.code_us or 0)
    cost_us = min(threads.stopped_share * in_models_us, threads.busy.share * diagnosis.step_us)
    pct, line = diagnosis.pct(cost_us), threads.busy.location
    if pct >= NOTABLE_PCT:
        seen = evidence.models_wait_for_thread(pct, diagnosis.basis, threads.busy.function, line)
        diagnosis.add(FindingKind.SLOW_CODE, seen, advice.BUSY_THREAD, [], pct, cost_us, location=line)
        diagnosis.take_framework_time()
        diagnosis.layers = diagnosis.layers.clear()
