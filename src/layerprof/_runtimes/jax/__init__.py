"""JAX, whose traces are XSpaces."""

from ..base.runtime import Runtime
from . import advice, live, operators

RUNTIME = Runtime(
    title="JAX",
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
)
