import numpy as np
import pytest
from driven import Driven

from layerprof_probe.protocol.errors import Refusal

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")


def rows(length):
    return np.arange(2 * length, dtype=np.float32).reshape(1, length, 2)


def test_a_keras_model_takes_shared_inputs_and_other_lengths(tmp_path):
    given = keras.Input((None, 2), name="frames")
    net = keras.Model(given, [keras.layers.Dense(3, name="scores")(given), keras.layers.ReLU(name="kept")(given)])
    with Driven(tmp_path, net, shared={"x": rows(2)}) as model:
        for length in (2, 5):
            found = model.outputs({"x": rows(length), "label": np.array(1)})
            assert list(found) == ["scores", "kept"]
            np.testing.assert_allclose(found["scores"], net(rows(length))[0], rtol=1e-5)
        model.worker.describe(model.file({"x": rows(3)}))
        assert "frames=1x3x2:float32" in (tmp_path / "result.json").read_text()
        assert len(model.worker.burst([model.file({"x": rows(4)})], 1, 0)) == 1
        with pytest.raises(Refusal, match="a fixed size"):
            model.outputs({"x": np.ones((1, 2, 3), np.float32)})


def test_a_random_function_is_seeded_and_keeps_what_is_no_tensor(tmp_path):
    class Noisy(tf.Module):
        def __call__(self, x):
            return {"y": x + tf.random.normal(x.shape, name="noise"), "word": tf.constant("é"), "length": x.shape[1]}

    with Driven(tmp_path, Noisy(), (rows(2),)) as model:
        found = model.steadiness({"x": rows(2)})
        assert (found.random_layers, found.is_seeded) == (["noise/RandomStandardNormal"], True)
        outputs = model.outputs({"x": rows(3)})
    assert (outputs["y"].shape, outputs["word"].item(), outputs["length"].item()) == ((1, 3, 2), "é", 3)


def test_a_frozen_graphs_outputs_have_their_nodes_names(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.float32, (None, None, 2), "x"), "less")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with Driven(tmp_path, str(tmp_path / "graph.pb"), shared={"x": rows(1)}) as model:
        assert model.outputs({"x": rows(3)})["less"].tolist() == (-rows(3)).tolist()


def test_a_factory_gets_the_same_random_weights_each_time(tmp_path):
    (tmp_path / "make.py").write_text(
        "import keras, tensorflow as tf\n"
        "def make():\n"
        "    dense, shift = keras.layers.Dense(2), tf.Variable(tf.random.normal([2]))\n"
        "    return tf.function(lambda x: dense(x) + shift), tf.ones((1, 2, 2))\n"
    )
    found = []
    for side in "ab":
        with Driven(tmp_path / side, f"{tmp_path}/make.py:make") as model:
            found.append(model.outputs({"x": rows(2)})["output"].tolist())
    assert found[0] == found[1]
