import numpy as np
import polars as pl
import pytest
import tf_factories
import torch
import traces
from test_pytorch import Does
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import layerprof
from layerprof._costs.operators import cost
from layerprof._model.signatures import Signature

QUICK = {"runs": 1, "warmup": 1, "threads": 1}
COUNTED = {
    "linear": (lambda: nn.Linear(16, 8), (3, 5, 16)),
    "grouped, dilated": (lambda: nn.Conv2d(8, 4, 3, stride=2, dilation=2, groups=2), (2, 8, 15, 15)),
    "1-D": (lambda: nn.Conv1d(4, 6, 5, padding=2), (1, 4, 20)),
    "3-D": (lambda: nn.Conv3d(2, 4, (1, 3, 3)), (1, 2, 4, 8, 8)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (1, 4, 7, 7)),
    "einsum": (lambda: Does(lambda x: torch.einsum("bij,bkj->bik", x, x)), (2, 5, 7)),
}


def layers_of(model, *shape):
    return layerprof.profile(nn.Sequential(model), torch.randn(shape), **QUICK).table()


@pytest.mark.parametrize("case", COUNTED)
def test_products_match_flop_counter_mode_live_and_after_export(case, tmp_path):
    build, shape = COUNTED[case]
    model, x = build().eval(), torch.randn(shape)
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert layers_of(model, *shape)["product_flops"].item() == counter.get_total_flops()
    with torch.profiler.profile(record_shapes=True) as profiler:
        model(x)
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    assert layerprof.load(tmp_path / "t.json").table()["product_flops"].sum() == counter.get_total_flops()
    torch.onnx.export(model, (x,), tmp_path / "m.onnx", dynamo=False)
    assert layerprof.profile(tmp_path / "m.onnx", **QUICK).table()["product_flops"].sum() == counter.get_total_flops()


def attend(causal=False, groups=4):
    return Does(
        lambda q: functional.scaled_dot_product_attention(
            q, q[:, :groups], q[:, :groups], is_causal=causal, enable_gqa=True
        )
    )


@pytest.mark.parametrize(
    ("model", "shape", "flops"),
    [
        (nn.Linear(16, 8), (3, 16), 2 * 3 * 16 * 8 + 3 * 8),
        (attend(), (2, 4, 10, 8), 4 * 2 * 4 * 10 * 10 * 8),
        (attend(causal=True), (2, 4, 10, 8), 2 * 2 * 4 * 10 * 10 * 8),
        (attend(groups=2), (2, 4, 10, 8), 4 * 2 * 4 * 10 * 10 * 8),
        (nn.LSTM(6, 5, 2), (7, 3, 6), 2 * 21 * 20 * ((6 + 5) + (5 + 5))),
        (nn.BatchNorm2d(3), (1, 3, 4, 4), 2 * 48),
        (nn.LayerNorm(8), (5, 8), 7 * 40),
        (nn.MaxPool2d(3, 2), (1, 2, 9, 9), 32 * 9),
        (nn.AdaptiveAvgPool2d(1), (1, 2, 9, 9), 162),
        (nn.Softmax(-1), (5, 8), 5 * 40),
        (nn.ReLU(), (5, 8), 40),
        (Does(lambda x: x + x[0]), (5, 8), 40),
        (nn.Flatten(), (5, 8, 2), 0),
        (Does(lambda x: torch.fft.fft(x).real + 1), (5, 8), None),
    ],
)
def test_cases_worked_out_on_paper(model, shape, flops):
    assert layers_of(model, *shape)["flops"].item() == flops


def test_the_fused_transformer_that_flop_counter_mode_misses():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 4)
    profile = layerprof.profile(model, torch.randn(1, 32, 64), **QUICK)
    assert profile.table()["product_flops"].sum() == 9_437_184
    assert profile.table("operators")["flops"].sum() == profile.table("summary")["flops"].item()


@pytest.mark.parametrize(
    ("runtime", "kind", "inputs", "output", "attributes", "flops"),
    [
        ("onnxruntime", "Gemm", [[16, 3], [8, 16], [8]], [3, 8], {"transA": 1}, 2 * 3 * 16 * 8 + 24),
        ("onnxruntime", "DynamicQuantizeMatMul", [[2, 3, 16], [16, 8], [8], [8]], [2, 3, 8], {}, 2 * 6 * 16 * 8),
        ("onnxruntime", "QLinearConv", [[1, 4, 5, 5], [], [], [6, 4, 3, 3]], [1, 6, 3, 3], {}, 2 * 54 * 36),
        ("onnxruntime", "Attention", [[1, 10, 8], [8, 24], [24]], [1, 10, 8], {}, 2 * 10 * 8 * 24 + 240 + 4 * 100 * 8),
        ("onnxruntime", "GRU", [[7, 3, 6], [2, 15, 6], [2, 15, 5]], [7, 2, 3, 5], {}, 2 * 21 * 30 * 11),
        ("onnxruntime", "NonMaxSuppression", [[1, 9, 4]], [3, 3], {}, None),
        ("tensorflow", "DepthwiseConv2dNative", [[1, 5, 5, 4], [3, 3, 4, 2]], [1, 3, 3, 8], {}, 2 * 72 * 9),
        ("tensorflow", "Conv2DBackpropInput", [[4], [3, 3, 4, 6], [1, 3, 3, 6]], [1, 5, 5, 4], {}, 2 * 54 * 36),
        ("mxnet", "FullyConnected", [[2, 8, 4, 4], [4, 128], [4]], [2, 4], {}, 2 * 8 * 128 + 8),
        ("mxnet", "Pooling", [[1, 2, 8, 8]], [1, 2, 4, 4], {"kernel": "(2, 2)"}, 128),
        (
            "tensorrt",
            "CaskConvolution",
            [[1, 4, 5, 5]],
            [1, 6, 3, 3],
            {"kernel": [3, 3], "groups": 2, "bias": 0},
            2 * 54 * 18,
        ),
    ],
)
def test_graph_nodes_worked_out_on_paper(runtime, kind, inputs, output, attributes, flops):
    found = cost(runtime, kind, Signature(inputs, ["float32"] * len(inputs), [output], ["float32"], attributes))
    assert (found and found.flops) == flops


def test_tensorflow_live():
    layers = layerprof.profile(tf_factories.classifier(), np.ones((1, 8, 8, 3), np.float32), runs=1).table()
    assert layers["product_flops"].sum() == 2 * 144 * 27 + 2 * 4 * 2


def product(start, side, duration, dtype="float"):
    shapes = {"Input Dims": [[side, side], [side, side]], "Input type": [dtype] * 2}
    return [
        traces.event("cpu_op", "aten::mm", start, 5, **shapes),
        traces.launch(start + 1, start),
        traces.kernel("k", start + 2, duration, start),
    ]


def test_the_roofline_is_per_precision_never_clamped_and_null_with_no_peak(tmp_path):
    events = (
        product(0, 1000, 200) + product(300, 10, 1) + product(400, 1000, 100) + product(600, 1000, 100, "c10::Half")
    )
    path = traces.write(tmp_path / "t.json", events, deviceProperties=[{"name": "Tesla V100-SXM2-32GB"}])
    table = layerprof.load(path).table("roofline")
    assert table["moved_bytes"].to_list() == [12e6, 1200, 12e6, 6e6]
    assert table["pct_of_roof"].to_list() == pytest.approx([1000 / 15.7, 100 * 1.2 / 900, 2000 / 15.7, 2000 / 125])
    assert table.select("bound", "above_roof").rows() == [
        ("compute", False),
        ("memory", False),
        ("compute", True),
        ("compute", False),
    ]
    path = traces.write(path, events)
    assert layerprof.load(path).table("roofline")["bound"].null_count() == 4
    assert layerprof.load(path, peak_tflops=20, peak_gbps=900).table("roofline")["pct_of_roof"][0] == pytest.approx(50)
    assert layerprof.load(path, gpu="Tesla P4").table("roofline")["bound"][0] == "compute"


def test_who_owns_the_memory_at_the_peak():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept, self.dropped, self.large, self.last = (
                Does(lambda x, n=n: torch.empty(n)) for n in (100, 200, 5000, 1)
            )

        def forward(self, x):
            kept = self.kept(x)
            self.dropped(x)
            self.large(x)
            return kept, self.last(x)

    table = layerprof.profile(Model(), torch.zeros(1), **QUICK).table("memory")
    assert table.select("in_use_bytes", "retained_bytes", "live_at_peak_bytes").rows() == [
        (400, 400, 400),
        (1200, 0, 0),
        (20400, 0, 20000),
        (404, 4, 0),
    ]


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this PyTorch has no MKL")
def test_cpu_kernels_lie_beneath_their_layers_and_operators():
    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Flatten(2), nn.Linear(900, 64))
    profile = layerprof.profile(model, torch.randn(2, 32, 32, 32), **QUICK)
    found = set(profile.table("kernels").select("layer", "operator", pl.col("name").str.extract(r"^(\w+ \w+)")).rows())
    assert found >= {
        ("0", "aten::mkldnn_convolution", "oneDNN convolution"),
        ("0", "aten::mkldnn_convolution", "oneDNN reorder"),
        ("2", "aten::addmm", "MKL SGEMM"),
    }
    assert profile.table("operators").filter(name="aten::addmm")["calls"].item() == 1


def test_the_demo_is_covered_and_has_few_findings(demo):
    profile = layerprof.load(demo)
    summary = profile.table("summary").row(0, named=True)
    assert summary["flops_coverage_pct"] == pytest.approx(100) and summary["bound"] is not None
    # Howard et al. give 290 million multiply-adds at this size.
    assert profile.table()["product_flops"].sum() == pytest.approx(2 * 290e6, rel=0.01)
    assert not set(profile.table("findings")["finding"]) & {"swarm of tiny operators", "outsized workspace"}


SPARSE = torch.eye(64).to_sparse()


@pytest.mark.parametrize(
    ("work", "flops", "moved_bytes"),
    [
        (lambda x: functional.max_pool2d(x[None], 3, 1, dilation=4), 56 * 56 * 9, 4 * (4096 + 56 * 56)),
        (lambda x: functional.max_pool2d(x[None], 3, 2, ceil_mode=True), 32 * 32 * 9, 4 * (4096 + 32 * 32)),
        (lambda x: functional.max_pool1d(x, 2), 4096, 4 * (4096 + 2048)),
        (lambda x: torch.max(x[:, :1], x[0]), 4096, 4 * (128 + 4096)),
        (lambda x: torch.outer(x[0], x[1]), 4096, 4 * (128 + 4096)),
        (lambda x: torch._foreach_addcmul_([x], [x], [x]), 4096, None),
        (lambda x: torch._foreach_mul_([x, x], 1.0), 8192, None),
        (lambda x: torch.sparse.mm(SPARSE, x), None, None),
    ],
)
def test_operators_in_a_trace(tmp_path, work, flops, moved_bytes):
    x = torch.ones(64, 64)
    with torch.profiler.profile(record_shapes=True) as profiler:
        work(x)
        x.relu()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    assert layerprof.load(tmp_path / "t.json").table("roofline").select("flops", "moved_bytes").row(-2) == (
        flops,
        moved_bytes,
    )


def test_a_comparison_writes_bools_and_an_embeddings_gradient_the_whole_table():
    assert cost("pytorch", "aten::gt", Signature([[100], []], ["float32", None])).moved_bytes == 500
    gradient = Signature([[8, 4], [8], []], ["float32", "int64", None], attributes={"args": ["", "", "1000"]})
    assert cost("pytorch", "aten::embedding_dense_backward", gradient).moved_bytes == 128 + 64 + 16000


def test_attention_whose_values_are_wider_than_its_keys():
    shapes = [[1, 4, 16, 8], [1, 4, 16, 8], [1, 4, 16, 32]]
    assert cost("onnxruntime", "Attention", Signature(shapes, ["float32"] * 3, shapes[2:], ["float32"])).flops == 81920
