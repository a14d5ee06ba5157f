"""The phase of each instruction of a training step. JAX marks the forward and backward passes, but not the update."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from .hlo import Instruction
from .op_names import Origin, origin

BACKWARD, OPTIMIZER = "backward", "optimizer"


def after_gradients(instructions: Mapping[str, Instruction]) -> dict[str, str]:
    """By name, for the instructions that JAX left unmarked and that are computed from a gradient.

    Those that come from the user's code are the optimizer's. Those that XLA added have the phase of their operands.
    An HloProto lists each instruction after its operands.
    """
    phases: dict[str, str] = {}
    inferred = {}
    for name, each in instructions.items():
        origins = _origins(each)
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
    return inferred | dict.fromkeys(_only_for_optimizer(instructions, phases), OPTIMIZER)


def _only_for_optimizer(instructions: Mapping[str, Instruction], phases: Mapping[str, str]) -> Iterator[str]:
    """A step count or a learning rate comes from no gradient, but nothing else uses it."""
    used_in: dict[str, set[str | None]] = defaultdict(set)
    for name, each in reversed(list(instructions.items())):
        phase = phases.get(name)
        if not phase and used_in[name] == {OPTIMIZER} and not any(own.is_differentiated for own in _origins(each)):
            phase = OPTIMIZER
            yield name
        # A program's results are gathered in a tuple, whatever their phase.
        if each.opcode != "tuple":
            for operand in each.operands:
                used_in[operand].add(phase)


def _origins(instruction: Instruction) -> list[Origin]:
    """Its own is the last."""
    op_names = [*(member.op_name for member in instruction.members), instruction.op_name]
    return [found for op_name in op_names if (found := origin(op_name))]
