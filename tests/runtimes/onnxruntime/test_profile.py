import json

import layerprof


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


def test_runs_on_several_threads_at_once_are_separate_steps(tmp_path):
    events = []
    for thread in (1, 2):
        shared = {"ph": "X", "pid": 1, "tid": thread}
        events += [
            shared | {"cat": "Session", "name": "model_run", "ts": 10 * thread, "dur": 100},
            shared | {"cat": "Node", "name": "n_kernel_time", "ts": 10 * thread + 15, "dur": 80},
        ]
    (tmp_path / "t.json").write_text(json.dumps(events))
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table().select("name", "duration_us").rows() == [("n", 80)]
    assert profile.table("summary")["framework_us"].item() == 20
