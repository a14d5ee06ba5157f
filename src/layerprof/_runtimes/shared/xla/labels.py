"""The layer that an event is an execution of, or is part of: a TensorFlow node or an XLA instruction."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from ...._model.dtypes import canonical
from ...._model.signatures import Signature, Tensor
from . import hlo, phases
from .events import Event
from .op_names import Origin, module_path, origin

_NODE = re.compile(r"([\w.][\w./>-]*):([A-Z_]\w*)(#.*)?")
#: Nodes that TensorFlow adds to pass tensors between functions and devices, and constants. XSP leaves them out too.
_FRAMEWORK_TYPE = re.compile(r"_(Device)?(Arg|Retval)|_(Host)?(Send|Recv)|(Host)?Const")
_PROGRAM_TITLE = re.compile(r"(.*)\((-?\d{1,20})\)", re.DOTALL)
#: Their stated cost is that of the instructions inside them.
CONTAINERS = ("while", "conditional", "call")
_PRODUCT_PRIMITIVE = re.compile(r"dot_general|conv_general|(Batch)?MatMul|Einsum|(Depthwise)?Conv\d")
#: In a tensor's layout.
_IN_HOST_MEMORY = "S(5)"


class Program(NamedTuple):
    name: str
    id: str

    @classmethod
    def titled(cls, title: str) -> "Program":
        """From a title such as jit_f(17)."""
        found = _PROGRAM_TITLE.fullmatch(title)
        return cls(found[1], _unsigned(found[2])) if found else cls(title, "")


@dataclass(frozen=True)
class Label:
    name: str
    type: str
    #: Of an instruction. None for a node.
    program: Program | None = None
    #: None unless its program shows that it comes after the forward pass.
    phase: str | None = None
    #: What an instruction was compiled from. The last is the main one.
    sources: Sequence[Origin] = field(default=(), compare=False)
    signature: Signature | None = field(default=None, compare=False)
    #: The user's scopes that it is named after: its main source's, or those that all its products are in.
    scopes: tuple[str, ...] = field(default=(), compare=False)
    #: Whether it is a fusion of products from different modules.
    spans_modules: bool = field(default=False, compare=False)
    #: Whether it has no source, and has the scopes of the operation that uses its result.
    borrows_scopes: bool = field(default=False, compare=False)
    #: The names of instructions that must end before it begins.
    producers: frozenset[str] = field(default=frozenset(), compare=False)
    location: str | None = None

    @property
    def has_origin(self) -> bool:
        return bool(self.sources) or self.borrows_scopes

    @property
    def modules(self) -> list[str]:
        """One for each source. The last is taken as the layer's own."""
        scopes = [*(source.scopes for source in self.sources[:-1]), self.scopes] if self.has_origin else []
        return [module_path(each) for each in scopes]

    @property
    def is_layer(self) -> bool:
        """TensorFlow's own nodes, whose names start with an underscore, are framework time."""
        return self.program is not None or not (self.name.startswith("_") or _FRAMEWORK_TYPE.fullmatch(self.type))


class Labels:
    """Works each distinct label out once."""

    def __init__(self, protos: dict[str, bytes]) -> None:
        self._protos = {Program.titled(title): content for title, content in protos.items()}
        self._programs = {program.id: program for program in self._protos}
        self._instructions: dict[Program, dict[str, hlo.Instruction]] = {}
        self._phases: dict[Program, dict[str, str]] = {}
        self._by_kernel: dict[Program, dict[str, str]] = {}
        self._known: dict[tuple[Program, str], Label] = {}
        #: The names of programs whose HloProto could not be decoded.
        self.damaged: list[str] = []
        #: How many kernels of replayed graphs were matched with an instruction by their own name.
        self.named_by_kernel = 0

    @property
    def instructions(self) -> list[Label]:
        """Those that have been asked for."""
        return list(self._known.values())

    def of(self, event: Event) -> Label | None:
        """Of an event on the host or on a stream."""
        name = event.stats.get("hlo_op")
        if not name:
            return _node(event)
        program = self._program(event, Program(event.stats.get("hlo_module", ""), ""))
        if name.startswith("command_buffer") and (fusion := self._fusion_of_kernel(program, event.name)):
            name = fusion
            self.named_by_kernel += 1
        if (program, name) not in self._known:
            instruction = self._listed(program).get(name) or hlo.Instruction(name, _unnumbered(name))
            self._known[program, name] = self._label(instruction, program, event.stats.get("name", ""), event)
        return self._known[program, name]

    def of_instruction(self, event: Event, run: Event | None) -> Label:
        """Of an event on a TPU, where `run` is the run of a program that it falls in."""
        program = self._program(event, Program.titled(run.name if run else ""))
        if (program, event.name) not in self._known:
            name = event.display_name or event.name.partition(" = ")[0].removeprefix("%")
            instruction = self._listed(program).get(name) or hlo.from_text(event.name)
            instruction = instruction or hlo.Instruction(name, _unnumbered(name))
            # This stat is NAME:TYPE, and JAX leaves the type empty.
            op_name = event.stats.get("tf_op", "").rsplit(":", 1)[0]
            # A TPU's convolutions stand for other products, in ways that only its compiler can count.
            instruction = replace(instruction, arithmetic=None)
            self._known[program, event.name] = self._label(instruction, program, op_name, event)
        return self._known[program, event.name]

    def _label(self, instruction: hlo.Instruction, program: Program, op_name: str, event: Event) -> Label:
        if program not in self._phases:
            self._phases[program] = self._inferred_phases(self._listed(program))
        label = _instruction(instruction, program, op_name, event)
        phase = label.phase or self._phases[program].get(instruction.name)
        return replace(label, phase=phase, producers=hlo.producers(instruction, self._listed(program)))

    def _inferred_phases(self, instructions: dict[str, hlo.Instruction]) -> dict[str, str]:
        if phases.is_differentiated(instructions):
            return phases.after_gradients(instructions)
        is_update = any(phases.is_update(instructions, shapes) for shapes in self._gradient_shapes)
        return dict.fromkeys(instructions, phases.OPTIMIZER) if is_update else {}

    @functools.cached_property
    def _gradient_shapes(self) -> list[phases.Shapes]:
        """A trace may hold many programs that never ran in it, so only those with a backward pass are decoded."""
        programs = [program for program, content in self._protos.items() if b"transpose(" in content]
        return [phases.gradient_shapes(self._listed(program)) for program in programs]

    def _fusion_of_kernel(self, program: Program, kernel: str) -> str | None:
        """The kernels of a replayed graph name only the graph. But a fusion's kernel is named after the fusion."""
        if program not in self._by_kernel:
            fusions = [name for name, each in self._listed(program).items() if each.opcode == "fusion"]
            self._by_kernel[program] = {re.sub(r"[.-]", "_", name): name for name in fusions}
        return self._by_kernel[program].get(kernel.removesuffix(".kd"))

    def _program(self, event: Event, named: Program) -> Program:
        number = _unsigned(event.stats.get("program_id", "")) or named.id
        return self._programs.get(number) or Program(named.name, number)

    def _listed(self, program: Program) -> dict[str, hlo.Instruction]:
        if program not in self._instructions:
            instructions = hlo.from_proto(self._protos.get(program, b""))
            if instructions is None:
                self.damaged.append(program.name)
            self._instructions[program] = instructions or {}
        return self._instructions[program]


def node_signature(event: Event, outputs: list[Tensor] | None) -> Signature:
    """A node's `shape` stat has its inputs: (float[8,8];;int32[]). One that is a resource is left empty."""
    return _signature(_node_inputs(event.stats.get("shape", "")), outputs)


def _node_inputs(written: str) -> list[Tensor] | None:
    parts = written[1:-1].split(";")
    if not written.startswith("(") or len(parts) > hlo.MOST_TENSORS:
        return None
    inputs: list[Tensor] = []
    for part in parts:
        dtype, _, sizes = part.removesuffix("]").partition("[")
        if (shape := hlo.parse_shape(sizes)) is None:
            return None
        inputs.append((shape, canonical(dtype)))
    return inputs


def _signature(inputs: list[Tensor] | None, outputs: list[Tensor] | None) -> Signature:
    signature = Signature()
    if inputs is not None:
        signature.input_shapes, signature.input_types = [each[0] for each in inputs], [each[1] for each in inputs]
    if outputs is not None:
        signature.output_shapes, signature.output_types = [each[0] for each in outputs], [each[1] for each in outputs]
    return signature


def _node(event: Event) -> Label | None:
    # A function that is called eagerly has nodes of its own.
    eager = event.stats.get("eager_op")
    if eager and event.stats.get("is_func") != "1" and "__" not in eager:
        return Label(eager, eager)
    # An annotation lists what was running, outermost first.
    innermost_first = reversed(event.stats.get("annotation", "").split("::"))
    for name in (*innermost_first, event.stats.get("tf_op", ""), event.stats.get("level 0", ""), event.name):
        if label := _named_node(name):
            return label
    return None


@functools.lru_cache(maxsize=65536)
def _named_node(name: str) -> Label | None:
    found = _NODE.fullmatch(name)
    return Label(found[1], found[2]) if found else None


def _instruction(instruction: hlo.Instruction, program: Program, op_name: str, event: Event) -> Label:
    members = [found for member in instruction.members if (found := origin(member.op_name))]
    own = origin(instruction.op_name) or origin(op_name)
    # A fusion has the name of its last member, but a product is its real work, whatever was fused after that.
    has_product = instruction.main_opcode in hlo.PRODUCTS
    product = origin(instruction.members[-1].op_name) if has_product else None
    main = product or own or (members[-1] if members else None)
    others = {each.path: each for each in members if main and each.path != main.path}
    # The start of an asynchronous operation returns its operands again, and the buffer that its end returns.
    signature = _signature(instruction.inputs, None if instruction.opcode.endswith("-start") else instruction.outputs)
    stated_flops, stated_bytes = _stated_cost(instruction, event)
    signature.attributes = {"stated_flops": stated_flops, "stated_bytes": stated_bytes}
    if instruction.arithmetic:
        signature.attributes |= {**instruction.arithmetic._asdict(), "moved_bytes": instruction.moved_bytes}
    products = [
        found for each in instruction.members if each.opcode in hlo.PRODUCTS and (found := origin(each.op_name))
    ]
    spans_modules = len({module_path(each.scopes) for each in products}) > 1
    namesake = main or _first_user(instruction)
    scopes = namesake.scopes if namesake else ()
    if spans_modules:
        scopes = _shared_scopes(products)
    return Label(
        name="/".join((*scopes, instruction.name)),
        type=_type(instruction, namesake, event.stats.get("hlo_category", "")),
        program=program,
        phase=phases.BACKWARD if namesake and namesake.is_backward else None,
        sources=[*others.values(), main] if main else (),
        signature=signature,
        scopes=scopes,
        spans_modules=spans_modules,
        borrows_scopes=main is None and bool(scopes),
        location=instruction.location,
    )


def _first_user(instruction: hlo.Instruction) -> Origin | None:
    """A product that feeds another kind of operation is no part of that one."""
    user = origin(instruction.user_op_name)
    is_product = (instruction.main_opcode or instruction.opcode) in hlo.PRODUCTS
    return None if user and is_product and not _PRODUCT_PRIMITIVE.match(user.primitive) else user


def _shared_scopes(origins: Sequence[Origin]) -> tuple[str, ...]:
    levels = zip(*(each.scopes for each in origins), strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _type(instruction: hlo.Instruction, main: Origin | None, stated_category: str) -> str:
    if instruction.opcode != "fusion":
        found = instruction.target or instruction.opcode
    elif instruction.members:
        found = f"{instruction.main_opcode or 'loop'} fusion"
    else:
        found = stated_category or "fusion"
    # A TPU runs every matrix product as a convolution.
    if main and re.match(r"dot_general|(Batch)?MatMul|Einsum", main.primitive):
        return found.replace("convolution", "dot")
    # A CPU divides a long reduction into windows, and may leave those with no name.
    is_added = main is None and instruction.arithmetic is not None
    if is_added or (main and re.fullmatch(r"reduce_(?!window)\w+|arg(max|min)|cum\w+", main.primitive)):
        return found.replace("reduce-window", "reduce")
    return found


def _stated_cost(instruction: hlo.Instruction, event: Event) -> tuple[int | None, int | None]:
    """FLOPs and bytes. Where there are both, `flops` is scaled by the precision and `model_flops` is not."""
    flops, moved_bytes = event.amount("model_flops") or event.amount("flops"), event.amount("bytes_accessed")
    if flops is None:
        return None, None
    if instruction.opcode in CONTAINERS:
        return 0, 0
    # XLA cannot see inside a custom call, and says 0 unless its author gave an estimate.
    if instruction.opcode == "custom-call" and not flops:
        return None, None
    # Both halves of an asynchronous operation state all its bytes.
    if instruction.opcode.endswith("-start"):
        return flops, 0
    # Bytes are held against the bandwidth of the device's memory, which is not what limits a copy to or from the host.
    if instruction.opcode.endswith("-done") and _IN_HOST_MEMORY in event.name:
        return flops, None
    return flops, moved_bytes


def _unnumbered(name: str) -> str:
    return name.partition(".")[0] or name


def _unsigned(number: str) -> str:
    """A program's id is written with a sign in some places."""
    return str(int(number) % 2**64) if re.fullmatch(r"-?\d{1,20}", number) else ""
