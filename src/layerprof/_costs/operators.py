"""The cost of one call of an operator, on any runtime."""

from .._model.signatures import Signature
from . import aten, graphs
from .formulas import Cost


def cost(runtime: str | None, name: str, signature: Signature) -> Cost | None:
    """None where there is no formula, or the call lacks what the formula needs."""
    try:
        found = aten.cost(name, signature) if runtime == "pytorch" else graphs.cost(runtime or "", name, signature)
        return found if found is None or 0 <= found.flops < 1e30 else None
    except (LookupError, ValueError, TypeError, ArithmeticError, StopIteration):
        return None
