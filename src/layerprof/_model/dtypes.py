"""One name and size for each element type, whatever a runtime calls it."""

import functools
import math
import re
from collections.abc import Sequence

#: An element of float4x2 is a pair of values, since PyTorch's shapes count the pairs.
BYTES = {
    "float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "float8": 1, "float4": 0.5, "float4x2": 1,
    "int64": 8, "int32": 4, "int16": 2, "int8": 1, "uint64": 8, "uint32": 4, "uint16": 2, "uint8": 1,
    "int4": 0.5, "uint4": 0.5, "bool": 1, "complex64": 8, "complex128": 16,
}  # fmt: skip
ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "mlfloat16": "float16",
    "fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16",
    "f64": "float64", "f32": "float32", "f16": "float16",
    "qint8": "int8", "quint8": "uint8", "qint32": "int32", "s8": "int8", "u8": "uint8", "s32": "int32", "byte": "uint8",
    "int4x2": "int4", "uint4x2": "uint4", "quint4x2": "uint4", "float4_e2m1fn_x2": "float4x2",
    "complex<float>": "complex64", "complex<double>": "complex128",
    "complexfloat": "complex64", "complexdouble": "complex128",
    "floatcomplex": "complex64", "doublecomplex": "complex128",
    # C++'s integers, as GCC, Clang and MSVC print them.
    "long": "int64", "long int": "int64", "long long": "int64", "long long int": "int64", "__int64": "int64",
    "int": "int32", "short": "int16", "short int": "int16", "signed char": "int8", "char": "int8",
}  # fmt: skip
#: Small floats have many layouts of one size: Float8_e4m3fn, FP8E5M2, E8M0, NVFP4.
_SMALL_FLOATS = {
    "float8": re.compile(r"(float8|(mx)?fp8|f8e|u?e4m3|e5m2|u?e8m0)\w*"),
    "float4": re.compile(r"(float4|(mx|nv)?fp4|f4)(_?e2m1(fn|x2)?)?|e2m1"),
}
#: MSVC writes `struct c10::Half` where other compilers write `c10::Half`.
_QUALIFIERS = re.compile(r"\b(struct|class) |\b\w+::|^(torch\.|dt_)")


@functools.lru_cache(maxsize=1024)
def canonical(name: str) -> str | None:
    """None for a type that is unknown, and for whatever is not a tensor's element type, such as a scalar argument."""
    if name in ("Int", "Bool", "Double"):  # PyTorch 1.x's names for scalar arguments
        return None
    words = _QUALIFIERS.sub("", name.lower()).split()
    word = " ".join(each for each in words if each != "unsigned")
    word = ALIASES.get(word, word)
    if "unsigned" in words:
        word = f"u{word}"
    if word in BYTES:
        return word
    return next((dtype for dtype, pattern in _SMALL_FLOATS.items() if pattern.fullmatch(word)), None)


def tensor_bytes(shapes: Sequence[Sequence[int]], dtypes: Sequence[str | None]) -> int | None:
    """The size of some tensors, or None if any one's is unknown."""
    if len(shapes) != len(dtypes) or not all(dtype in BYTES for dtype in dtypes):
        return None
    bits = sum(math.prod(shape) * round(8 * BYTES[str(dtype)]) for shape, dtype in zip(shapes, dtypes, strict=True))
    return -(-bits // 8) if 0 <= bits < 2**60 else None
