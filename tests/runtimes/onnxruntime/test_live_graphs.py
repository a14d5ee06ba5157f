import factories
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from onnx_graphs import save

import layerprof

# Older releases report no memory.
NEW_BYTES = 819200 if tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32) else None
QUICK = {"runs": 2, "warmup": 1, "threads": 1}


@pytest.fixture
def embedding(tmp_path):
    """Nameless nodes, a table of only 20 rows, dynamic axes and external data."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weight"], ["projected"]),
        helper.make_node("Mul", ["projected", "mask"], ["masked"]),
    ]
    inputs = [("ids", onnx.TensorProto.INT64, ["batch", "seq"]), ("mask", onnx.TensorProto.FLOAT, ["batch", "seq", 1])]
    weights = {"table": np.ones((20, 64), np.float32), "weight": np.ones((64, 32), np.float32)}
    return save(tmp_path / "embed.onnx", nodes, inputs, weights, save_as_external_data=True, location="embed.data")


def test_the_demo_maps_every_original_node_once(demo):
    layers = layerprof.load(demo).table()
    sources = layers["sources"].explode().drop_nulls()
    assert len(sources) == sources.n_unique() == 27 * 3 + 4
    stem = layers.filter(name="stem/conv").row(0, named=True)
    assert stem["sources"] == ["stem/conv", "stem/norm", "stem/relu6"]
    assert (stem["output_shapes"], stem["allocated_bytes"], stem["temp_bytes"]) == ([[1, 32, 80, 80]], NEW_BYTES, None)
    assert layers["inserted"].to_list() == ["Reorder" in kind for kind in layers["type"]]


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_residual_add_belongs_to_the_convolution_that_took_it_in(tmp_path, dynamo):
    if dynamo and torch.__version__ < "2.9":
        pytest.skip("this PyTorch's dynamo exporter needs an older protobuf")
    path = tmp_path / "net.onnx"
    torch.onnx.export(factories.Net(32).eval(), (torch.randn(1, 3, 16, 16),), path, dynamo=dynamo)
    types = {node.name: node.op_type for node in onnx.load(path).graph.node}
    layers = layerprof.profile(path, **QUICK).table()
    claimed = [[types[name] for name in sources] for sources in layers["sources"]]
    assert sorted(kind for each in claimed for kind in each) == sorted(
        kind for kind in types.values() if kind not in ("Constant", "Identity")
    )
    assert all(each[0] == "Conv" for each, kind in zip(claimed, layers["type"], strict=True) if "Conv" in kind)


def test_inputs_are_made_from_the_graph(embedding):
    profile = layerprof.profile(embedding, batch=2, **QUICK)
    layers = profile.table()
    assert layers["sources"].to_list() == [["embedded"], ["projected"], ["masked"]]
    assert layers["input_shapes"][1].to_list() == [[2, 128, 64], [64, 32]]
    assert "batch = 2, seq = 128" in profile._recording.manifest.notes[0].text


def test_real_inputs_set_the_axes_of_the_others(embedding, tmp_path):
    np.save(tmp_path / "ids.npy", np.ones((3, 5), np.int32))
    layers = layerprof.profile(embedding, input=f"ids={tmp_path}/ids.npy", **QUICK).table()
    assert layers["output_shapes"][-1].to_list() == [[3, 5, 32]]
    from_python = layerprof.profile(embedding, {"ids": np.ones((3, 5), np.int64)}, **QUICK).table()
    assert from_python["output_shapes"].equals(layers["output_shapes"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("idz=1x4", "Did you mean ids"),
        ("1x4", "has 2 inputs"),
        ("ids=1x4x4", "takes ids as batchxseq:int64"),
        ("ids=1x4:float32", "takes ids as batchxseq:int64"),
        (["ids=1x4", "mask=1x9x1"], "does not accept the inputs"),
    ],
)
def test_wrong_inputs_are_refused(embedding, given, message):
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.profile(embedding, input=given)


def test_a_loop_body_gives_a_layer_for_each_pass_and_is_not_counted_twice(tmp_path):
    def value(name, kind, shape):
        return helper.make_tensor_value_info(name, getattr(onnx.TensorProto, kind), shape)

    body = helper.make_graph(
        [helper.make_node("MatMul", ["h", "h"], ["next"], "square"), helper.make_node("Identity", ["go"], ["on"])],
        "body",
        [value("i", "INT64", []), value("go", "BOOL", []), value("h", "FLOAT", [256, 256])],
        [value("on", "BOOL", []), value("next", "FLOAT", [256, 256])],
    )
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], "loop", body=body)
    path = save(tmp_path / "loop.onnx", [loop], [("x", onnx.TensorProto.FLOAT, [256, 256])], {"n": np.array(3)})
    profile = layerprof.profile(path, runs=1, threads=1)
    assert profile.table()["name"].to_list().count("square") == 3
    whole_loop = profile.table("operators").filter(name="Loop")["total_us"].item()
    assert profile.table()["raw_us"].sum() == pytest.approx(whole_loop, abs=25)


def test_a_convolutions_channels_are_the_users_and_not_the_padded_layouts(tmp_path):
    nodes = [helper.make_node("Conv", ["x", "weight"], ["y"]), helper.make_node("Relu", ["y"], ["z"])]
    path = save(
        tmp_path / "m.onnx",
        nodes,
        [("x", onnx.TensorProto.FLOAT, [1, 5, 8, 8])],
        {"weight": np.ones((10, 5, 3, 3), np.float32)},
    )
    conv = layerprof.profile(path, **QUICK).table().filter(category="convolution")
    assert conv.select("output_shapes", "flops").row(0) == ([[1, 10, 6, 6]], 2 * 360 * 45 + 360)
