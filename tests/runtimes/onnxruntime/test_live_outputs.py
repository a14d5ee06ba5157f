import numpy as np
import onnx
import onnx_graphs
import pytest
from driven import Driven
from onnx import TensorProto, helper

from layerprof_probe.protocol.errors import Refusal

X = {"x": np.array([[1, 2]], np.float32)}
FLOATS = [("x", TensorProto.FLOAT, [1, 2])]


def test_sequences_maps_and_text_are_read(tmp_path):
    nodes = [
        helper.make_node("SequenceConstruct", ["x", "x"], ["both"]),
        helper.make_node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", classlabels_strings=["a", "b"]),
        helper.make_node("Cast", ["x"], ["text"], to=TensorProto.STRING),
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "test", [helper.make_tensor_value_info(*FLOATS[0])], outputs)
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=sets), tmp_path / "m.onnx")
    with Driven(tmp_path, str(tmp_path / "m.onnx")) as model:
        found = {name: array.tolist() for name, array in model.outputs(X).items()}
        assert found == {"both.0": [[1, 2]], "both.1": [[1, 2]], "scores": [[1, 2]], "text": [["1", "2"]]}
        assert model.steadiness(X).sqnr_db == 300


def noisy(path, nodes_before):
    inner = helper.make_node("RandomUniformLike", ["x"], ["drawn"], name="inner")
    branch = helper.make_graph([inner], "branch", [], [helper.make_empty_tensor_value_info("drawn")])
    other = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["less"])], "other", [], [helper.make_empty_tensor_value_info("less")]
    )
    nodes = [helper.make_node("Relu", ["x"], [f"unused{number}"]) for number in range(nodes_before)]
    nodes += [
        helper.make_node("RandomNormalLike", ["x"], ["noise"], name="noise"),
        helper.make_node("Dropout", ["x", "half", "off"], ["kept"], name="resting"),
        helper.make_node("If", ["on"], ["more"], then_branch=branch, else_branch=other),
        helper.make_node("Sum", ["kept", "noise", "more"], ["y"]),
    ]
    weights = {"on": np.array(True), "off": np.array(False), "half": np.array(0.5, np.float32)}
    return str(onnx_graphs.save(path, nodes, FLOATS, weights))


def test_random_nodes_draw_the_same_wherever_they_lie_in_the_graph(tmp_path):
    with Driven(tmp_path / "a", noisy(tmp_path / "a.onnx", 0)) as a:
        found = a.steadiness(X)
        assert (found.random_layers, found.is_seeded) == (["noise", "inner"], True)
        with Driven(tmp_path / "b", noisy(tmp_path / "b.onnx", 3)) as b:
            assert b.worker.fix_seed()
            assert np.array_equal(a.outputs(X)["y"], b.outputs(X)["y"])


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_examples_of_other_lengths_get_their_own_masks(tmp_path, runtime):
    pytest.importorskip(runtime)
    nodes = [
        helper.make_node("Mul", ["input_ids", "attention_mask"], ["kept"]),
        helper.make_node("Cast", ["kept"], ["y"], to=TensorProto.FLOAT),
    ]

    def graph(length):
        inputs = [(name, TensorProto.INT64, [1, length]) for name in ("input_ids", "attention_mask")]
        return str(onnx_graphs.save(tmp_path / f"{length}.onnx", nodes, inputs))

    ids = np.array([[3, 4, 5]])
    with Driven(tmp_path, graph("length"), runtime=runtime) as model:
        for extra in ("labels", "token_type_ids", "word_ids"):
            assert model.outputs({"input_ids": ids, extra: 0 * ids})["y"].tolist() == [[3, 4, 5]]
        with pytest.raises(Refusal, match=r"line 7.*takes input_ids"):
            model.outputs({"labels": ids, "token_type_ids": ids})
    with Driven(tmp_path, graph(2), runtime=runtime) as model, pytest.raises(Refusal, match="1x2:int64, a fixed size"):
        model.outputs({"input_ids": ids})
