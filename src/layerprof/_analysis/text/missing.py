"""What a source lacks, in words, and the change to the recording that would give it."""

from ..._model.recording import Recording
from ..._model.topics import Missing
from ..measures.contents import lacks
from .advice import how_to_capture

#: What it is called, and how to get it where the runtime has no way of its own.
_WORDS = {
    Missing.DEVICE_ACTIVITY: ("kernels (all times are the host's)", "Record the device's activity too."),
    Missing.WHOLE_STEPS: (
        "whole steps (many kernels were lost)",
        "Record fewer steps, and synchronise before the profiler stops.",
    ),
    Missing.OPERATORS: ("operators", "Record the host's activity too, or mark ranges in the code."),
    Missing.STEADY_STATE: ("a steady state", "Start the profiler after a few steps."),
    Missing.STEPS: ("steps (none marked or found, so it is one stretch)", "Record several steps, and mark each."),
    Missing.SHAPES: ("shapes", "For FLOPs, profile the model with layerprof run."),
}


def listed(recording: Recording) -> str:
    return "; ".join(_WORDS[each][0] for each in lacks(recording))


def remedy(recording: Recording) -> str:
    """For what matters most."""
    first = lacks(recording)[0]
    return how_to_capture(recording, first, _WORDS[first][1])


def why_no_findings(recording: Recording) -> str:
    return f"This source cannot tell where time goes. It lacks {_WORDS[lacks(recording)[0]][0]}. {remedy(recording)}"
