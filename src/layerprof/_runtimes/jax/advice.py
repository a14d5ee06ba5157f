"""What to change in JAX, for each finding. XLA has already chosen the layouts and fused what it can."""

from ..._model.situation import LESS_WORK, Advice, Situation

REMEDIES = {
    "too many threads": "Set PJRT_NPROC={cores} before Python starts.",
    "conversions": "Keep one type through the function. On a CPU, XLA widens 16-bit floats, so try float32.",
    "swarm of tiny operators": "Replace the loop that makes them with jax.vmap, or use a larger batch.",
    "framework overhead": "Use a larger batch, and put the whole step in one jax.jit. With NNX, give jax.jit the state "
    "from nnx.split, since nnx.jit walks the modules in every call.",
    "host-bound": "Use a larger batch, put the whole step in one jax.jit, and read no result inside the loop.",
    "recompiles": "Set JAX_EXPLAIN_CACHE_MISSES=1 to see why. Call jax.jit once, outside the step, and keep shapes "
    "and static arguments fixed.",
    "ranges": "Name the parts of the function with jax.named_scope, and see --table modules.",
    "memory": "XLA plans memory for a whole program: see jax.jit(f).lower(...).compile().memory_analysis().",
    "roofline": "Use layerprof run, or open the .xplane.pb file, which has the HLO that FLOPs are counted from.",
    "graph replay": "For their instructions, set XLA_FLAGS=--xla_gpu_enable_command_buffer= to turn graphs off.",
}


def advise(finding: str, case: Situation) -> Advice | None:
    if finding not in ("where the time is", "float32 products", "dominant layer", "unfused operators"):
        return None
    if not case.is_about_products:
        return Advice("See the sources column for the operations here, and use fewer or simpler ones.")
    # On a CPU, XLA widens 16-bit products to float32, so a lower precision gains nothing.
    if case.on_accelerator and (half := case.faster_half):
        return Advice(f"Compute in {half}: give a Flax module dtype=jnp.{half}, or convert the arrays.")
    return LESS_WORK
