"""JAX, whose traces are XSpaces."""

from ..base.runtime import Runtime
from ..shared.xla import imported as xspace
from . import advice, live, operators

RUNTIME = Runtime(
    title="JAX",
    formats=[xspace.PROTOBUF, xspace.JSON],
    read_run=live.read,
    traced_form="the jitted function",
    operation=operators.operation,
    own_categories={
        "select": "elementwise",
        "select fusion": "elementwise",
        "select-and-scatter": "pooling",
        "reduce-window": "pooling",
        "reduce-window fusion": "pooling",
    },
    advise=advice.advise,
    remedies=advice.REMEDIES,
    how_to_capture=advice.HOW_TO_CAPTURE,
)
