"""An XLA instruction's cost: the one that its compiler stated, or else the one that was counted from its HLO."""

from ..._model.operation import Elementwise, Operation, Product
from ..base.call import Call, need
from ..shared.xla import compiled


def operation(call: Call) -> Operation:
    if call.attributes.get("stated_flops") is not None:
        return compiled.operation(call)
    multiply_adds, others, moved_bytes = (
        call.attributes.get(name) for name in ("multiply_adds", "other_operations", "moved_bytes")
    )
    need(isinstance(multiply_adds, int) and isinstance(others, int))
    return Operation(
        call.category,
        [Product(call.attributes["multiply_adds"], 1), Elementwise([call.attributes["other_operations"]])],
        moved=[([moved_bytes], "uint8")] if isinstance(moved_bytes, int) else None,
        precision=compiled.precision(call, _main_type(call)),
    )


def _main_type(call: Call) -> str | None:
    """A fusion's operands come in no order, and indices and masks are among them."""
    types = [each for each in (*(call.signature.input_types or ()), *(call.signature.output_types or ())) if each]
    return next((each for each in types if "float" in each), next(iter(types), None))
