"""Advice that fits a profile's runtime."""

from ..._model.recording import Recording
from ..._runtimes import runtime


def remedy(recording: Recording, topic: str, otherwise: str) -> str:
    """The `topic` is the name of a finding, or of a table that is missing."""
    return runtime(recording.manifest.runtime).remedies.get(topic, otherwise)
