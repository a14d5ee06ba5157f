import numpy as np
import polars as pl
import pytest
import tf_factories
import torch
from factories import Does
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import layerprof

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


def test_tensorflow_live():
    layers = layerprof.profile(tf_factories.classifier(), np.ones((1, 8, 8, 3), np.float32), runs=1).table()
    assert layers["product_flops"].sum() == 2 * 144 * 27 + 2 * 4 * 2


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


def test_the_demo_is_covered(demo):
    profile = layerprof.load(demo)
    summary = profile.table("summary").row(0, named=True)
    assert summary["flops_coverage_pct"] == pytest.approx(100) and summary["bound"] is not None
    # Howard et al. give 290 million multiply-adds at this size.
    assert profile.table()["product_flops"].sum() == pytest.approx(2 * 290e6, rel=0.01)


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
