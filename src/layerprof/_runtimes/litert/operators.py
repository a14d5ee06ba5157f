"""What a row's type and name say about its operator: a built-in one, one inside a delegate, or a whole partition."""

import re

from ..._decode.logs import Layer
from ..._model.dtypes import canonical

#: Types that the shared words miss or mistake. Those not in capitals are XNNPACK's or the GPU delegate's.
_TYPES = {
    "activation": ["LOGISTIC", "RELU_N1_TO_1", "RELU_0_TO_1", "Clamp"],
    "normalization": ["L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION"],
    "recurrent": ["SVDF"],
    "reduction": ["SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "UNIQUE", "TFLite_Detection_PostProcess"],
    "elementwise": ["ATAN2", "Binary Elementwise", "Unary Elementwise", "Square Root", "Reciprocal Square Root"],
    "movement": ["PADV2", "REVERSE_V2", "DENSIFY", "BITCAST", "DYNAMIC_UPDATE_SLICE"],
    "control": ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"],
}
CATEGORIES = {name: category for category, names in _TYPES.items() for name in names}

#: XNNPACK's signed, unsigned, per-channel and dynamically quantised integers. X8 and X32 give only a size.
_QUANTISED = {"QS8": "int8", "QC8": "int8", "QD8": "int8", "QP8": "int8", "QU8": "uint8", "QDU8": "uint8"}
_XNNPACK = re.compile(r"([^(]++)\((?:N[A-Z]*+)((?:,? ++\w++)*+)\)")
_INNER = "Delegate/"


def is_partition(type_name: str) -> bool:
    return "delegate" in type_name.lower() or type_name in ("edgetpu-custom-op", "ethos-u", "DISPATCH_OP")


def is_on_cpu(type_name: str, name: str) -> bool:
    if name.startswith(_INNER):
        return _XNNPACK.match(type_name) is not None
    return not is_partition(type_name) or "XNNPack" in type_name or "Flex" in type_name


def is_operator(name: str) -> bool:
    """Whether a name is one that LiteRT gives an operator."""
    return name.startswith(("[", _INNER))


def layer(type_name: str, name: str, time_ns: float) -> Layer:
    if name.startswith(_INNER):
        return _inside_delegate(type_name, name, time_ns)
    if not name.startswith("["):
        return Layer(name, time_ns, type_name, inserted=True)
    # An operator goes by its outputs: [a, b]:index. The converter joins the names of all that it fused with ";".
    outputs = re.sub(r"\](:\d+)?$", "", name[1:])
    sources = list(dict.fromkeys(filter(None, re.split(";|, ", outputs))))
    first = sources[0] if sources else name
    if is_partition(type_name):
        return Layer(f"{first} (delegate partition)", time_ns, type_name, runtime_name=name)
    return Layer(first, time_ns, type_name, sources or None, inserted=False, runtime_name=name)


def _inside_delegate(label: str, name: str, time_ns: float) -> Layer:
    """XNNPACK writes `Convolution (NHWC, F32) IGEMM`, and the GPU delegate `convolution_2d 0 -> relu 1`."""
    if found := _XNNPACK.match(label):
        element = next(iter(found[2].replace(",", " ").split()), "")
        return Layer(name, time_ns, found[1].strip(), dtype=_QUANTISED.get(element) or canonical(element), kernel=label)
    return Layer(name, time_ns, re.split(r" \d| ->|\(", label)[0] or label, kernel=label)
