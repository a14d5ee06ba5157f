"""The phase of each instruction of a training step. JAX marks the forward and backward passes, but not the update."""

from collections.abc import Mapping

from .hlo import Instruction
from .op_names import origin

BACKWARD, OPTIMIZER = "backward", "optimizer"


def after_gradients(instructions: Mapping[str, Instruction]) -> dict[str, str]:
    """By name, for the instructions that JAX left unmarked and that are computed from a gradient.

    Those that come from the user's code are the optimizer's. Those that XLA added have the phase of their operands.
    An HloProto lists each instruction after its operands.
    """
    phases: dict[str, str] = {}
    inferred = {}
    for name, each in instructions.items():
        own = origin(each.op_name)
        origins = [found for member in each.members if (found := origin(member.op_name))] + ([own] if own else [])
        before = {phases[operand] for operand in each.operands if operand in phases}
        if any(found.is_backward for found in origins):
            before.add(BACKWARD)
        if not before:
            continue
        if not origins:
            phases[name] = inferred[name] = OPTIMIZER if OPTIMIZER in before else BACKWARD
        elif origins[-1].is_backward:
            phases[name] = BACKWARD
        elif not origins[-1].is_differentiated:
            phases[name] = inferred[name] = OPTIMIZER
    return inferred
