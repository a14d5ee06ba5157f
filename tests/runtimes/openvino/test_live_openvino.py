"""Small models on the real OpenVINO. Kernels, fusions and the default precision vary with the CPU."""

import os

import numpy as np
import onnx
import polars as pl
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_opsetid
from onnx_graphs import save

import layerprof

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
ov = pytest.importorskip("openvino")

QUICK = {"threads": 1, "runs": 3}
EXACT = {"runtime": "openvino", "dtype": "float32", **QUICK}
FLAGS = ("--threads", 1, "--runs", 3)
CONV_FLOPS, GROUPED_FLOPS, HEAD_FLOPS = 2 * 16 * 32 * 32 * 3 * 9, 2 * 16 * 32 * 32 * 4 * 9, 2 * 16 * 10


def weights(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def convnet(path, batch="batch"):
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["t1"], "/stem/Conv", pads=[1] * 4),
        make_node("Relu", ["t1"], ["t2"], "/act/Relu"),
        make_node("Conv", ["t2", "g"], ["t3"], "/grouped/Conv", pads=[1] * 4, group=4),
        make_node("MaxPool", ["t3"], ["t4"], "/pool/MaxPool", kernel_shape=[2, 2], strides=[2, 2]),
        make_node("GlobalAveragePool", ["t4"], ["t5"], "/mean/GlobalAveragePool"),
        make_node("Flatten", ["t5"], ["t6"], "/Flatten"),
        make_node("MatMul", ["t6", "m"], ["t7"], "/head/MatMul"),
        make_node("Add", ["t7", "c"], ["logits"], "/head/Add"),
    ]
    own = weights(w=(16, 3, 3, 3), b=(16,), g=(16, 4, 3, 3), m=(16, 10), c=(10,))
    return save(path, nodes, [("x", TensorProto.FLOAT, [batch, 3, 32, 32])], own)


def as_ir(source):
    ov.save_model(ov.Core().read_model(source), source.with_suffix(".xml"), compress_to_fp16=False)
    return source.with_suffix(".xml")


def total(profile, column="product_flops"):
    return profile.table()[column].sum()


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return convnet(tmp_path_factory.mktemp("openvino") / "net.onnx")


@pytest.fixture(scope="module")
def profile(model):
    return layerprof.profile(model, batch=2, **EXACT)


def test_layers_have_the_users_names_shapes_flops_and_kernels(profile):
    layers = {row["name"]: row for row in profile.table().to_dicts()}
    stem, head = layers["/stem/Conv"], layers["/head/MatMul"]
    assert (stem["sources"], stem["module"]) == (["/stem/Conv", "/act/Relu"], "stem")
    assert (stem["output_shapes"], stem["dtype"]) == ([[2, 16, 32, 32]], "float32")
    assert stem["parameter_bytes"] == 4 * (16 * 27 + 16) and stem["duration_us"] > 0
    assert "/head/MatMul" in head["sources"] and head["category"] == "matmul"
    found = [layers[name]["product_flops"] for name in ("/stem/Conv", "/grouped/Conv", "/head/MatMul")]
    assert found == [2 * CONV_FLOPS, 2 * GROUPED_FLOPS, 2 * HEAD_FLOPS]
    assert layers["/pool/MaxPool"]["flops"] == 2 * 16 * 16 * 16 * 4
    assert profile.table("kernels").filter(layer="/stem/Conv").height == QUICK["runs"]


def test_what_it_cannot_give_is_null(profile):
    summary = profile.table("summary").row(0, named=True)
    assert (summary["runtime"], summary["threads"], summary["batch_size"]) == ("openvino", 1, 2)
    assert summary["peak_memory_bytes"] is None
    assert profile.table()["allocated_bytes"].count() == 0


def test_it_lines_up_with_onnx_runtime(model, profile):
    rows = layerprof.diff(layerprof.profile(model, batch=2, **QUICK), profile)
    heavy = rows.filter(pl.col("category").is_in(["convolution", "matmul"]))
    assert heavy.height == 3 and set(heavy["matched_by"]) <= {"name", "sources"}


def test_the_pieces_of_a_quantised_product_all_line_up_with_it(model, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    file = tmp_path / "int8.onnx"
    quantize_dynamic(model, file, op_types_to_quantize=["MatMul"])
    rows = layerprof.diff(layerprof.profile(file, **QUICK), layerprof.profile(file, **EXACT))
    assert rows.filter(category="matmul")["matched_by"].to_list() == ["sources"]
    assert not any("MatMul" in name for name in rows.filter(pl.col("matched_by").is_null())["name"])


def test_a_reorder_has_the_module_of_the_layer_that_it_is_for(profile):
    assert set(profile.table()["module"]) <= {"stem", "grouped", "pool", "mean", "head", None}


def test_attention_has_both_its_products_however_it_is_fused(tmp_path):
    nodes = [
        make_node("Transpose", ["k"], ["keys"], "keys", perm=[0, 1, 3, 2]),
        make_node("MatMul", ["q", "keys"], ["scores"], "scores"),
        make_node("Softmax", ["scores"], ["shares"], "shares", axis=-1),
        make_node("MatMul", ["shares", "v"], ["y"], "mix"),
    ]
    declared = [(name, TensorProto.FLOAT, ["batch", 4, "sequence", 32]) for name in "qkv"]
    found = layerprof.profile(save(tmp_path / "attention.onnx", nodes, declared), sequence_length=48, **EXACT)
    assert total(found) == 2 * (2 * 4 * 48 * 48 * 32)
    assert {"scores", "shares", "mix"} <= set(found.table()["sources"].explode())


def test_a_transposed_convolution_and_a_recurrent_layer_have_onnx_runtimes_products(tmp_path):
    nodes = [
        make_node("ConvTranspose", ["x", "w"], ["up"], "up", strides=[2]),
        make_node("Transpose", ["up"], ["steps"], "steps", perm=[2, 0, 1]),
        make_node("LSTM", ["steps", "input", "hidden"], ["y"], "lstm", hidden_size=12),
    ]
    own = weights(w=(4, 8, 2), input=(1, 48, 8), hidden=(1, 48, 12))
    file = save(tmp_path / "speech.onnx", nodes, [("x", TensorProto.FLOAT, [1, 4, 10])], own)
    assert total(layerprof.profile(file, **EXACT)) == total(layerprof.profile(file, **QUICK)) > 0


def test_shapes_that_change_from_step_to_step_get_a_warning(tmp_path):
    nodes = [
        make_node("RandomUniformLike", ["x"], ["noise"], "noise"),
        make_node("Greater", ["noise", "x"], ["above"], "above"),
        make_node("NonZero", ["above"], ["places"], "places"),
        make_node("Cast", ["places"], ["y"], "cast", to=TensorProto.FLOAT),
    ]
    file = save(tmp_path / "random.onnx", nodes, [("x", TensorProto.FLOAT, [1, 100_000])])
    assert any("shapes changed" in text for text in layerprof.profile(file, **EXACT).warnings)


def test_an_ir_of_fixed_size_is_reshaped_for_a_batch_or_an_input(tmp_path):
    file = as_ir(convnet(tmp_path / "net.onnx", batch=1))
    batched = layerprof.profile(file, batch=3, dtype="float32", **QUICK)
    assert total(batched) == 3 * (CONV_FLOPS + GROUPED_FLOPS + HEAD_FLOPS)
    smaller = layerprof.profile(file, input=["1x3x16x16"], dtype="float32", **QUICK)
    assert total(smaller) == (CONV_FLOPS + GROUPED_FLOPS) / 4 + HEAD_FLOPS


def test_the_precision_shown_is_the_one_that_ran(cli, model):
    default = ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    expected = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}[default]
    done = cli("run", model, "--runtime", "openvino", *FLAGS)
    assert f", {expected}, 1 thread" in words(done.stdout)
    assert ("--dtype float32" in words(done.stdout + done.stderr)) == (default != "f32")


def test_weights_that_are_stored_in_float16_do_not_make_it_the_precision(model, tmp_path):
    ov.save_model(ov.Core().read_model(model), tmp_path / "small.xml", compress_to_fp16=True)
    layers = layerprof.profile(tmp_path / "small.xml", dtype="float32", **QUICK).table("roofline")
    assert set(layers.filter(pl.col("flops") > 0)["precision"]) == {"float32"}


def test_an_ir_from_pytorch_has_its_module_paths(tmp_path):
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3)), torch.nn.Conv2d(8, 4, 3)).eval()
    ov.save_model(ov.convert_model(net, example_input=torch.ones(1, 3, 16, 16)), tmp_path / "net.xml")
    layers = layerprof.profile(tmp_path / "net.xml", input=["1x3x16x16"], **QUICK).table()
    assert layers.filter(category="convolution")["module"].to_list() == ["0.0", "1"]


def test_a_half_precision_is_either_used_or_refused(cli, model):
    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    command = ("run", model, "--runtime", "openvino", "--dtype", "bfloat16", *FLAGS)
    if compiled.get_property("INFERENCE_PRECISION_HINT") == ov.Type.bf16:
        assert ", bfloat16, " in words(cli(*command).stdout)
    else:
        assert "cannot compute in bfloat16 on this CPU" in words(cli.refused(*command))


def test_compare_gives_the_outputs_accuracy(cli, model):
    options = ("--with", "runtime=openvino", "--with", "dtype=float32", "--processes", 1, "--by", "outputs")
    (row,) = cli.rows("compare", model, *options, *FLAGS)
    assert row["name"] == "logits" and row["max_abs_error"] < 1e-4


def test_a_common_runtime_leaves_a_side_that_has_only_one(cli, model):
    options = ("--runtime", "onnxruntime", "--with", "dtype=float32", "--processes", 1, "--by", "outputs")
    (row,) = cli.rows("compare", model, as_ir(model), *options, *FLAGS)
    assert row["max_abs_error"] < 1e-4


def test_a_sweep_has_a_series_for_each_runtime(cli):
    cli("sweep", "demo", "--runtime", "onnxruntime,openvino", "-o", "out", *FLAGS)
    rows = cli.rows("show", "out", "--table", "sweep")
    assert [(row["runtime"], row["settings"], row["status"], row["series"]) for row in rows] == [
        ("onnxruntime", "runtime=onnxruntime", "ok", 1),
        ("openvino", "runtime=openvino", "ok", 2),
    ]


def test_doctor_lists_it(cli):
    assert f"OpenVINO openvino {ov.__version__.partition('-')[0]}" in words(cli("doctor").stdout)


def test_missing_or_short_weights_are_named(cli):
    weights_file = as_ir(convnet(cli.folder / "net.onnx")).with_suffix(".bin")
    weights_file.write_bytes(weights_file.read_bytes()[:100])
    assert "net.bin, is cut short" in words(cli.refused("run", "net.xml"))
    weights_file.unlink()
    assert "net.bin, is missing" in words(cli.refused("run", "net.xml"))


def test_an_operator_that_it_lacks_is_named(cli):
    nodes = [make_node("Shimmer", ["x"], ["y"], domain="custom")]
    file = save(cli.folder / "odd.onnx", nodes, [("x", TensorProto.FLOAT, [1, 4])])
    graph = onnx.load(file)
    graph.opset_import.append(make_opsetid("custom", 1))
    onnx.save(graph, file)
    message = words(cli.refused("run", "odd.onnx", "--runtime", "openvino"))
    assert "Shimmer" in message and "--runtime onnxruntime" in message
    file = as_ir(convnet(cli.folder / "net.onnx"))
    file.write_text(file.read_text().replace('type="ReLU"', 'type="Shimmer"'))
    assert "the operator Shimmer, which this OpenVINO lacks" in words(cli.refused("run", "net.xml"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--runtime", "openvio"), "Did you mean openvino?"),
        (("--runtime", "pytorch"), "PyTorch cannot run this model, which is for ONNX Runtime or OpenVINO"),
        (("--dtype", "float32"), "or use --runtime openvino"),
        (("--runtime", "openvino", "--device", "cuda"), "on the CPU only"),
        (("--runtime", "openvino", "--option", "NUM_STREAM=1"), "Did you mean NUM_STREAMS?"),
        (("--runtime", "openvino", "--option", "PERFORMANCE_HINT=soon"), "PERFORMANCE_HINT cannot be soon"),
        (("--runtime", "openvino", "--input", "1x5x32x32"), "Correct --input"),
    ],
)
def test_bad_usage_is_refused(cli, model, options, expected):
    assert expected in words(cli.refused("run", model, *options))
