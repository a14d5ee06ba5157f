"""Graphs with tiny nodes, shared weights and telling inputs; providers and options; the modules of an export."""

import weakref
from contextlib import ExitStack, suppress

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from onnx import TensorProto, helper
from onnx_graphs import save
from probing import record_into
from torch import nn

import layerprof
from layerprof._analysis.tables import catalogue
from layerprof._api.sources import Sources
from layerprof._decode import protobuf
from layerprof._measure import results
from layerprof._model.errors import MissingData
from layerprof._runtimes.shared.onnx.graph import read_graph
from layerprof_probe.protocol.messages import Request
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes.base import Context
from layerprof_probe.runtimes.onnxruntime import recorder
from layerprof_probe.runtimes.onnxruntime.workload import OnnxWorkload
from layerprof_probe.runtimes.shared import onnx_files as files

FLOAT, INT = TensorProto.FLOAT, TensorProto.INT64


def products(path, **options):
    """Three nodes, of which two read the same weight."""
    nodes = [helper.make_node("MatMul", [f"t{n}", weight], [f"t{n + 1}"], f"n{n}") for n, weight in enumerate("aba")]
    weights = {name: np.full((64, 64), value, np.float32) for value, name in enumerate("ab", 1)}
    return save(path, nodes, [("t0", FLOAT, [1, 64])], weights, **options)


def test_nodes_too_quick_for_the_clock_have_no_time(tmp_path):
    nodes = [helper.make_node(("Neg", "Abs")[n % 2], [f"t{n}"], [f"t{n + 1}"], f"n{n}") for n in range(1000)]
    profile = layerprof.profile(save(tmp_path / "m.onnx", nodes, [("t0", FLOAT, [1, 4])]), threads=1)
    summary = profile.table("summary").row(0, named=True)
    assert summary["latency_us"] > 0 and summary["flops"] == 4000
    assert [summary[name] for name in ("layer_sum_us", "framework_us", "explained_pct")] == [None] * 3
    assert profile.table()["duration_us"].null_count() > 950 and "too quick" in " ".join(profile.warnings)
    assert profile.table("modules")["duration_us"][0] is None and profile.table("findings").is_empty()
    for name in catalogue.TABLES:
        with suppress(MissingData):
            profile.table(name)
    profile.report(tmp_path / "report.html")
    profile.save(tmp_path / "a.lprof")
    rows = layerprof.diff(profile, profile)
    assert rows.height == 1000 and set(rows.filter(pl.col("a_us").is_null())["verdict"]) == {"unsure"}


def test_a_weight_that_two_nodes_read_counts_once(tmp_path):
    profile = layerprof.profile(products(tmp_path / "m.onnx"), runs=2)
    assert profile.table()["parameter_bytes"].to_list() == [16384, 16384, 0]
    assert profile.table("modules")["parameter_bytes"][0] == 32768


def test_a_branch_that_is_taken_at_random_is_said_to_be(tmp_path):
    def branch(kind):
        made = helper.make_tensor_value_info(kind, FLOAT, None)
        return helper.make_graph([helper.make_node(kind, ["x"], [kind], kind)], kind, [], [made])

    nodes = [
        helper.make_node("RandomNormal", [], ["r"], shape=[1], seed=1.0),
        helper.make_node("Greater", ["r", "zero"], ["c"]),
        helper.make_node("If", ["c"], ["y"], then_branch=branch("Sin"), else_branch=branch("Cos")),
    ]
    file = save(tmp_path / "m.onnx", nodes, [("x", FLOAT, [1, 8])], {"zero": np.zeros(1, np.float32)})
    assert "routing varies" in layerprof.profile(file).warnings[0]


def workload(file, **options):
    context = Context(Request(model=str(file), **options), file.parent, ExitStack())
    return OnnxWorkload(context), " ".join(note.text for note in context.notes)


def test_lengths_fit_their_sequence_and_settings_are_one(tmp_path):
    inputs = [("input", INT, ["batch", "phonemes"]), ("input_lengths", INT, ["batch"]), ("speed", FLOAT, [1])]
    file = save(tmp_path / "m.onnx", [helper.make_node("Neg", ["speed"], ["y"])], inputs)
    made, said = workload(file)
    assert (made.feed["input"].shape, made.feed["input_lengths"].tolist()) == ((1, 128), [128])
    assert made.feed["speed"].tolist() == [1] and "input_lengths = 128, speed = 1" in said


def test_options_reach_the_session(tmp_path):
    nodes = [helper.make_node("Identity", ["x"], ["a"], "same"), helper.make_node("Neg", ["a"], ["y"], "neg")]
    file = save(tmp_path / "m.onnx", nodes, [("x", FLOAT, [1, 8])])
    assert layerprof.profile(file, runs=1).table().height == 1
    options = {"graph_optimization_level": "disable_all", "intra_op_num_threads": 3, "session.use_env_allocators": 0}
    profile = layerprof.profile(file, runs=1, provider="cpu", option=options)
    assert profile.table().height == 2 and profile.table("summary")["threads"].item() == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--provider", "qnn"], "has no QNNExecutionProvider"),
        (["--provider", "cudda"], "Did you mean cuda?"),
        (["--option", "enable_mem_patern=0"], "Did you mean enable_mem_pattern?"),
        (["--option", "execution_mode=fast"], "ORT_SEQUENTIAL"),
        (["--option", "fast"], "KEY=VALUE"),
    ],
)
def test_a_provider_or_option_that_cannot_be_had_is_named(cli, arguments, words):
    assert words in cli.refused("run", products(cli.folder / "m.onnx"), *arguments)


def test_a_provider_that_runs_no_node_is_named(tmp_path):
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this build has no provider that leaves every node to the CPU")
    profile = layerprof.profile(products(tmp_path / "m.onnx"), provider="azure", runs=1)
    assert "No node ran on AzureExecutionProvider" in profile.warnings[0]


def test_a_large_model_is_never_open_twice_and_has_the_same_layers(tmp_path, monkeypatch):
    file, columns = products(tmp_path / "m.onnx"), ["name", "flops", "parameter_bytes", "allocated_bytes"]
    expected = layerprof.profile(file, runs=2).table().select(columns)
    opened, open_session = weakref.WeakSet(), recorder.open_session

    def open_alone(graph, *arguments, **options):
        assert graph != file or not opened
        session = open_session(graph, *arguments, **options)
        opened.add(session)
        return session

    monkeypatch.setattr(recorder, "LARGE_BYTES", 0)
    monkeypatch.setattr(recorder, "open_session", open_alone)
    monkeypatch.setattr("layerprof_probe.runtimes.onnxruntime.workload.open_session", open_alone)
    (tmp_path / "work").mkdir()
    record_into(tmp_path / "work", str(file), Options(runs=2))
    profile = layerprof.Profile(Sources.of(results.read_result(tmp_path / "work", "m", Options())))
    assert profile.table().select(columns).equals(expected)


def test_the_graph_is_read_without_its_weights(tmp_path):
    file = products(tmp_path / "m.onnx")
    graph = read_graph(file)
    assert graph.weights == dict.fromkeys("ab", ([64, 64], "float32")) and len(graph.nodes) == 3
    assert len(protobuf.without(memoryview(file.read_bytes()), {7: {5: {9: None}}})) < 300
    file.write_bytes(file.read_bytes()[:20000])
    assert read_graph(file) is None


def test_a_graph_and_data_that_link_to_different_folders_are_brought_together(tmp_path):
    for name in ("one", "other", "snapshot"):
        (tmp_path / name).mkdir()
    products(tmp_path / "one/m.onnx", save_as_external_data=True, location="weights.data")
    (tmp_path / "one/weights.data").rename(tmp_path / "other/blob")
    (tmp_path / "snapshot/m.onnx").symlink_to(tmp_path / "one/m.onnx")
    (tmp_path / "snapshot/weights.data").symlink_to(tmp_path / "other/blob")
    file = workload(tmp_path / "snapshot/m.onnx")[0].model.file
    assert files.external_data(file) == ["weights.data"]
    assert (file.parent / "weights.data").resolve().parent == file.resolve().parent


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.up, self.act, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 16)

    def forward(self, x):
        return x * self.act(self.down(self.act(self.up(self.ln_1(x)))))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))

    def forward(self, x):
        return self.blocks(x)


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exports_nodes_carry_their_module(dynamo, tmp_path):
    model = Stack().eval()
    torch.onnx.export(model, (torch.ones(2, 5, 16),), tmp_path / "m.onnx", dynamo=dynamo)
    profile = layerprof.profile(tmp_path / "m.onnx", runs=2)
    layers, modules = profile.table().filter(~pl.col("inserted")), profile.table("modules")
    assert set(layers["module"]) <= dict(model.named_modules()).keys()
    assert layers.filter(category="matmul")["module"].to_list()[-2:] == ["blocks.3.up", "blocks.3.down"]
    assert layers.filter(type="Tanh")["module"].to_list()[-2:] == ["blocks.3.act"] * 2
    rows = dict(modules.select("name", "depth").rows())
    if dynamo:
        assert [rows[name] for name in ("blocks", "blocks.3", "blocks.3.up")] == [1, 2, 3]
        assert modules.filter(name="blocks.3")["flops"].item() == modules["flops"][0] / 4
    else:
        assert "/blocks/blocks.3/up" in rows and "blocks.3" not in rows
