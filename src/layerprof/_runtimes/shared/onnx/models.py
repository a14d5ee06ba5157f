"""ONNX models that layerprof builds itself, such as the demo."""

from pathlib import Path
from typing import Any

import numpy as np

from layerprof_probe.protocol.messages import Request
from layerprof_probe.runtimes.shared.onnx_forms import DEMO, DEMO_GRAPH

from .graph import INT, INTS, ONNX

#: Output channels and stride of each depthwise-separable block of MobileNet v1 (Howard et al., 2017, table 1).
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
_FLOAT32 = 1
DEMO_EXAMPLES = 100


class Chain:
    """Builds a chain: each node takes the output of the one before."""

    def __init__(self, name: str, shape: list[int | str]) -> None:
        self.model = ONNX.Model(ir_version=8, opset_import=[ONNX.Opset(domain="", version=17)])
        self.graph = self.model.graph
        self.graph.name = name
        self.last = "input"
        declared = self.graph.input.add(name=self.last).type.tensor_type
        declared.elem_type = _FLOAT32
        for axis in shape:
            declared.shape.dim.add(**{"dim_param" if isinstance(axis, str) else "dim_value": axis})

    def add(
        self, name: str, op_type: str, weights: dict[str, Any] | None = None, **attributes: int | list[int]
    ) -> None:
        node = self.graph.node.add(name=name, op_type=op_type, input=[self.last], output=[f"{name}:0"])
        self.last = node.output[0]
        for role, values in (weights or {}).items():
            array = np.asarray(values, dtype="<f4")
            self.graph.initializer.add(
                name=f"{name}/{role}", dims=array.shape, data_type=_FLOAT32, raw_data=array.tobytes()
            )
            node.input.append(f"{name}/{role}")
        for key, value in attributes.items():
            node.attribute.add(
                name=key, **({"ints": value, "type": INTS} if isinstance(value, list) else {"i": value, "type": INT})
            )

    def finish(self) -> bytes:
        self.graph.output.add(name=self.last).type.tensor_type.elem_type = _FLOAT32
        return self.model.SerializeToString()


def stage_demo(request: Request, folder: Path) -> None:
    """Each runtime that can run the demo asks for it."""
    if request.model == DEMO and not (folder / DEMO_GRAPH).exists():
        (folder / DEMO_GRAPH).write_bytes(demo(request.seed))


def write_demo_examples(model: str, folder: Path) -> bool:
    """Pictures of coloured waves, which differ from each other at every scale, as photographs do."""
    if model != DEMO:
        return False
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[0:1:160j, 0:1:160j]
    for number in range(DEMO_EXAMPLES):
        picture = np.zeros((1, 3, 160, 160), np.float32)
        for waves in (1, 2, 4, 8, 16, 32):
            across, down, phase = random.normal(0, 3 * waves, 3)
            picture += random.normal(0, 0.6, (1, 3, 1, 1)) * np.sin(across * columns + down * rows + phase)
        np.savez(folder / f"{number}.npz", input=picture)
    return True


def demo(seed: int) -> bytes:
    """MobileNet v1 at 160×160, with random weights scaled so that activations neither vanish nor saturate."""
    random = np.random.default_rng(seed)
    net = Chain("mobilenet_v1", ["batch", 3, 160, 160])

    def weight(*shape: int) -> Any:
        return random.standard_normal(shape, dtype=np.float32) * np.sqrt(2 / np.prod(shape[1:]))

    def unit(name: str, inputs: int, outputs: int, size: int, stride: int = 1, group: int = 1) -> None:
        kernel = {"weight": weight(outputs, inputs // group, size, size)}
        net.add(f"{name}/conv", "Conv", kernel, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        ones, small = np.ones(outputs), random.normal(0, 0.1, outputs)
        net.add(f"{name}/norm", "BatchNormalization", {"scale": ones, "bias": small, "mean": -small, "variance": ones})
        net.add(f"{name}/relu6", "Clip", {"min": 0, "max": 6})

    channels = 32
    unit("stem", 3, channels, 3, stride=2)
    for number, (outputs, stride) in enumerate(_BLOCKS, 1):
        unit(f"block{number}/depthwise", channels, channels, 3, stride, group=channels)
        unit(f"block{number}/pointwise", channels, outputs, 1)
        channels = outputs
    net.add("head/pool", "GlobalAveragePool")
    net.add("head/flatten", "Flatten")
    net.add("head/logits", "Gemm", {"weight": weight(1000, channels), "bias": np.zeros(1000)}, transB=1)
    net.add("head/softmax", "Softmax")
    return net.finish()
