"""One name and size for each element type, whatever a runtime calls it."""

import functools
import math
import re
from collections.abc import Sequence

BYTES = {
    "float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "float8": 1,
    "int64": 8, "int32": 4, "int16": 2, "int8": 1, "uint64": 8, "uint32": 4, "uint16": 2, "uint8": 1,
    "int4": 0.5, "uint4": 0.5, "bool": 1, "complex64": 8, "complex128": 16,
}  # fmt: skip
ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "mlfloat16": "float16",
    "fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "f32": "float32", "f16": "float16", "f64": "float64",
    "long": "int64", "long int": "int64", "long long": "int64", "__int64": "int64", "int": "int32",
    "short": "int16", "short int": "int16", "signed char": "int8", "char": "int8", "unsigned char": "uint8",
    "qint8": "int8", "quint8": "uint8", "qint32": "int32", "s8": "int8", "u8": "uint8", "s32": "int32",
    "complex<float>": "complex64", "complex<double>": "complex128",
}  # fmt: skip


@functools.lru_cache(maxsize=1024)
def canonical(name: str) -> str | None:
    """None for whatever is not a tensor's element type, such as a scalar argument."""
    if name in ("Int", "Bool", "Double"):  # PyTorch 1.x's names for scalar arguments
        return None
    word = re.sub(r"^(c10::|torch\.|dt_)", "", name.lower())
    word = "float8" if word.startswith(("float8", "fp8")) else ALIASES.get(word, word)
    return word if word in BYTES else None


def tensor_bytes(shapes: Sequence[Sequence[int]], dtypes: Sequence[str | None]) -> int | None:
    """The size of some tensors, or None if any one's is unknown."""
    if len(shapes) != len(dtypes) or None in dtypes:
        return None
    bits = sum(math.prod(shape) * round(8 * BYTES[str(dtype)]) for shape, dtype in zip(shapes, dtypes, strict=True))
    return -(-bits // 8) if 0 <= bits < 2**60 else None
