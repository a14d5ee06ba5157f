"""What exporters, quantisers and optimisers write in nodes' names. A name keeps these marks on any runtime."""

import re

#: Numbered by an exporter or a container, so the same name in two models need not be the same layer.
NUMBERED = re.compile(r"(node_)?[A-Za-z_]+_\d+|\(Unnamed Layer.*")
#: A node that a quantiser added, to convert a tensor.
CONVERTER = re.compile(r"_(De)?[qQ]uantizeLinear(_\d+)?$|_quantized_cast$")
#: A node that an optimiser added, to change a tensor's layout.
LAYOUT_CHANGE = "LayoutOptimizer"
#: No model nests deeper, and work on a path grows with the square of its depth.
_MOST_LEVELS = 200
_QUANTISED = re.compile(r"(_MatMul)?_quant(_.*)?$")


def before_quantising(name: str) -> str:
    return _QUANTISED.sub("", name)


def stated_type(name: str) -> str:
    """Exporters name a node after its type: /fc/Gemm_1, or node_linear_1."""
    return re.sub(r"^node_|_\d+$", "", name.rpartition("/")[2])


def module_path(name: str) -> str | None:
    """One exporter writes blocks.0.conv as /blocks/blocks.0/conv/TYPE: a numbered child repeats its parent."""
    if not name.startswith("/") or name.count("/") > _MOST_LEVELS or CONVERTER.search(name):
        return None
    parts: list[str] = []
    for scope in name.split("/")[1:-1]:
        if parts and scope.startswith(parts[-1] + "."):
            parts.pop()
        parts.append(scope)
    return ".".join(parts)
