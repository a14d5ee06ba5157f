"""What to change for OpenVINO, for each finding."""

from ..._model.situation import LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind, Missing

REMEDIES = {
    FindingKind.TOO_MANY_THREADS: "Set INFERENCE_NUM_THREADS to {cores}.",
}
HOW_TO_CAPTURE = {
    Missing.MEMORY: "OpenVINO does not report it by layer. For the sizes of outputs, use layerprof run.",
    Missing.SHAPES: "Use layerprof run on the .xml file, or on the ONNX file with --runtime openvino.",
    Missing.RANGES: "layerprof record does not follow OpenVINO's calls, so only the model itself can be profiled.",
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    if (
        finding in (FindingKind.WHERE_THE_TIME_IS, FindingKind.DOMINANT_LAYER)
        and situation.is_about_products
        and situation.precision
    ):
        if half := situation.faster_half:
            how = f"Set INFERENCE_PRECISION_HINT to {'bf16' if half == 'bfloat16' else 'f16'}, and check the outputs."
            return Advice(how, ("--with", f"dtype={half}"))
        if situation.is_quantised or situation.category == "attention":
            return LESS_WORK
        return Advice("Give layerprof tune the ONNX or PyTorch model that it came from, to try it in fewer bits.")
    if finding == FindingKind.EMULATED_PRECISION:
        return Advice("Set INFERENCE_PRECISION_HINT to f32.", ("--with", "dtype=float32"))
    return None
