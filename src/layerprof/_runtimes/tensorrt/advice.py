"""What to change for TensorRT, for each finding."""

from ..._model.situation import LESS_WORK, Advice, Situation


def advise(finding: str, case: Situation) -> Advice | None:
    if finding in ("where the time is", "float32 products", "dominant layer") and case.is_about_products:
        return _lower_precision(case)
    if finding in ("conversions", "quantisation overhead") and case.is_quantised:
        return Advice(
            "Precision changes between layers. Quantise both inputs of each addition, so that values stay in int8, and "
            "give inputs in the engine's own format, with trtexec's --inputIOFormats."
        )
    if finding == "conversions":
        return Advice("Give inputs and outputs in the engine's own format: see trtexec's --inputIOFormats.")
    if finding == "swarm of tiny operators":
        return Advice("Launch them as one graph, with trtexec's --useCudaGraph, or use a larger batch.")
    return None


def _lower_precision(case: Situation) -> Advice:
    if case.precision is None:
        return Advice("If the engine is in float32, build it in float16, with trtexec's --fp16.")
    if case.precision in ("float32", "tf32"):
        return Advice("Build the engine in float16, with trtexec's --fp16, and check the outputs.")
    if case.is_quantised:
        return LESS_WORK
    return Advice("Quantise the model to int8, with QuantizeLinear nodes, and build it with trtexec's --int8.")
