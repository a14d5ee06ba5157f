"""What to change in JAX, for each finding. XLA has already chosen the layouts and fused what it can."""

from ..._model.situation import LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind, Missing

_SPLIT_STATE = "With NNX, give jax.jit the state from nnx.split, since nnx.jit walks the modules in every call."
REMEDIES = {
    FindingKind.TOO_MANY_THREADS: "Set PJRT_NPROC={cores} before Python starts.",
    FindingKind.CONVERSIONS: "Keep one type through the function. On a CPU, XLA widens 16-bit floats, so try float32.",
    FindingKind.SLOW_CODE: "Do it less often, for a whole batch, or in another process. Any calls of JAX in it, such "
    "as an Optax update, belong in the jax.jit of the step.",
    FindingKind.TINY_OPERATORS: "Use a larger batch. If a loop with independent turns makes them, use jax.vmap.",
    FindingKind.FRAMEWORK_OVERHEAD: f"Use a larger batch, and put the whole step in one jax.jit. {_SPLIT_STATE}",
    FindingKind.HOST_BOUND: "Use a larger batch, put the whole step in one jax.jit, and read no result "
    "inside the loop.",
    FindingKind.RECOMPILES: "Set JAX_EXPLAIN_CACHE_MISSES=1 to see why. Call jax.jit once, outside the "
    "step, and keep shapes "
    "and static arguments fixed.",
}
HOW_TO_CAPTURE = {
    Missing.RANGES: "Name the parts of the function with jax.named_scope, and see --table modules.",
    Missing.MEMORY: "XLA plans memory for a whole program: see jax.jit(f).lower(...).compile().memory_analysis().",
    Missing.SHAPES: "Use layerprof run, or open the .xplane.pb file, which has the HLO that FLOPs are counted from.",
    Missing.GRAPH_OPERATORS: "For their instructions, set XLA_FLAGS=--xla_gpu_enable_command_buffer= to "
    "turn graphs off.",
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    if finding is FindingKind.SLOW_CODE and situation.slow_location.startswith("flax/nnx/"):
        return Advice(_SPLIT_STATE)
    if finding not in (
        FindingKind.WHERE_THE_TIME_IS,
        FindingKind.FLOAT32_PRODUCTS,
        FindingKind.DOMINANT_LAYER,
        FindingKind.UNFUSED_OPERATORS,
    ):
        return None
    if not situation.is_about_products:
        return Advice("See the sources column for the operations here, and use fewer or simpler ones.")
    # On a CPU, XLA widens 16-bit products to float32, so a lower precision gains nothing.
    if situation.on_accelerator and (half := situation.faster_half):
        return Advice(f"Compute in {half}: give a Flax module dtype=jnp.{half}, or convert the arrays.")
    return LESS_WORK
