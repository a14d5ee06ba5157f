"""XLA's compiled programs: each instruction's kind, shapes and origin, from an HloProto or from its line of text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any, NamedTuple

from ...._decode.protobuf import messages, parse, text
from ...._model.dtypes import canonical, tensor_bytes
from ...._model.signatures import Tensor
from . import counts
from .source_lines import SourceLines
from .users import DEEPEST_FUSION, FirstUsers

_HLO = messages(
    {
        "Proto": "module=1:Module",
        "Module": "computations=3:Computation* stacks=17:Stacks",
        "Stacks": "files=1:string* places=3:Place* frames=4:Frame*",
        "Place": "file=1:int32 line=3:int32",
        "Frame": "place=1:int32 parent=2:int32",
        "Computation": "instructions=2:Instruction* id=5:int64",
        "Instruction": "name=1:string opcode=2:string shape=3:Shape metadata=7:Metadata target=28:string id=35:int64 "
        "operand_ids=36:int64* called_ids=38:int64* window=15:Window convolution_axes=16:ConvolutionAxes "
        "dot_axes=30:DotAxes parameter_number=9:int64 settings=43:bytes precision=51:Precision",
        "Precision": "of_operands=1:int32*",
        "Window": "axes=1:WindowAxis*",
        "WindowAxis": "size=1:int64 input_dilation=6:int64",
        "ConvolutionAxes": "kernel_output=4:int64 input_spatial=11:int64* output_spatial=12:int64*",
        "DotAxes": "contracted=1:int64*",
        "Metadata": "op_name=2:string file=3:string line=4:int32 frame=15:int32",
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
PRODUCTS = ("dot", "convolution")
#: A fusion goes by the first of these that it holds.
_MAIN_OPCODES = (
    "convolution", "dot", "custom-call", "all-reduce", "all-gather", "reduce-scatter", "sort", "scatter", "gather",
    "reduce-window", "reduce", "transpose", "concatenate", "dynamic-update-slice",
)  # fmt: skip
#: These compute nothing, and keep the name of whatever they were made for.
_PASSIVE_OPCODES = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")
_MOST_PASSIVE = 3
#: Each execution repeats what is said of its instruction, so that is bounded. A loop's state has thousands of tensors.
MOST_TENSORS, MOST_AXES, MOST_MEMBERS, MOST_NAME = 64, 32, 64, 1000

_TEXT = re.compile(r"%?([\w.-]+) = (.*?) ([a-z][a-z0-9-]*)\((.*)", re.DOTALL)
_TEXT_TENSOR = re.compile(r"\b([a-z][a-z0-9]*)\[([^\[\]]*)\]")
_TEXT_TARGET = re.compile(r'custom_call_target="([^"]*)"')


class Member(NamedTuple):
    opcode: str
    op_name: str
    location: str | None = None


@dataclass(frozen=True)
class Instruction:
    name: str
    opcode: str
    #: The framework's name for what it was compiled from.
    op_name: str = ""
    #: That of the first operation that uses its result.
    user_op_name: str = ""
    #: The function that a custom call runs.
    target: str = ""
    #: What a fusion computes. The last is the one that says most about it.
    members: tuple[Member, ...] = ()
    #: None where they are unknown, or too many.
    inputs: list[Tensor] | None = None
    outputs: list[Tensor] | None = None
    #: Their names.
    operands: tuple[str, ...] = ()
    #: A fusion's is that of its members. None where it is unknown.
    arithmetic: counts.Arithmetic | None = None
    moved_bytes: int | None = None
    #: The line that it was traced from, with the whole path; or else that of its first user.
    location: str | None = None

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
    computations = {each.id: each for each in proto.module.computations}
    lines = SourceLines(proto.module.stacks)
    bodies, first_users = _Bodies(computations, lines), FirstUsers(computations)
    found = {}
    for computation in proto.module.computations:
        results = {each.id: _tensors(each.shape) for each in computation.instructions}
        users = first_users.within(computation.id).by_id
        for each, operands in _with_operands(computation):
            name, opcode = _name(each.name), _name(each.opcode)
            body = bodies.of(each, operands)
            inputs = _joined(results.get(operand) for operand in each.operand_ids)
            found[name] = Instruction(
                name,
                opcode,
                op_name=_name(each.metadata.op_name),
                user_op_name=_name(users.get(each.id, "")),
                target=_name(each.target),
                members=body.members,
                inputs=inputs,
                outputs=results[each.id],
                operands=tuple(_name(operand.name) for operand in operands),
                arithmetic=body.arithmetic,
                moved_bytes=_moved_bytes(each, body, inputs, results[each.id]),
                location=next(filter(None, (member.location for member in reversed(body.members))), None)
                or lines.of(each.metadata),
            )
    return _with_users_locations(found)


def _with_users_locations(found: dict[str, Instruction]) -> dict[str, Instruction]:
    """What XLA added has the line of what it was added for. An HloProto lists each instruction after its operands."""
    for name in reversed(list(found)):
        for operand in found[name].operands if found[name].location else ():
            if operand in found and found[operand].location is None:
                found[operand] = replace(found[operand], location=found[name].location)
    return found


def producers(instruction: Instruction, listed: Mapping[str, Instruction]) -> frozenset[str]:
    """The names of its operands, and of the instructions behind any that compute nothing."""
    found = latest = set(instruction.operands)
    for _ in range(_MOST_PASSIVE):
        passive = (listed[name] for name in latest if name in listed and listed[name].opcode in _PASSIVE_OPCODES)
        latest = {name for each in passive for name in each.operands[:MOST_TENSORS]}
        found = found | latest
    return frozenset(found)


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


class _Body(NamedTuple):
    """What an instruction does: by itself or, if it is a fusion, through its members."""

    members: tuple[Member, ...]
    arithmetic: counts.Arithmetic | None
    #: By an operand's place, how many elements are read. One that is read more than once may exceed its size.
    reads: Counter[int]
    #: The bytes of its result that an update in place leaves as they were.
    kept_bytes: int = 0


class _Bodies:
    """Fusions may nest and may share a body, so each body is gone through once."""

    def __init__(self, computations: dict[int, Any], lines: SourceLines) -> None:
        self._computations, self._lines = computations, lines
        self._bodies: dict[int, _Body] = {}

    def of(self, proto: Any, operands: list[Any], depth: int = 0) -> _Body:
        if proto.opcode != "fusion":
            reads = Counter({place: counts.elements_read(proto, place, each) for place, each in enumerate(operands)})
            return _Body((), counts.arithmetic(proto, operands), reads, _kept_bytes(proto, operands))
        body, unknown = next(iter(proto.called_ids), None), _Body((), None, Counter())
        if body is None or body not in self._computations or depth > DEEPEST_FUSION:
            return unknown
        if body not in self._bodies:
            # Only in a damaged file does a body call itself.
            self._bodies[body] = unknown
            self._bodies[body] = self._fused(self._computations[body], depth)
        return self._bodies[body]

    def _fused(self, computation: Any, depth: int) -> _Body:
        members: dict[Member, None] = {}
        parts = []
        reads: Counter[int] = Counter()
        for each, operands in _with_operands(computation):
            parts.append(part := self.of(each, operands, depth + 1))
            members |= dict.fromkeys(part.members)
            if each.opcode not in ("fusion", *_PASSIVE_OPCODES):
                members[Member(_name(each.opcode), _name(each.metadata.op_name), self._lines.of(each.metadata))] = None
            for place, operand in enumerate(operands):
                if operand.opcode == "parameter":
                    reads[operand.parameter_number] += part.reads[place]
        return _Body(
            tuple(sorted(members, key=_importance)[-MOST_MEMBERS:]),
            counts.total(part.arithmetic for part in parts),
            reads,
            max((part.kept_bytes for part in parts), default=0),
        )


def _with_operands(computation: Any) -> Iterable[tuple[Any, list[Any]]]:
    by_id = {each.id: each for each in computation.instructions}
    for each in computation.instructions:
        yield each, [by_id[operand] for operand in each.operand_ids if operand in by_id]


def _kept_bytes(proto: Any, operands: list[Any]) -> int:
    if proto.opcode != "dynamic-update-slice" or len(operands) < 2:
        return 0
    return (_bytes(_tensors(proto.shape)) or 0) - (_bytes(_tensors(operands[1].shape)) or 0)


def _moved_bytes(proto: Any, body: _Body, inputs: list[Tensor] | None, outputs: list[Tensor] | None) -> int | None:
    if body.arithmetic is None or inputs is None or outputs is None or len(inputs) != len(proto.operand_ids):
        return None
    read = _bytes([([min(prod(shape), body.reads[place])], dtype) for place, (shape, dtype) in enumerate(inputs)])
    # A library's later results are its workspace.
    written = _bytes(outputs[:1] if proto.opcode == "custom-call" else outputs)
    if read is None or written is None:
        return None
    return read + (written - body.kept_bytes if 0 <= body.kept_bytes < written else written)


def _bytes(tensors: list[Tensor] | None) -> int | None:
    return None if tensors is None else tensor_bytes([each[0] for each in tensors], [each[1] for each in tensors])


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
