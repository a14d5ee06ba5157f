"""Files that stand for public traces which were once misread."""

import pytest
from traces import event, load

import layerprof
from layerprof._analysis.text import headline, warnings

#: What the summary, its notes and the findings must say, and what they must not.
CASES = {
    "stray_call_after_stop.json": (["50.0 ms", "4.9%"], ["host-bound"]),
    "backward_on_autograd_thread.sqlite": (["100.0% of device time"], ["In no layer"]),
    "ranges_only_repeated.sqlite": (["1.00 ms", "100 inferred steps", "kernels (all times"], ["Replace the loop"]),
    "apple_mps_item_wait.json": (["mps", "kernels (all times", "waiting in aten::item"], ["fuse"]),
    "gpu_run_cpu_only_trace.json": (["cuda", "kernels (all times"], ["where the time is"]),
    "module_loading.json": (["loading GPU code 80.0 ms"], ["own time", "host-bound"]),
    "pause_in_named_op.json": (["285 ms of it in scripted_distance"], ["mark its parts"]),
    "kernels_only_float32.sqlite": (["99% of a traced step is in float32"], []),
    "no_operators.json": (["Missing operators"], ["slow code"]),
    "graph_lost_kernels_one_bad.json": (["7 of 8", "Missing whole steps"], ["exposed", "Device idle"]),
    "attention_between_graphs.json": ([], ["one after another"]),
    "generation_without_cache.json": (["no KV cache"], []),
    "ort_qlinearconv.json": (["int8"], ["float32", "left in float"]),
    "ort_one_stall_in_three.json": (["1.22 ms"], ["dominant"]),
    "inner_reformats.profile.json": (["inside the network"], ["()", "inputIOFormats"]),
    "gemv.ncu.csv": (["bfloat16", "Gemv", "memory-bound at 90%"], ["type kernel", "If it is in float32"]),
    "shapes_without_strides.json": ([], ["shapes"]),
    "litert_two_runs.log": (["100 ms"], ["250"]),
    "../../traces/kineto/dlrm-ranks": (["56% of its own step", "6.89 ms after", "may only have started late"], []),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_said(shared, name):
    profile = layerprof.load(shared / "cases/traces" / name)
    figures = [f"{each.label} {each.text}" for each in headline.figures(profile._recording)]
    findings = [" ".join(row) for row in profile.table("findings").select("finding", "evidence", "advice").rows()]
    notes = [note.text for note in warnings.notes(profile._recording)]
    said = "\n".join([headline.setting(profile._recording), *figures, *notes, *findings])
    wanted, unwanted = CASES[name]
    assert [each for each in wanted if each not in said] + [each for each in unwanted if each in said] == []


def test_data_and_the_backward_thread_are_not_forward(public):
    recording = public("kineto/v100-resnet50-train-2021.json.gz")._recording
    spans = recording["spans"].filter(kind="operator").join(recording["layers"].select("layer", "phase"), on="layer")
    forward = spans.filter(phase="forward")
    assert forward["lane"].n_unique() == 1 and "aten::stack" not in forward["name"].to_list()


def test_a_decode_step_after_a_long_prefill_is_whole(tmp_path):
    events = [event("user_annotation", "step[EXTEND bs=1 toks=64]", 0, 1000)]
    events += [event("cpu_op", "aten::mm", 10 * at + 1, 5) for at in range(90)]
    events += [event("user_annotation", "step[DECODE bs=1]", 2000, 100), event("cpu_op", "aten::mm", 2001, 5)]
    assert load(tmp_path, events).table("summary")["steps"].item() == 2


def test_a_log_of_endless_blank_lines_is_refused(tmp_path):
    (tmp_path / "run.log").write_bytes(b"=== Run Order ===\n" + b"\n" * 10_000_001)
    with pytest.raises(layerprof.InputError, match="10,000,000 lines"):
        layerprof.load(tmp_path / "run.log")
