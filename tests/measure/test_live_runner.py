"""The runner on real processes. The models are chains of one addition, so that they start quickly."""

import numpy as np
import onnx
import polars as pl
import psutil
import pytest

from layerprof import ModelError
from layerprof._analysis.diff import speed
from layerprof._measure import memory
from layerprof._measure.runner import Example, Need, Plan, running
from layerprof._measure.variant import Variant
from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.commands import FailureKind
from layerprof_probe.protocol.options import Options


def adding(folder, number, **options):
    tensor = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Add", ["x", "addend"], ["y"], name="add")],
        "g",
        [tensor("x", onnx.TensorProto.FLOAT, [1, "length"])],
        [tensor("y", onnx.TensorProto.FLOAT, [1, "length"])],
        [onnx.numpy_helper.from_array(np.float32([number]), "addend")],
    )
    file = folder / f"{number}.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), file)
    return Variant(str(file), Options(threads=1, **options), label=str(number))


def examples(folder, count):
    files = [folder / f"example{length}.npz" for length in range(1, count + 1)]
    for length, file in enumerate(files, 1):
        np.savez(file, x=np.zeros((1, length), np.float32))
    return files


class Watch:
    """A progress report that notes which of the probe's processes are alive while steps are timed."""

    def __init__(self):
        self.together = []

    def __call__(self, stage, done, total):
        if stage.endswith("Timing"):
            alive = {child.pid for child in psutil.Process().children() if "probe.d" in " ".join(child.cmdline())}
            if alive not in self.together:
                self.together.append(alive)


def test_five_variants_are_timed_in_one_call_on_the_same_turns(tmp_path):
    variants, watch = [adding(tmp_path, number, runs=6) for number in range(5)], Watch()
    with running(watch) as runner:
        recordings = runner.measure(variants, Plan(latency=True, processes=2, examples=examples(tmp_path, 4)))
    assert [each.manifest.model for each in recordings] == [each.model for each in variants]
    turns = [each["bursts"].select("process", "turn", "example", "steps").rows() for each in recordings]
    assert all(each == turns[0] for each in turns)
    assert recordings[0]["bursts"]["example"].value_counts()["count"].to_list() == [3] * 4
    assert all(each["layers"].is_empty() and each["bursts"]["duration_ns"].min() > 0 for each in recordings)
    assert speed.between(recordings[0], recordings[4]).examples == 4
    # All five were alive together, and the second set's processes were fresh.
    assert [len(each) for each in watch.together] == [5, 5] and watch.together[0].isdisjoint(watch.together[1])


def test_variants_that_do_not_fit_together_have_the_same_turns_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 0)
    variants, watch = [adding(tmp_path, number, runs=3) for number in range(2)], Watch()
    files = examples(tmp_path, 3)
    named = [Example(file.name, file) for file in files]
    with running(watch) as runner:
        sums = [[shared_inputs.read(str(file))["y"].sum() for file in pair] for pair in runner.outputs(variants, named)]
        a, b = runner.measure(variants, Plan(latency=True, layers=True, processes=2, examples=files))
    assert sums == [[0, 1], [0, 2], [0, 3]] and {len(each) for each in watch.together} == {1}
    assert a["bursts"].drop("duration_ns").equals(b["bursts"].drop("duration_ns")) and a["bursts"].height == 6
    # Layers are those of the example of middle size.
    assert a["layers"]["output_shapes"].to_list() == [[[1, 2]]] and b["steps"]["process"].n_unique() == 2


def test_it_measures_until_nothing_more_is_needed_or_the_time_is_over(tmp_path):
    variants = [adding(tmp_path, number, runs=1) for number in range(2)]

    def processes(**more):
        def need(recordings):
            return Need.NOTHING if recordings[0]["bursts"]["process"].n_unique() == 4 else Need.LATENCY

        with running(lambda *state: None) as runner:
            a, _ = runner.measure(variants, Plan(latency=True, processes=None, need=need, **more))
        return a["bursts"].select(pl.col("process").n_unique()).item()

    assert processes(seconds=3600) == 4
    assert processes(seconds=1e-6) == 1
    assert processes(seconds=1e-6, may_overrun=True) == 3


@pytest.mark.parametrize(
    ("body", "kind", "reason"),
    [
        ("raise MemoryError('full')", FailureKind.OUT_OF_MEMORY, "MemoryError: full"),
        ("raise ValueError('two\\nlines')", FailureKind.RAISED, "ValueError: two"),
        ("import os; os.kill(os.getpid(), 9)", FailureKind.DIED, "The model's process was killed by SIGKILL."),
        ("import os; os._exit(7)", FailureKind.DIED, "The model ended its process, with status 7."),
    ],
)
def test_a_failure_has_a_kind_and_names_its_variant(tmp_path, body, kind, reason):
    (tmp_path / "m.py").write_text(f"def build():\n    {body}\n")
    with pytest.raises(ModelError) as caught, running(lambda *state: None) as runner:
        runner.measure([Variant(f"{tmp_path / 'm.py'}:build", Options(), "B")], Plan(latency=True))
    assert (caught.value.failure.kind, caught.value.failure.reason) == (kind, reason)
    assert caught.value.message.startswith("B: ")
