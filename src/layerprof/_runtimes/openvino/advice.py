"""What to change for OpenVINO, for each finding."""

from ..._model.situation import LESS_WORK, Advice, Situation


def advise(finding: str, case: Situation) -> Advice | None:
    if finding in ("where the time is", "dominant layer") and case.is_about_products and case.precision:
        if half := case.faster_half:
            how = f"Set INFERENCE_PRECISION_HINT to {'bf16' if half == 'bfloat16' else 'f16'}, and check the outputs."
            return Advice(how, ("--with", f"dtype={half}"))
        if case.is_quantised or case.category == "attention":
            return LESS_WORK
        return Advice("Quantise it to int8, with nncf.quantize(model, dataset), and check the outputs.", ("int8.xml",))
    if finding == "emulated precision":
        return Advice("Set INFERENCE_PRECISION_HINT to f32.", ("--with", "dtype=float32"))
    return None
