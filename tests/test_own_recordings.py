"""Traces that a user would record with each framework's own profiler."""

import json
import sqlite3

import factories
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_factories
import torch
from test_tensorflow import IMAGE, step_statistics

import layerprof
from layerprof._capture import graphs
from layerprof._readers import onnxruntime as onnxruntime_reader


def test_torch_profiler_with_modules_shapes_memory_and_backward(tmp_path):
    model, inputs = factories.net()
    options = {"record_shapes": True, "profile_memory": True, "with_stack": True}
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1), **options
    ) as profiler:
        for _ in range(4):
            model(*inputs).sum().backward()
            profiler.step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    profile = layerprof.load(tmp_path / "trace.json")
    stem = profile.table().filter(name="Net_0.Conv2d_0")
    product = 2 * 8 * 16 * 16 * 27
    assert stem.select("phase", "product_flops").rows() == [("forward", product), ("backward", product)]
    assert stem["input_shapes"][0].to_list()[0] == [1, 3, 16, 16]
    assert stem["allocated_bytes"][0] == 8192 and profile.table("summary")["steps"].item() == 3


@pytest.fixture
def onnx_trace(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = onnxruntime.InferenceSession(graphs.demo(0), options)
    for _ in range(3):
        session.run(None, {"input": np.zeros((1, 3, 160, 160), np.float32)})
    return tmp_path / session.end_profiling()


def test_onnx_runtime(onnx_trace, monkeypatch):
    nodes = [event for event in json.loads(onnx_trace.read_text()) if event["cat"] == "Node"]
    profile = layerprof.load(onnx_trace)
    assert profile.table("summary").select("steps", "runtime").row(0) == (3, "onnxruntime")
    assert profile.table().height == len(nodes) / 3
    assert profile.table("operators")["self_us"].sum() == sum(event["dur"] for event in nodes)
    monkeypatch.setattr(onnxruntime_reader, "EVENT_CAP", len(nodes))
    assert "stopped recording" in layerprof.load(onnx_trace).warnings[0]


def test_onnx_runtime_cuda_kernels_belong_to_their_node_even_after_it_ends(tmp_path):
    def event(category, name, start, duration, **args):
        return {
            "cat": category,
            "pid": -1,
            "tid": -1,
            "ph": "X",
            "name": name,
            "ts": start,
            "dur": duration,
            "args": args,
        }

    events = [
        event("Session", "session_initialization", 0, 90),
        event("Kernel", "MemcpyHostToDevice", 5, 9, parent_name="session_initialization"),
    ]
    for run in (100, 200):
        events += [
            event("Session", "model_run", run, 80),
            event("Node", "a_fence_before", run, 0),
            event("Node", "a_kernel_time", run + 1, 5, op_name="Conv", provider="CUDAExecutionProvider"),
            event(
                "Node",
                "b_kernel_time",
                run + 10,
                40,
                op_name="Unique",
                provider="CPUExecutionProvider",
                output_size="9000",
            ),
            event("Kernel", "conv", run + 12, 30, parent_name="a_kernel_time", stream="7", grid_x="4"),
            event("Kernel", "nothing", run + 45, 0, parent_name="a_kernel_time", stream="7"),
            event("Kernel", "stray", run + 50, 2, stream="7"),
        ]
    (tmp_path / "t.json").write_text(json.dumps(events))
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table().select("name", "device_us", "host_us").rows() == [
        ("a", 30, 5),
        ("b", 0, 40),
        ("(no launch recorded)", 2, None),
    ]
    assert profile.table("kernels")["kind"].to_list() == ["copy"] + ["kernel"] * 6
    assert profile.table("findings").filter(finding="fell back to the CPU")["layers"].to_list() == [["b"]]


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


def test_tensorflow_xspace(tmp_path):
    function = tf.function(tf_factories.classifier())
    function(IMAGE)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        for step in range(3):
            with tf.profiler.experimental.Trace("step", step_num=step, _r=1):
                function(IMAGE)
    profile = layerprof.load(next(tmp_path.rglob("*.xplane.pb")))
    assert profile.table("summary").select("steps", "runtime").row(0) == (3, "tensorflow")
    heavy = profile.table().filter(profile.table()["category"].is_in(["convolution", "matmul"]))
    assert [name.split("/")[1][:4] for name in heavy["name"]] == ["conv", "logi"]


def test_eager_operations_in_an_xspace_are_layers(tmp_path):
    x, relu = tf.ones((64, 64)), tf.function(tf.nn.relu)
    relu(x)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        relu(x @ x)
    assert layerprof.load(next(tmp_path.rglob("*.xplane.pb"))).table()["type"].to_list() == ["MatMul", "Relu"]


def test_nsight_systems_ranges_are_layers_and_the_environment_is_left_behind(tmp_path):
    with sqlite3.connect(tmp_path / "report") as database:
        database.executescript(
            """
            CREATE TABLE StringIds (id, value);
            INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel'), (3, 'fc'), (4, 'TOKEN=secret');
            CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, correlationId, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, correlationId,
                globalPid, deviceId, streamId);
            """
        )
        # Both processes use the same correlation id.
        for process, name in ((1 << 24, "net"), (2 << 24, "other")):
            database.executemany(
                "INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?, ?)",
                [(0, 9000, name, None, process + 5), (1000, 3000, None, 3, process + 5)],
            )
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1500, 1600, 2, 8, ?)", [process + 5])
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (5000, 7000, 1, 8, ?, 0, 7)", [process])
    profile = layerprof.load(tmp_path / "report")
    assert profile.table("kernels").select("layer", "rank", "duration_us").rows() == [
        ("net/fc", 0, 2),
        ("other/fc", 1, 2),
    ]
    assert "secret" not in repr([profile._recording.manifest, profile._recording["spans"].rows()])


@pytest.mark.parametrize(
    "content",
    [
        '==PROF== Connected\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        '"0","k","gpu__time_duration.sum","usecond","1,500.5"\n'
        '"0","k","dram__bytes_read.sum","Mbyte","2"\n'
        '"0","k","dram__bytes_write.sum","Kbyte","3"\n"0","k","","",,"a rule"\n',
        "ID;Kernel Name;gpu__time_duration.sum;dram__bytes_read.sum;dram__bytes_write.sum\n;;ms;byte;byte\n"
        "0;k;1,5005;2.000.000;3.000\n",
    ],
)
def test_nsight_compute_units_and_layouts(tmp_path, content):
    (tmp_path / "t").write_text(content)
    row = layerprof.load(tmp_path / "t").table("kernels").select("duration_us", "dram_bytes", "flops", "bound").row(0)
    assert row == (1500.5, 2_003_000, None, None)
