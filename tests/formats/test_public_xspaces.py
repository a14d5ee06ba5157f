"""Real traces of TensorFlow and JAX, against figures worked out from their raw events."""

import polars as pl
import pytest

import layerprof
from layerprof import _formats
from layerprof._decode.source import Source


def total(frame):
    return frame["duration_us"].sum()


def test_tensorflow_on_a_gpu(public):
    profile = public("xspace/tf2-gpu.xplane.pb.gz")
    work, summary = profile.table("kernels"), profile.table("summary").row(0, named=True)
    assert (work.height, round(total(work), 1)) == (1556, 30162.1)
    assert round(total(work.filter(pl.col("phase").is_not_null(), kind="kernel")), 1) == 29690.7
    assert summary["attributed_pct"] > 98 and summary["steps"] == 1
    assert set(work.filter(pl.col("layer").str.starts_with("gradient_tape/"))["phase"]) == {"backward"}
    assert profile.table("xsp-layers").row(0)[1:9] == (
        "replica_4/bert_span_labeler/bert_encoder_1/transformer/layer_5/dropout_1/dropout/random_uniform/RandomUniform",
        "RandomUniform", "[[4 384 4096]]", 57.343, 12582912, 12582912, 4025945344, "GPU_4_bfc",
    )  # fmt: skip


def test_a_tpu(shared):
    file = shared / "traces/xspace/tpu.xplane.pb.gz"
    profile = layerprof.load(file)
    work = profile.table("kernels")
    assert (work.height, round(total(work), 1)) == (6013, 315122705.5)
    assert _formats.read(Source(file)).events["device"].drop_nulls().n_unique() == 4
    assert profile.table("summary").select("steps", "attributed_pct").row(0) == (100, 100)
    roofline = profile.table("roofline")
    added = roofline.filter(name="broadcast_add_fusion.2").row(0, named=True)
    assert (added["flops"], added["moved_bytes"]) == (4 * 1342177280, 4 * 10737418240)
    assert added["bound"] == "memory" and 80 < added["pct_of_roof"] < 85
    # These copies are from the host, so the bandwidth of the device's memory is not their roof.
    assert roofline.filter(type="copy-done")["pct_of_roof"].count() == 0


def test_jaxs_backward_pass(public):
    profile = public("xspace/jax-fused-attention.xplane.pb.gz")
    work, layers = profile.table("kernels"), profile.table()
    assert round(100 * total(work.filter(phase="backward")) / total(work), 1) == 62.7
    assert (profile.table("summary")["steps"].item(), layers.height) == (5, 20)
    # Only its body has a path.
    unnamed = layers.filter(name="bsd,de->bse/loop_reduce_fusion.4")
    assert unnamed.select("phase", "sources").row(0) == ("backward", ["bsd,de->bse/dot_general"])
    assert layers.filter(category="attention").height == 4


def test_an_instruction_is_one_layer_over_eight_gpus(public):
    layers = public("xspace/jax-mi300-conv.xplane.pb.gz").table()
    assert layers.filter(name="input_transpose_fusion").select("type", "kernel_count").rows() == [
        ("transpose fusion", 8)
    ]
    assert layers.filter(category="convolution")["output_shapes"].item().to_list()[0] == [1, 5120, 34, 31, 53]


@pytest.mark.parametrize(
    ("file", "expected"),
    [("tf_gpu.xplane.pb", [("model/dense/MatMul", 60)]), ("tpu.xplane.pb", [("fusion.1", 70), ("add.2", 25)])],
)
def test_cases(shared, file, expected):
    assert layerprof.load(shared / "cases/traces" / file).table().select("name", "duration_us").rows() == expected


def test_five_joined_timelines_are_five_steps_on_the_gpu(public):
    profile = public("tensorflow/tf1-gpu-mnist-5-steps.json.gz")
    assert profile.table("summary")["steps"].item() == 4  # The first is cold, and set aside.
    assert profile.table().filter(type="MatMul").height == 9
    assert "fell back to the CPU" not in profile.table("findings")["finding"]


def test_a_keras_step_is_apart_from_its_set_up_and_its_input_pipeline(public):
    profile = public("tensorflow/tf2-cpu.trace.json.gz")
    layers = profile.table()
    assert profile.table("summary")["traced_us"].item() == 84553
    assert "VarHandleOp" not in layers["type"]
    assert total(layers.filter(pl.col("name").str.starts_with("tf.data/"), type="GatherV2")) == 158896
    assert total(layers.filter(phase="optimizer")) == 3063
