"""How to record what a source lacks, in the way that fits its runtime."""

from ..._model.recording import Recording
from ..._model.topics import Missing
from ..._runtimes import runtime


def how_to_capture(recording: Recording, missing: Missing, otherwise: str) -> str:
    own = runtime(recording.manifest.runtime)
    return own.how_to_capture.get(missing) or own.remedies.get(missing, otherwise)
