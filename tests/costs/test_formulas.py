import pytest
import traces
from costs_of import cost
from hypothesis import given, settings
from hypothesis import strategies as st

import layerprof
from layerprof._costs import formulas
from layerprof._model.operation import NormKind
from layerprof._model.signatures import Signature
from layerprof._runtimes import NAMES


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


def test_a_comparison_writes_bools_and_an_embeddings_gradient_the_whole_table():
    assert cost("pytorch", "aten::gt", Signature([[100], []], ["float32", None])).moved_bytes == 500
    gradient = Signature([[8, 4], [8], []], ["float32", "int64", None], attributes={"args": ["", "", "1000"]})
    assert cost("pytorch", "aten::embedding_dense_backward", gradient).moved_bytes == 128 + 64 + 16000


def test_attention_whose_values_are_wider_than_its_keys():
    shapes = [[1, 4, 16, 8], [1, 4, 16, 8], [1, 4, 16, 32]]
    assert cost("onnxruntime", "Attention", Signature(shapes, ["float32"] * 3, shapes[2:], ["float32"])).flops == 81920


ATEN = """mm addmm bmm mv dot _int_mm mkldnn_linear convolution _convolution_pointwise convolution_backward
_scaled_dot_product_flash_attention _scaled_dot_product_fused_attention _scaled_dot_product_cudnn_attention_backward
mkldnn_rnn_layer _cudnn_rnn native_batch_norm native_layer_norm_backward max_pool2d_with_indices avg_pool3d max_pool1d
adaptive_avg_pool2d _softmax _weight_norm_interface upsample_bilinear2d embedding _embedding_bag outer copy_ cat index
embedding_dense_backward _foreach_add_ _transform_bias_rescale_qkv add where gt relu sum max view"""
NODES = """Conv ConvTranspose QLinearConv Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNative Deconvolution
MatMul QLinearMatMul MatMulNBits Einsum FullyConnected dot interleaved_matmul_selfatt_qk Attention LSTM MaxPool Softmax
interleaved_matmul_selfatt_valatt SkipLayerNormalization GlobalAveragePool Sum ReduceMean Gather Resize
QuantizeLinear"""
SHAPES = st.none() | st.lists(st.lists(st.sampled_from([-1, 0, 1, 2, 3, 2**62]), max_size=5), max_size=5)
ARGUMENTS = st.sampled_from(["", "True", "False", "0", "2", "[]", "[0]", "[1]", "[2, 2]", "[True, True, False]", "x"])
VALUES = st.none() | st.integers(-1, 2) | st.sampled_from(["ab,bc->ac", "...a,a", "(2, 2)", [2, 2], ["x"], "linear"])
ATTRIBUTES = st.fixed_dictionaries(
    {},
    optional={"args": st.lists(ARGUMENTS, max_size=12)}
    | dict.fromkeys(["equation", "kernel", "groups", "bias", "heads", "lists", "mode"], VALUES),
)


@settings(max_examples=300)
@given(SHAPES, SHAPES, st.sampled_from(["float32", None]), st.integers(0, 1), ATTRIBUTES)
def test_any_signature_has_a_cost_or_none(inputs, outputs, dtype, missing_types, attributes):
    types = [None if side is None else [dtype] * (len(side) - missing_types) for side in (inputs, outputs)]
    signature = Signature(inputs, types[0], outputs, types[1], attributes)
    calls = [("pytorch", f"aten::{name}") for name in ATEN.split()]
    calls += [(runtime, name) for runtime in NAMES for name in NODES.split()]
    for runtime, name in calls:
        found = cost(runtime, name, signature)
        assert found is None or 0 <= found.product_flops <= found.flops


def test_an_unknown_runtime_or_operator_has_no_cost():
    signature = Signature([[2, 3], [3, 4]], ["float32"] * 2, [[2, 4]], ["float32"])
    assert cost("onnxruntime", "MatMul", signature).flops == 48
    assert cost("onnxruntime", "Mystery", signature) is cost("mystery", "MatMul", signature) is None


def test_a_formulas_bug_is_not_taken_for_an_unknown_operator(tmp_path, monkeypatch):
    monkeypatch.delitem(formulas.NORM_FLOPS, NormKind.MEAN_AND_VARIANCE)
    shapes = {"Input Dims": [[2, 3]], "Input type": ["float"]}
    with pytest.raises(KeyError):
        traces.load(tmp_path, [traces.event("cpu_op", "aten::native_layer_norm", 0, 5, **shapes)]).table()
