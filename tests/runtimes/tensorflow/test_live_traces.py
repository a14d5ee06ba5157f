"""Traces that a user would record with TensorFlow's own profilers."""

import pytest
import tensorflow as tf
import tf_factories
from tf_factories import IMAGE, step_statistics
from traces import steps_that_count

import layerprof


def test_run_metadata(tmp_path):
    metadata = step_statistics(tf_factories.classifier(), IMAGE)
    raw = {node.node_name: node.all_end_rel_nanos / 1000 for node in metadata.step_stats.dev_stats[0].node_stats}
    for message in (metadata, metadata.step_stats):
        (tmp_path / "step").write_bytes(message.SerializeToString())
        layers = layerprof.load(tmp_path / "step").table()
        assert layers["duration_us"].to_list() == pytest.approx([raw[name] for name in layers["name"]])
        assert layers["output_shapes"][0].to_list() == [[1, 6, 6, 4]]


def test_run_metadata_counts_gpu_lanes_once_and_workspace_as_device_memory(tmp_path):
    metadata = tf.compat.v1.RunMetadata()
    node = metadata.step_stats.dev_stats.add(device="/job:localhost/replica:0/task:0/device:GPU:0").node_stats.add(
        node_name="conv", timeline_label="conv = Conv2D()", all_start_micros=10, all_end_rel_micros=3
    )
    node.memory_stats.temp_memory_size = 4096
    for lane in ("stream:all", "stream:14"):
        stream = metadata.step_stats.dev_stats.add(device=f"/device:GPU:0/{lane}")
        stream.node_stats.add(node_name="conv:Conv2D#id=1#@@winograd", all_start_micros=15, all_end_rel_micros=50)
    (tmp_path / "step").write_bytes(metadata.SerializeToString())
    row = layerprof.load(tmp_path / "step").table("xsp-layers").row(0)
    assert (row[4], row[9], row[10]) == (50, 0, 4096)


def test_tensorflow_2_names_a_kernel_in_its_label(tmp_path):
    metadata, kernel = tf.compat.v1.RunMetadata(), "sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n"
    metadata.step_stats.dev_stats.add(device="/job:localhost/replica:0/task:0/device:GPU:0").node_stats.add(
        node_name="dense", timeline_label="dense = MatMul()", all_start_micros=10, all_end_rel_micros=3
    )
    metadata.step_stats.dev_stats.add(device="/device:GPU:0/stream:14").node_stats.add(
        node_name="dense:MatMul", timeline_label=kernel, all_start_micros=15, all_end_rel_micros=50
    )
    (tmp_path / "step").write_bytes(metadata.SerializeToString())
    profile = layerprof.load(tmp_path / "step")
    assert profile.table("kernels").select("name", "layer").rows() == [(kernel, "dense")]
    assert profile.table()["duration_us"].item() == 50


def test_tensorflow_xspace(tmp_path):
    function = tf.function(tf_factories.classifier())
    function(IMAGE)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        for step in range(3):
            with tf.profiler.experimental.Trace("step", step_num=step, _r=1):
                function(IMAGE)
    profile = layerprof.load(next(tmp_path.rglob("*.xplane.pb")))
    assert profile.table("summary").select("steps", "runtime").row(0) == (steps_that_count(profile), "tensorflow")
    heavy = profile.table().filter(profile.table()["category"].is_in(["convolution", "matmul"]))
    assert [name.split("/")[1][:4] for name in heavy["name"]] == ["conv", "logi"]


def test_eager_operations_in_an_xspace_are_layers(tmp_path):
    x, relu = tf.ones((64, 64)), tf.function(tf.nn.relu)
    relu(x)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        relu(x @ x)
    assert layerprof.load(next(tmp_path.rglob("*.xplane.pb"))).table()["type"].to_list() == ["MatMul", "Relu"]
