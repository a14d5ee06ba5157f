"""An instruction of a compiled program. Its shapes do not give its cost, but the compiler may have stated that."""

from typing import Any

from ...._model.operation import Operation, Stated
from ...base.call import Call, need

_PRODUCTS = ("convolution", "matmul", "attention")


def attributes(flops: int | None, moved_bytes: int | None) -> dict[str, Any]:
    """For the instruction's signature."""
    return {"stated_flops": flops, "stated_bytes": moved_bytes}


def is_compiled(call: Call) -> bool:
    return "stated_flops" in call.attributes


def precision(call: Call, dtype: str | None) -> str | None:
    """That in which it computes on operands of a type."""
    return "tf32" if dtype == "float32" and call.attributes.get("allows_tf32") else dtype


def operation(call: Call) -> Operation:
    flops, moved_bytes = call.attributes.get("stated_flops"), call.attributes.get("stated_bytes")
    need(isinstance(flops, int))
    types = [*(call.signature.input_types or ()), *(call.signature.output_types or ())]
    return Operation(
        call.category,
        [Stated(call.attributes["stated_flops"], is_product=call.category in _PRODUCTS)],
        moved=[([moved_bytes], "uint8")] if isinstance(moved_bytes, int) else None,
        precision=precision(call, next(filter(None, types), None)),
        # A loop has no cost of its own, and must not hide that of the instructions inside it.
        is_free=not flops and moved_bytes == 0,
    )
