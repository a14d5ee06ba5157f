from collections import Counter

import numpy as np
import polars as pl
import pytest
import tensorflow as tf
import tf_factories
from tf_factories import IMAGE, frozen, step_statistics

import layerprof

QUICK = {"runs": 2, "warmup": 1}
CONTROL = ["Enter", "Merge", "Switch", "NextIteration"]


def test_a_live_keras_model():
    profile = layerprof.profile(tf_factories.classifier(), IMAGE, **QUICK)
    conv = profile.table().row(0, named=True)
    assert "Conv2D" in conv["type"] and conv["sources"][0] == "net/conv/convolution"
    assert (conv["input_shapes"][:2], conv["output_shapes"]) == ([[1, 8, 8, 3], [3, 3, 3, 4]], [[1, 6, 6, 4]])
    assert conv["output_bytes"] == conv["allocated_bytes"] == conv["in_use_bytes"] == 576
    assert profile.table("xsp-layers").null_count().sum_horizontal().item() == 0
    summary = profile.table("summary").row(0, named=True)
    assert summary["native_latency_us"] > 0 and summary["peak_memory_bytes"] >= 576


def test_a_model_that_there_is_no_memory_to_freeze_is_refused(monkeypatch):
    model = tf_factories.classifier()
    monkeypatch.setattr("layerprof_probe.machine.free_memory_bytes", lambda: 4 * model.count_params())
    with pytest.raises(layerprof.InputError, match="memory to freeze"):
        layerprof.profile(model, IMAGE, **QUICK)


@pytest.mark.parametrize("form", ["m.keras", "m.h5", "saved", "m.pb", "factory"])
def test_each_saved_form_finds_its_own_inputs_and_outputs(tmp_path, form):
    model, path = tf_factories.classifier(), tmp_path / form
    if form == "saved":
        model.export(path)
    elif form == "m.pb":
        graph = frozen(model, np.ones((2, 8, 8, 3), np.float32)).graph.as_graph_def()
        path.write_bytes(graph.SerializeToString())
    elif form == "factory":
        path = f"{tf_factories.__file__}:factory"
    else:
        model.save(path)
    layers = layerprof.profile(path, batch=2, **QUICK).table()
    shapes = dict(layers.select("category", "output_shapes").rows())
    assert (shapes["convolution"], shapes["matmul"]) == ([[2, 6, 6, 4]], [[2, 2]])


def test_loop_counts_equal_the_raw_statistics_and_grow_with_the_iterations():
    counts = []
    for length in (3, 7):
        detect, (image,) = tf_factories.detector(lambda image, n=length: tf.cast(image[0, 0, 0, 0], tf.int32) * n)
        nodes = step_statistics(detect, image).step_stats.dev_stats[0].node_stats
        raw = Counter(node.timeline_label.partition(" = ")[2].partition("(")[0] for node in nodes)
        types = dict(layerprof.profile(detect, image, **QUICK).table("xsp-types").select("type", "occurrences").rows())
        assert [types[name] for name in CONTROL] == [raw[name] for name in CONTROL]
        assert types["Tanh"] == length and "CropAndResize" in types and "NonMaxSuppressionV3" in types
        counts.append(types)
    assert all(counts[1][name] > counts[0][name] for name in CONTROL[1:])


def test_a_loop_whose_length_varies():
    detect, inputs = tf_factories.detector(lambda image: tf.random.uniform((), 2, 9, tf.int32, seed=1))
    profile = layerprof.profile(detect, inputs, runs=12)
    passes = profile.table().filter(type="Tanh")["ran_pct"]
    assert passes[0] == 100 > passes[-1] and passes.is_sorted(descending=True)
    assert profile.table("types").filter(type="Tanh")["occurrences"].item() == round(passes.sum() / 100)


def test_an_opaque_cluster_is_reported_with_the_remedy():
    compiled = tf.function(lambda x: tf.tanh(x) + 1, jit_compile=True)
    profile = layerprof.profile(tf.function(lambda x: compiled(x) * 2), IMAGE, **QUICK)
    assert any("jit_compile" in warning for warning in profile.warnings)


def published(shared, page, kinds):
    table = layerprof.load(shared / f"xsp-pages/{page}-layers.txt")
    return shapes_and_bytes(table, kinds)


def shapes_and_bytes(profile, kinds):
    both = pl.concat([profile.table(), profile.table("xsp-layers")], how="horizontal_extend")
    kept = both.filter(pl.col("type").str.contains(kinds))
    return [(shapes[0], size) for shapes, size in kept.select("output_shapes", "layer_allocated_bytes").rows()]


def test_mobilenet_matches_the_published_page(shared):
    ours = layerprof.profile("keras:MobileNet", input="1x160x160x3:float32", **QUICK)
    kinds = "Conv|Pool|^Mean$"
    theirs = published(shared, "tf-cpu-mobilenet-v1", kinds)
    assert len(theirs) == 29 and shapes_and_bytes(ours, kinds)[:28] == theirs[:28]


def test_vgg19_matches_the_published_page_up_to_layout(shared):
    # The classifier is not compared, and freezing its weights would take 10 GB.
    model = tf.keras.applications.VGG19(weights=None, include_top=False)
    profile = layerprof.profile(model, np.zeros((1, 224, 224, 3), np.float32), runs=1, warmup=1)
    ours = [shape for shape, _ in shapes_and_bytes(profile, "Conv|Pool")]
    theirs = [[n, h, w, c] for (n, c, h, w), _ in published(shared, "tf-gpu-vgg19", "Conv|Pool")]
    assert len(ours) == 21 and ours == theirs[:21]


def test_a_saved_model_has_its_own_names_and_an_einsum_has_flops(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(tf.ones((8, 4, 2)))
    signature = [tf.TensorSpec((3, 8))]
    module.call = tf.function(
        lambda x: tf.einsum("ab,bcd->acd", x, module.weight, name="mix"), input_signature=signature
    )
    tf.saved_model.save(module, tmp_path, module.call)
    layers = layerprof.profile(tmp_path, **QUICK).table().filter(category="matmul")
    assert layers.select("name", "flops").rows() == [("mix/Einsum", 2 * 3 * 8 * 8)]


def test_a_fused_convolution_is_in_its_own_module_and_counts_its_activation():
    layers = [tf.keras.layers.Conv2D(4, 3, name="conv", bias_initializer="ones"), tf.keras.layers.ReLU(name="act")]
    model = tf.keras.Sequential([tf.keras.Input((8, 8, 3)), *layers], name="net")
    modules = layerprof.profile(model, IMAGE, **QUICK).table("modules")
    assert modules.filter(pl.col("name").str.contains(r"/conv(_1)?$"))["flops"].item() == 144 * (2 * 27 + 2)
