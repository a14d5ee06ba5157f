"""What a source lacks. Findings and the summary both go by this."""

import polars as pl

from ..._correlate.assemble import GRAPH_REPLAY
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.topics import Missing


@derived
def lacks(recording: Recording) -> list[Missing]:
    """What matters most comes first."""
    manifest, layers = recording.manifest, recording["layers"]
    if manifest.is_live:
        return [Missing.DEVICE_ACTIVITY] if manifest.launch_times else []
    is_trace = bool(recording["spans"]["start_ns"].count())
    has_operators = layers.filter(pl.col("kind") != LayerKind.UNATTRIBUTED).height > 0
    has_shapes = recording["calls"]["input_shapes"].list.len().sum() or layers["output_shapes"].count()
    is_replayed = layers["parent"].is_in([GRAPH_REPLAY]).any()
    checks = {
        Missing.DEVICE_ACTIVITY: manifest.launch_times,
        Missing.WHOLE_STEPS: manifest.lost_kernels,
        Missing.OPERATORS: is_trace and not has_operators and not is_replayed,
        Missing.STEADY_STATE: manifest.start_up is not None and manifest.start_up.is_in_steps,
        Missing.STEPS: not manifest.marks_steps,
        Missing.SHAPES: is_trace and has_operators and not has_shapes,
    }
    return [missing for missing, is_missing in checks.items() if is_missing]
