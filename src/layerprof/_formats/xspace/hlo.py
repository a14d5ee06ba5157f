"""XLA's compiled programs: each instruction's kind, shapes and origin, from an HloProto or from its line of text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from ..._decode.protobuf import messages, parse, text
from ..._model.dtypes import canonical
from ..._model.signatures import Tensor

_HLO = messages(
    {
        "Proto": "module=1:Module",
        "Module": "computations=3:Computation*",
        "Computation": "instructions=2:Instruction* id=5:int64",
        "Instruction": "name=1:string opcode=2:string shape=3:Shape metadata=7:Metadata target=28:string id=35:int64 "
        "operand_ids=36:int64* called_ids=38:int64*",
        "Metadata": "op_name=2:string",
        "Shape": "element_type=2:int32 dimensions=3:int64* members=4:Shape*",
    }
)
_TUPLE = 13
_DTYPES = {
    1: "bool", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "uint8", 7: "uint16", 8: "uint32", 9: "uint64",
    10: "float16", 11: "float32", 12: "float64", 15: "complex64", 16: "bfloat16", 18: "complex128", 21: "int4",
    22: "uint4", **dict.fromkeys((19, 20, 23, 24, 25, 28, 29, 33), "float8"),
}  # fmt: skip
_TEXT_DTYPES = {"pred": "bool", "c64": "complex64", "c128": "complex128"}
#: A fusion goes by the first of these that it holds.
_MAIN_OPCODES = (
    "convolution", "dot", "custom-call", "all-reduce", "all-gather", "reduce-scatter", "sort", "scatter", "gather",
    "reduce-window", "reduce", "transpose", "concatenate", "dynamic-update-slice",
)  # fmt: skip
#: These compute nothing, and keep the name of whatever they were made for.
_PASSIVE_OPCODES = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")
#: Each execution repeats what is said of its instruction, so that is bounded. A loop's state has thousands of tensors.
MOST_TENSORS, MOST_AXES, MOST_MEMBERS, MOST_NAME, _DEEPEST_FUSION = 64, 32, 64, 1000, 8

_TEXT = re.compile(r"%?([\w.-]+) = (.*?) ([a-z][a-z0-9-]*)\((.*)", re.DOTALL)
_TEXT_TENSOR = re.compile(r"\b([a-z][a-z0-9]*)\[([^\[\]]*)\]")
_TEXT_TARGET = re.compile(r'custom_call_target="([^"]*)"')


class Member(NamedTuple):
    opcode: str
    op_name: str


@dataclass(frozen=True)
class Instruction:
    name: str
    opcode: str
    #: The framework's name for what it was compiled from.
    op_name: str = ""
    #: The function that a custom call runs.
    target: str = ""
    #: What a fusion computes. The last is the one that says most about it.
    members: tuple[Member, ...] = ()
    #: None where they are unknown, or too many.
    inputs: list[Tensor] | None = None
    outputs: list[Tensor] | None = None

    @property
    def main_opcode(self) -> str | None:
        """Of a fusion. None if it is only element-wise work."""
        opcodes = {member.opcode for member in self.members}
        if len(opcodes) == 1:
            return opcodes.pop()
        return next((opcode for opcode in _MAIN_OPCODES if opcode in opcodes), None)


def from_proto(content: bytes) -> dict[str, Instruction] | None:
    """By name. None if the content is not an HloProto."""
    proto = parse(_HLO.Proto, content)
    if proto is None:
        return None
    bodies = _Bodies(proto.module.computations)
    found = {}
    for computation in proto.module.computations:
        results = {each.id: _tensors(each.shape) for each in computation.instructions}
        for each in computation.instructions:
            name, opcode = _name(each.name), _name(each.opcode)
            found[name] = Instruction(
                name,
                opcode,
                op_name=_name(each.metadata.op_name),
                target=_name(each.target),
                members=bodies.members(each) if opcode == "fusion" else (),
                inputs=_joined(results.get(operand) for operand in each.operand_ids),
                outputs=results[each.id],
            )
    return found


def from_text(line: str) -> Instruction | None:
    """A TPU names each event so: %add.2 = f32[8]{0} add(f32[8]{0} %a, f32[8]{0} %b), and then its attributes."""
    found = _TEXT.match(line)
    if not found:
        return None
    name, result, opcode, rest = found.groups()
    # Layouts have brackets too, but a list of operands ends with a name.
    end = re.search(r"^\)|%[\w.-]+\)", rest)
    target = _TEXT_TARGET.search(rest)
    return Instruction(
        name[:MOST_NAME],
        opcode,
        target=target[1] if target else "",
        inputs=(_text_tensors(rest[: end.start()]) or None) if end else None,
        outputs=_text_tensors(result),
    )


class _Bodies:
    """Fusions may nest and may share a body, so each body is gone through once."""

    def __init__(self, computations: Iterable[Any]) -> None:
        self._computations = {each.id: each for each in computations}
        self._members: dict[int, tuple[Member, ...]] = {}

    def members(self, fusion: Any, depth: int = 0) -> tuple[Member, ...]:
        body = next(iter(fusion.called_ids), None)
        if body is None or body not in self._computations or depth > _DEEPEST_FUSION:
            return ()
        if body not in self._members:
            # Only in a damaged file does a body call itself.
            self._members[body] = ()
            found: dict[Member, None] = {}
            for each in self._computations[body].instructions:
                if each.opcode == "fusion":
                    found |= dict.fromkeys(self.members(each, depth + 1))
                elif each.opcode not in _PASSIVE_OPCODES:
                    found[Member(_name(each.opcode), _name(each.metadata.op_name))] = None
            self._members[body] = tuple(sorted(found, key=_importance)[-MOST_MEMBERS:])
        return self._members[body]


def _importance(member: Member) -> int:
    return len(_MAIN_OPCODES) - _MAIN_OPCODES.index(member.opcode) if member.opcode in _MAIN_OPCODES else 0


def _name(value: str | bytes) -> str:
    return text(value)[:MOST_NAME]


def _tensors(shape: Any) -> list[Tensor] | None:
    if shape.element_type == _TUPLE:
        return _joined(map(_tensors, shape.members))
    sizes = list(shape.dimensions)
    if not shape.element_type or len(sizes) > MOST_AXES or min(sizes, default=0) < 0:
        return None
    return [(sizes, _DTYPES.get(shape.element_type))]


def _joined(parts: Iterable[list[Tensor] | None]) -> list[Tensor] | None:
    tensors: list[Tensor] = []
    for part in parts:
        if part is None or len(tensors) + len(part) > MOST_TENSORS:
            return None
        tensors += part
    return tensors


def _text_tensors(written: str) -> list[Tensor] | None:
    tensors: list[Tensor] = []
    for found in islice(_TEXT_TENSOR.finditer(written), MOST_TENSORS + 1):
        if (shape := parse_shape(found[2])) is None:
            return None
        tensors.append((shape, _text_dtype(found[1])))
    return tensors if len(tensors) <= MOST_TENSORS else None


def parse_shape(written: str) -> list[int] | None:
    """Of sizes divided by commas. None if any is not a plain number, as a dynamic one is not."""
    sizes = written.split(",") if written else []
    if len(sizes) > MOST_AXES or not all(re.fullmatch(r"\d{1,18}", size) for size in sizes):
        return None
    return list(map(int, sizes))


def _text_dtype(word: str) -> str | None:
    if word.startswith("f8"):
        return "float8"
    if integer := re.fullmatch(r"([su])(\d+)", word):
        word = ("int" if integer[1] == "s" else "uint") + integer[2]
    return canonical(_TEXT_DTYPES.get(word, word))
