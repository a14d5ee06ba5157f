"""Maps the nodes that ONNX Runtime ran back to those of the user's graph, and to the modules that they came from."""

import re
from collections import defaultdict
from dataclasses import dataclass

from ..._correlate.fusion import Anchor, Original, claim, computed
from ..._model.categories import category
from ..shared.onnx.graph import Graph, Node
from ..shared.onnx.modules import module_of

#: Added by the runtime to change a tensor's layout or device. They take over its name, but not its producer's work.
_CARRIERS = re.compile(r"Reorder(In|Out)put|Memcpy(To|From)Host")
#: The NCHWc optimiser renames tensors, and names a node after the one that it made before.
_NCHWC = re.compile(r"(.*?)(?:_(?:bn|mul))?_nchwc(?:_token_\d+)?")
#: A fused SiLU is named after its Mul. Among NCHWc nodes its tensor is renamed, and that name is all that is left.
_SILU = re.compile(r"(.+)/QuickGeluFusion/(?:_token_\d+)?")
_INLINED = "_inlfunc_"


@dataclass(frozen=True)
class Origin:
    #: The user's name for it: its own if that survived, else that of the original that does its main work.
    name: str
    sources: list[str]
    #: For each source, the PyTorch module that it came from, where the exporter recorded that.
    modules: list[str | None]
    #: For an NCHWc convolution, the shape of the user's weight, and its groups.
    filters: tuple[list[int], int] | None


def origins(original: Graph, optimised: Graph) -> dict[Node, Origin]:
    nodes = {node.label: node for node in original.nodes}
    plain = [Original(node.label, node.type, node.inputs, node.outputs) for node in original.nodes]
    live = {node.name for node in computed(plain, original.weights, {"Constant"})}
    anchoring = _Anchoring(original, optimised)
    labels = [anchoring.former_name(node) or node.label for node in optimised.nodes]
    kept = {label: place for place, label in enumerate(labels) if label in nodes}
    anchors = [Anchor(node.type, anchoring.tensors(node)) for node in optimised.nodes]
    candidates = [node for node in plain if node.name in live or node.name in kept]
    claimed = dict(zip(optimised.nodes, claim(candidates, anchors, kept), strict=True))
    # Of the nodes that a call of a function became, only the last makes an original tensor. They may have no names.
    for node in reversed(optimised.nodes):
        if node.label.startswith(_INLINED) and not claimed[node]:
            readers = (reader for tensor in node.outputs for reader in anchoring.new_readers[tensor])
            pieces = (each for each in readers if not each.name or each.name.startswith(_INLINED))
            claimed[node] = next((claimed[each] for each in pieces), [])
    found = {}
    for label, (node, sources) in zip(labels, claimed.items(), strict=True):
        alike = [source for source in sources if category(source.type) == category(node.type)]
        name = label if label in nodes or not sources else (alike or sources)[-1].name
        if label.startswith(_INLINED) and sources:
            name += "/" + re.sub(rf"^{_INLINED}{re.escape(sources[-1].type)}_(token_\d+_)?", "", label)
        modules = [module_of(nodes[source.name], original) for source in sources]
        found[node] = Origin(
            name,
            [source.name for source in sources],
            modules,
            _filters(node, [nodes[each.name] for each in alike], original),
        )
    return found


class _Anchoring:
    def __init__(self, original: Graph, optimised: Graph) -> None:
        self.by_name = {node.name: node for node in original.nodes if node.name}
        self.known = {tensor for node in original.nodes for tensor in node.outputs}
        self.readers, self.new_readers = _readers(original), _readers(optimised)

    def former_name(self, node: Node) -> str | None:
        """A node that is rebuilt, as a quantised convolution is for channels-last, gets a number after its name."""
        if node.name in self.by_name:
            return node.name
        former = self.by_name.get(re.sub(r"(_token_\d+)+$", "", node.name))
        return (
            former.name if former and category(former.type) == category(node.type) and not _only_moves(node) else None
        )

    def tensors(self, node: Node) -> list[str]:
        """The original tensors that an optimised node makes."""
        if _CARRIERS.fullmatch(node.type):
            return []
        if own := [tensor for tensor in node.outputs if tensor in self.known]:
            return own
        if (renamed := _NCHWC.fullmatch(node.name)) and renamed[1] in self.known:
            return [self._past_fused_tail(renamed[1], node)]
        if (fused := _SILU.fullmatch(node.name)) and fused[1] in self.by_name:
            return self.by_name[fused[1]].outputs
        if former := self.former_name(node):
            return self.by_name[former].outputs
        return [] if _only_moves(node) else self._downstream(node)

    def _past_fused_tail(self, tensor: str, node: Node) -> str:
        """An NCHWc convolution takes in a following sum and activation after it has got its name."""
        tail = ["Add|Sum"] if node.type == "Conv" and len(node.inputs) > 3 else []
        for wanted in [*tail, node.attributes.get("activation")]:
            readers = self.readers[tensor]
            if wanted and len(readers) == 1 and readers[0].type in wanted.split("|"):
                tensor = readers[0].outputs[0]
        return tensor

    def _downstream(self, node: Node) -> list[str]:
        """A fusion may put a new reshape or cast after its node, and leave the original name to that."""
        for _ in range(3):
            readers = [reader for tensor in node.outputs[:1] for reader in self.new_readers[tensor]]
            moving = [reader for reader in readers if _only_moves(reader) and reader.name not in self.by_name]
            if not moving:
                break
            node = moving[0]
            if node.outputs[0] in self.known:
                return node.outputs
        return []


def _only_moves(node: Node) -> bool:
    return (
        node.type in ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity") or category(node.type) == "conversion"
    )


def _readers(graph: Graph) -> dict[str, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for tensor in dict.fromkeys(node.inputs):
            readers[tensor].append(node)
    return readers


def _filters(node: Node, alike: list[Node], graph: Graph) -> tuple[list[int], int] | None:
    if (
        node.type != "Conv"
        or not _NCHWC.fullmatch(node.name)
        or len(alike) != 1
        or alike[0].inputs[1] not in graph.weights
    ):
        return None
    return graph.weights[alike[0].inputs[1]][0], alike[0].attributes.get("group", 1)
