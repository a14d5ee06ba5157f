"""XSpaces that are small enough to work out by hand."""

import json
import random
import time

import pytest
from xspaces import event, hlo_proto, instruction, trace_json, xspace

import layerprof
from layerprof._runtimes.shared.xla import hlo
from layerprof._runtimes.shared.xla.op_names import origin

HOST, GPU, TPU = "/host:CPU", "/device:GPU:0", "/device:TPU:0"
BOTH_FORMS = pytest.mark.parametrize("form", [xspace, trace_json])


@pytest.fixture
def load(tmp_path):
    def loaded(content):
        (tmp_path / "trace").write_bytes(content)
        return layerprof.load(tmp_path / "trace")

    return loaded


def rows(profile, *columns, table="layers"):
    return profile.table(table).select(columns).rows()


def kernel(start_us, duration_us, correlation, name="k", **stats):
    return event(name, start_us, duration_us, correlation_id=correlation, kernel_details="regs:1", **stats)


def launch(start_us, correlation, name="launch"):
    return event(name, start_us, 1, correlation_id=correlation)


def op(name, opcode, start_us, duration_us, **stats):
    text = f"%{name} = bf16[8,4]{{1,0:T(8,128)}} {opcode}(bf16[8,2]{{1,0:T(8,128)}} %a, s32[] %b), calls=%c"
    return event(text, start_us, duration_us, display=name, **stats)


@BOTH_FORMS
@pytest.mark.parametrize(
    "stats",
    [
        {"tf_op": "model/dense/MatMul:MatMul"},
        {"level 0": "model/dense/MatMul:MatMul"},
        {"annotation": "loop:While#a=1#::model/dense/MatMul:MatMul#shape=(float[8,8])#::#edge_name=x#"},
        {},
    ],
)
def test_a_kernel_names_its_node_or_was_launched_inside_it(load, form, stats):
    host = {"thread": [event("model/dense/MatMul:MatMul", 10, 20, display="MatMul"), launch(15, 1)]}
    gpu = {"Stream #7": [kernel(17, 60, 1, **stats)], "TensorFlow Ops": [event("model/dense/MatMul:MatMul", 17, 60)]}
    profile = load(form({HOST: host, GPU: gpu}))
    assert rows(profile, "name", "type", "duration_us", "host_us") == [("model/dense/MatMul", "MatMul", 60, 20)]
    assert profile.warnings == []


def test_a_node_has_shapes_flops_and_memory(load):
    def allocation(at, size, address, region, in_use, **stats):
        known = {"allocator_name": "GPU_0_bfc", "tf_op": "dense", "data_type": 1, "bytes_allocated": in_use}
        return event(
            "MemoryAllocation", at, 0, allocation_bytes=size, addr=address, region_type=region, **known, **stats
        )

    host = [
        event("dense:MatMul", 10, 20, shape="(float[2,3];float[3,4])"),
        allocation(11, 256, 1, "output", 1256, shape="[2,4]"),
        allocation(12, 512, 2, "temp", 1768, shape="[512]"),
        launch(15, 1),
        event("MemoryDeallocation", 20, 0, allocator_name="GPU_0_bfc", addr=2),
        event("relu:Relu", 40, 5, shape="(float[2,4])"),
        event("x:_Arg", 50, 1),
    ]
    profile = load(xspace({HOST: {"thread": host}, GPU: {"Stream #1": [kernel(20, 5, 1)]}}))
    assert profile.table("xsp-layers").rows() == [
        (0, "dense", "MatMul", "[[2 4]]", 5, 256, 768, 1768, "GPU_0_bfc", None, 512, None, 0),
        (1, "relu", "Relu", None, 0, None, 0, 256, None, None, 0, None, 0),
    ]
    assert rows(profile, "input_shapes", "flops") == [([[2, 3], [3, 4]], 48), ([[2, 4]], None)]
    assert rows(profile, "peak_memory_bytes", table="summary") == [(768,)]


@BOTH_FORMS
def test_a_group_is_a_step_with_three_phases(load, form):
    names = ["dense:MatMul", "gradient_tape/dense:MatMul", "Adam/Pow:Pow"]
    host, stream, marks = [], [], []
    for step in range(2):
        marks.append(event(str(step), 1000 * step + 500, 100, group_id=step))
        for place, name in enumerate(names):
            at, correlation = 1000 * step + 10 * place, 3 * step + place
            host += [event(name, at, 5, group_id=step), launch(at + 1, correlation)]
            stream.append(kernel(at + 500, 1 + place, correlation))
    profile = load(form({HOST: {"thread": host}, GPU: {"Stream #1": stream, "Steps": marks}}))
    assert rows(profile, "phase", "duration_us") == [("forward", 1), ("backward", 2), ("optimizer", 3)]
    assert rows(profile, "steps", table="summary") == [(2,)]


@BOTH_FORMS
def test_the_input_pipelines_nodes_are_kept_apart(load, form):
    host = [
        event("InstantiatedCapturedFunction::RunAsync", 0, 1, id=-5),
        event("ExecutorState::Process", 2, 10, id=-5),
        event("take:GatherV2", 3, 8),
        event("ExecutorState::Process", 20, 10, id=7),
        event("take:GatherV2", 21, 2),
    ]
    profile = load(form({HOST: {"thread": host}}))
    assert rows(profile, "name", "phase", "duration_us") == [("tf.data/take", None, 8), ("take", "forward", 2)]


@BOTH_FORMS
def test_a_tpus_loops_and_branches_have_only_their_own_time_and_no_cost(load, form):
    product = {"flops": 50, "model_flops": 100, "bytes_accessed": 40, "hlo_category": "convolution fusion"}
    product["tf_op"] = "jit(f)/jit(main)/while/body/Net/Dense_0/dot_general:"
    work = [
        op("while.1", "while", 0, 100, flops=200, bytes_accessed=80),
        op("fusion.2", "fusion", 0, 30, **product),
        op("conditional.3", "conditional", 35, 60, flops=100, bytes_accessed=40),
        op("fusion.2", "fusion", 40, 50, **product),
        op("kernel.4", "custom-call", 100, 7, flops=0, bytes_accessed=0),
    ]
    lines = {
        "XLA Modules": [event("jit_f(1)", 0, 110)],
        "XLA Ops": work,
        "Async XLA Ops": [op("c", "copy-start", 0, 90)],
    }
    profile = load(form({TPU: lines}))
    assert sorted(rows(profile, "name", "category", "duration_us", "flops", "module")) == [
        ("Net/Dense_0/fusion.2", "matmul", 80, 200, "Net.Dense_0"),
        ("conditional.3", "control", 10, 0, None),
        ("kernel.4", "other", 7, None, None),
        ("while.1", "control", 10, 0, None),
    ]
    assert profile.table("roofline").filter(name="Net/Dense_0/fusion.2")["moved_bytes"].item() == 80
    assert set(map(str, rows(profile, "input_shapes", "output_shapes", "dtype"))) == {
        "([[8, 2], []], [[8, 4]], 'bfloat16')"
    }
    assert rows(profile, "device", "runtime", "busy_us", "layer_sum_us", table="summary") == [("tpu", "jax", 107, 107)]


@BOTH_FORMS
def test_a_tpus_steps_are_its_marks_even_inside_one_program(load, form):
    def core(lag):
        return {
            "Steps": [event(str(step), lag + 100 * step, 90) for step in range(3)],
            "XLA Modules": [event("jit_f(1)", lag, 400)],
            "XLA Ops": [op("add.1", "add", lag + 100 * step + 70, 10, flops=32) for step in range(3)],
        }

    profile = load(form({TPU: core(0), "/device:TPU:1": core(50)}))
    assert rows(profile, "name", "duration_us", "flops") == [("add.1", 20, 64)]
    assert rows(profile, "device_us", table="device-time") == [(20,)] * 3


def test_two_programs_may_have_instructions_of_one_name(load):
    runs = [event("jit_f(1)", 0, 10), event("jit_g(2)", 10, 10)]
    profile = load(xspace({TPU: {"XLA Modules": runs, "XLA Ops": [op("add", "add", 1, 3), op("add", "add", 11, 4)]}}))
    assert rows(profile, "name", "duration_us") == [("add", 3), ("add", 4)]


def test_runs_of_a_program_are_no_steps_if_much_lies_outside_them(load):
    runs = [event("jit_prefill(1)", 0, 10), event("jit_decode(2)", 20, 10), event("jit_decode(2)", 30, 10)]
    work = [op("a", "add", 1, 8), op("b", "add", 21, 5), op("b", "add", 31, 5)]
    profile = load(xspace({TPU: {"XLA Modules": runs, "XLA Ops": work}}))
    assert rows(profile, "steps", "layer_sum_us", table="summary") == [(1, 18)]


PROGRAM = hlo_proto(
    [
        instruction("p", "parameter", "x"),
        instruction("dot.1", "dot", "jit(f)/transpose(jvp(Net))/Dense_0/dot_general"),
        instruction("mul.2", "multiply", "jit(f)/transpose(jvp(Net))/Norm_0/mul"),
    ],
    [
        instruction("x", "parameter", "x", [2, 3], id=1),
        instruction("fusion.7", "fusion", "", [2, 4], id=2, operands=[1], calls=0),
        instruction("tanh.3", "tanh", "jit(f)/jvp(Net)/tanh", [2, 4], id=3, operands=[2]),
    ],
)
OF_PROGRAM = {"hlo_module": "jit_f", "program_id": 5}


def jax_on_gpu():
    host, stream = [], []
    for step in range(3):
        at = 100 * step
        host += [event("PjitFunction(f)", at, 20), event("PjitFunction(f)", at + 1, 18)]
        host += [launch(at + 2, 2 * step), launch(at + 5, 2 * step + 1)]
        stream.append(kernel(at + 30, 4, 2 * step, hlo_op="tanh.3", **OF_PROGRAM))
        stream.append(kernel(at + 40, 9, 2 * step + 1, hlo_op="fusion.7", **OF_PROGRAM))
    return {HOST: {"python": host}, GPU: {"Stream #1": stream}}


def test_a_fusion_with_no_path_takes_its_bodys(load):
    profile = load(xspace(jax_on_gpu(), {"jit_f(5)": PROGRAM}))
    members = ["Net/Norm_0/mul", "Net/Dense_0/dot_general"]
    assert rows(profile, "name", "type", "phase", "module", "sources", "input_shapes", "duration_us") == [
        ("Net/tanh.3", "tanh", "forward", "Net", ["Net/tanh"], [[2, 4]], 4),
        ("Net/Dense_0/fusion.7", "dot fusion", "backward", "Net.Dense_0", members, [[2, 3]], 9),
    ]
    assert ("Net", 13) in rows(profile, "name", "duration_us", table="modules")
    assert rows(profile, "steps", "runtime", table="summary") == [(3, "jax")]


def test_jax_on_a_cpu_has_a_step_for_each_run(load):
    host = [event("tanh.3", 10 * run, 4, hlo_op="tanh.3", run_id=run, **OF_PROGRAM) for run in range(4)]
    profile = load(xspace({HOST: {"pool": host}}, {"jit_f(5)": PROGRAM}))
    assert rows(profile, "name", "duration_us") == [("Net/tanh.3", 4)]
    assert rows(profile, "steps", "device", table="summary") == [(4, "cpu")]


@pytest.mark.parametrize(("marked_us", "lasts_us"), [(20, 20), (45, 30)])
def test_a_threaded_instruction_lasts_until_its_mark_or_its_results_first_use(load, marked_us, lasts_us):
    listed = [
        instruction("dot.1", "dot", id=1),
        instruction("bitcast.2", "bitcast", id=2, operands=[1]),
        instruction("tanh.3", "tanh", id=3, operands=[2]),
    ]
    begun = [event("dot.1", 0, 2, hlo_op="dot.1", run_id=0, **OF_PROGRAM)]
    later = [event("tanh.3", 30, 10, hlo_op="tanh.3", run_id=0, **OF_PROGRAM), event("end: dot.1", marked_us, 1)]
    profile = load(xspace({HOST: {"one": begun, "other": later}}, {"jit_f(5)": hlo_proto(listed)}))
    assert rows(profile, "name", "duration_us") == [("dot.1", lasts_us), ("tanh.3", 10)]


@pytest.mark.parametrize(("marks", "traced_us"), [([(0, 8), (10, 8)], 8), ([(0, 1), (1, 2)], 7)])
def test_marks_are_steps_only_if_the_work_was_waited_for(load, marks, traced_us):
    work = [event("tanh.3", 10 * run + 2, 4, hlo_op="tanh.3", run_id=run, **OF_PROGRAM) for run in range(2)]
    steps = [event("train", *times, step_num=step) for step, times in enumerate(marks)]
    profile = load(xspace({HOST: {"python": steps, "pool": work}}))
    assert rows(profile, "steps", "layer_sum_us", "traced_us", table="summary") == [(2, 4, traced_us)]


def test_a_replayed_graphs_fusions_are_found_by_their_kernels_names(load):
    replayed = {"hlo_op": "command_buffer", **OF_PROGRAM}
    stream = [kernel(10, 9, 1, "fusion_7", **replayed), kernel(20, 2, 1, "sgemm", **replayed)]
    planes = {HOST: {"python": [launch(1, 1, "cuGraphLaunch")]}, GPU: {"Stream #1": stream}}
    profile = load(xspace(planes, {"jit_f(5)": PROGRAM}))
    assert rows(profile, "name", "duration_us") == [("Net/Dense_0/fusion.7", 9), ("command_buffer", 2)]


@pytest.mark.parametrize(
    ("op_name", "path", "is_backward"),
    [
        ("jit(f)/jit(main)/Net/conv/conv_general_dilated", "Net/conv/conv_general_dilated", False),
        ("jit(f)/jvp(Net)/transpose", "Net/transpose", False),
        ("jit(f)/transpose(jvp(vmap(Net)))/checkpoint/jit(_where)/select_n", "Net/select_n", True),
        ("jit(f)/while/body/block/jit(relu)/max;jit(f)/add", "block/relu/max", False),
        ("jit(f)/dot_general[precision=None a/b]", "dot_general", False),
    ],
)
def test_an_op_name_loses_jaxs_own_parts(op_name, path, is_backward):
    assert (origin(op_name).path, origin(op_name).is_backward) == (path, is_backward)


@pytest.mark.parametrize("op_name", ["", "jit(f)", "x", "params['a/b']"])
def test_an_op_name_may_name_no_operation(op_name):
    assert origin(op_name) is None


def test_an_instruction_from_its_text():
    found = hlo.from_text('%c.1 = (f8e4m3fn[2]{0}, pred[]) custom-call(u32[<=4]{0} %a), custom_call_target="sum"')
    assert found == hlo.Instruction("c.1", "custom-call", target="sum", outputs=[([2], "float8"), ([], "bool")])


@BOTH_FORMS
def test_lines_that_are_not_known_are_counted(load, form):
    planes = {
        "/device:NPU:0": {"XLA Ops": [op("add", "add", 0, 5)], "Vector Unit": [event("v", 0, 3)]},
        "/device:CUSTOM:Network": {"port": [event("send", 0, 4)]},
    }
    profile = load(form(planes))
    assert rows(profile, "device", "layer_sum_us", table="summary") == [("npu", 5)]
    (warning,) = profile.warnings
    assert warning.startswith("2 event(s), 7") and "NPU:0 Vector Unit, /device:CUSTOM:Network port" in warning


def test_a_file_with_nothing_readable_says_what_it_has(load):
    with pytest.raises(layerprof.InputError, match=r"records no operation.*TPU:0 Framework Ops"):
        load(xspace({TPU: {"Framework Ops": [event("a:Add", 0, 1)]}}))


def test_what_was_lost_is_reported(load):
    planes = jax_on_gpu()
    planes[GPU]["Stream #1"].append(kernel(5, -1, 99))
    profile = load(xspace(planes, {"jit_f(5)": PROGRAM[:-3]}, warnings=["Dropped 9 events"]))
    assert rows(profile, "name", "duration_us") == [("tanh.3", 4), ("fusion.7", 9)]
    for words in ("Dropped 9 events", "Skipped 1 event", "HLO of 1 program"):
        assert any(words in warning for warning in profile.warnings), words


def test_a_file_that_is_cut_short_gets_one_error(cli):
    (cli.folder / "cut.xplane.pb").write_bytes(xspace(jax_on_gpu())[:100])
    assert "cut short or damaged" in cli.refused("show", "cut.xplane.pb")


def test_changed_bytes_are_read_or_refused(load):
    core = {"XLA Modules": [event("jit_f(5)", 0, 9)], "XLA Ops": [op("fusion.7", "fusion", 1, 5, flops=4)]}
    whole, generator, read = xspace({TPU: core} | jax_on_gpu(), {"jit_f(5)": PROGRAM}), random.Random(0), 0
    for _ in range(60):
        content = bytearray(whole)
        content[generator.randrange(len(content))] = generator.randrange(256)
        try:
            assert load(content).table("summary")["layer_sum_us"].item() >= 0
            read += 1
        except layerprof.InputError:
            continue
    assert 0 < read < 60


def test_fusions_that_share_a_body_or_call_themselves_are_cheap():
    count = 4000
    body = [instruction(f"a.{place}", "add", f"jit(f)/m{place}/add") for place in range(count)]
    callers = [instruction(f"f.{place}", "fusion", calls=0) for place in range(count)]
    content, began = hlo_proto([*body, callers[0]], callers), time.process_time()
    assert len(hlo.from_proto(content)["f.9"].members) == hlo.MOST_MEMBERS
    assert time.process_time() - began < 5


def timeline(nodes):
    events = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/job:a/cpu:0 Compute"}}]
    for place, name in enumerate(nodes):
        events.append(
            {"ph": "X", "cat": "Op", "name": "Add", "pid": 1, "ts": 10 * place, "dur": 2, "args": {"name": name}}
        )
    return json.dumps({"traceEvents": events}).encode()


@pytest.mark.parametrize(("second", "steps"), [("a", 2), ("inner", 1)])
def test_joined_timelines_are_steps_but_a_called_function_is_not(load, second, steps):
    assert rows(load(timeline(["_SOURCE", "a", "_SOURCE", second])), "steps", table="summary") == [(steps,)]
