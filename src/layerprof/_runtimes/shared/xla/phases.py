"""The phase of each instruction of a training step. JAX marks the forward and backward passes, but not the update."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from .hlo import PRODUCTS, Instruction
from .op_names import Origin, origin

BACKWARD, OPTIMIZER = "backward", "optimizer"
Shapes = Counter[tuple[int, ...]]
#: A forward pass may return this many arrays that happen to have the shapes of its weights.
MOST_BY_CHANCE = 2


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


def gradient_shapes(instructions: Mapping[str, Instruction]) -> Shapes:
    """Of the gradients that a program returns. One that also updates the weights returns none."""
    inferred = after_gradients(instructions)
    shapes: Shapes = Counter()
    for each in _results(instructions):
        is_marked = any(found.is_backward for found in _origins(each)[-1:])
        if is_marked or inferred.get(each.name) == BACKWARD:
            shapes += _output_shapes(each)
    return shapes


def is_differentiated(instructions: Mapping[str, Instruction]) -> bool:
    origins = (found for each in instructions.values() for found in _origins(each))
    return any(found.is_differentiated or found.is_backward for found in origins)


def is_update(instructions: Mapping[str, Instruction], gradients: Shapes) -> bool:
    """Whether a program with no gradient of its own computes arrays like most of another program's gradients.

    Weights that it only passes on, as in a state with new metrics, are copies with no origin.
    """
    computed: Shapes = Counter()
    for each in _results(instructions):
        if _origins(each):
            computed += _output_shapes(each)
    alike = (computed & gradients).total()
    has_products = any((each.main_opcode or each.opcode) in PRODUCTS for each in instructions.values())
    return 2 * alike > gradients.total() and (alike > MOST_BY_CHANCE or not has_products)


def _results(instructions: Mapping[str, Instruction]) -> list[Instruction]:
    """An HloProto ends with the root of its entry computation."""
    root = next(reversed(list(instructions.values())), None)
    if root is None:
        return []
    return [instructions[name] for name in root.operands] if root.opcode == "tuple" else [root]


def _output_shapes(instruction: Instruction) -> Shapes:
    return Counter(tuple(shape) for shape, _ in instruction.outputs or () if shape)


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
