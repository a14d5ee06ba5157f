"""JAX, whose traces are XSpaces."""

from ..base.runtime import Runtime
from . import live, operators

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
    # XLA has already chosen the layouts and fused what it can.
    remedies={
        "slow convolution": "Try fewer channels here, or a smaller image.",
        "slow pooling": "Try a smaller window, or a strided convolution in its place.",
        "slow layer": "See its sources column for the operations in it, and try other ones or a larger batch.",
        "conversions": "Keep one type through the function. On a CPU, XLA widens 16-bit floats for many operations, so "
        "try float32.",
        "swarm": "Replace the Python loop that makes them with jax.vmap, or use a larger batch.",
        "ranges": "Name the parts of the function with jax.named_scope, and see --table modules.",
        "memory": "XLA plans memory for a whole program: see jax.jit(f).lower(...).compile().memory_analysis().",
        "roofline": "Use layerprof run, or open the .xplane.pb file, which has the HLO that FLOPs are counted from.",
        "host-bound": "Use a larger batch, put the whole step in one jax.jit, and read no result inside the loop.",
        "graph replay": "For their instructions, set XLA_FLAGS=--xla_gpu_enable_command_buffer= to turn graphs off.",
        "recompiles": "Set JAX_EXPLAIN_CACHE_MISSES=1 to see why. Call jax.jit once, outside the step, and keep shapes "
        "and static arguments fixed.",
    },
)
