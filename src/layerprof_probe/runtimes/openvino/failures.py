"""From OpenVINO's errors to messages that name a cause and a remedy."""

from __future__ import annotations

import re
from pathlib import Path

from ...protocol.errors import Refusal
from . import IR_SUFFIX, WEIGHTS_SUFFIX

#: An error begins with the places in OpenVINO's source that it passed through.
_PLACE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:?")
#: As the ONNX reader, the IR reader and the CPU plugin say it.
_LACKING = re.compile(
    r"No conversion rule found for operations: (.+)"
    r"|Cannot create (\S+) layer .* from unsupported opset|doesn't contain the operation with type: (\S+)"
    r"|Unsupported operation of type: (\S+)"
)


def reason(error: BaseException) -> str:
    words = " ".join(_PLACE.sub("", str(error)).split())
    return words[:400].rstrip(". ") or type(error).__name__


def cannot_load(file: Path, error: BaseException) -> Refusal:
    is_ir, weights = file.suffix.lower() == IR_SUFFIX, file.with_suffix(WEIGHTS_SUFFIX)
    if found := _LACKING.search(str(error)):
        operator = next(filter(None, found.groups())).strip()
        other = "convert the model again without it" if is_ir else "use --runtime onnxruntime"
        return Refusal(
            f"{file} uses the operator {operator}, which this OpenVINO lacks. Try a later one (pip install -U "
            f"openvino), or {other}."
        )
    if is_ir and re.search(r"(?i)weights|bin file", reason(error).replace(str(file), "")):
        state = "is cut short, or is another model's" if weights.is_file() else "is missing"
        return Refusal(
            f"{file} has only the graph, and the file of its weights, {weights}, {state}. Copy it there, or write "
            "both files again with openvino.save_model."
        )
    if is_ir:
        remedy = "Check that it is a whole OpenVINO model, as ovc or openvino.save_model writes."
    else:
        remedy = "Check that it is whole and that any external data lies beside it, or use --runtime onnxruntime."
    return Refusal(f"OpenVINO cannot load {file}: {reason(error)}. {remedy}")
