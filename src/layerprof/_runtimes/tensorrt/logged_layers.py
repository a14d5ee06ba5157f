"""The layer information that `trtexec --dumpLayerInfo` prints: a line for each layer, as JSON with no quotes."""

import re

from ..._decode.logs import stated
from .profile import Layer, Tensor

_SIZES = r"\[((?:-1|\d{1,9})(?:, ?(?:-1|\d{1,9})){0,15})?\]"
_TENSOR = re.compile(rf"Dimensions: {_SIZES}, (?:Format/)?Datatype: ([^}}]{{0,200}})")


def read(log: str) -> dict[str, Layer]:
    layers = (_layer(line) for line in log.split("\n") if ", LayerType: " in line)
    return {layer.name: layer for layer in layers}


def _layer(line: str) -> Layer:
    start, _, details = line.partition(", LayerType: ")
    inputs, _, rest = details.partition(", Outputs: ")
    return Layer(
        name=start.partition("Name: ")[2],
        layer_type=details.partition(",")[0] or None,
        # Myelin's layers list their constants after their inputs.
        inputs=_tensors(inputs.partition(", Constants: ")[0]),
        outputs=_tensors(rest.partition("}]")[0]),
        kernel=_sizes(_list(rest, "Kernel")),
        window_size=_sizes(_list(rest, "WindowSize")),
        groups=int(stated(rest, r", Groups: (\d{1,9})") or 1),
        has_bias=int(", HasBias: 1" in rest),
        tactic_name=stated(rest, r", TacticName: ([^,]*)") or "",
        metadata=rest.partition(", Metadata: ")[2],
    )


def _list(text: str, key: str) -> str:
    found = re.search(f", {key}: {_SIZES}", text)
    return (found and found[1]) or ""


def _sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",") if size]


def _tensors(text: str) -> list[Tensor]:
    return [Tensor(_sizes(sizes), layout) for sizes, layout in _TENSOR.findall(text)]
