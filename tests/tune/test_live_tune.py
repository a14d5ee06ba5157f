"""A model here waits in Python, which its export does not, so the winner does not depend on the machine."""

import json
import runpy
import shutil
import sys
import time
from dataclasses import replace

import numpy as np
import onnx
import onnx_graphs
import onnxruntime
import pytest
import torch
from command import Command
from onnx import helper

import layerprof
from layerprof._analysis.text import tuning_notes as says
from layerprof._api.tunings import tuned, tuning_question
from layerprof._measure.runner import Example, running
from layerprof._measure.tune import bench, run
from layerprof._measure.tune.workshop import Workshop
from layerprof._measure.variant import Variant
from layerprof._model.ideas import Idea, Subject
from layerprof._model.manifest import Manifest
from layerprof._render import recipe
from layerprof_probe.protocol.messages import Machine
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import Origin
from layerprof_probe.runtimes.base import Live

MODEL = """
import os, time

def build(fault=None):
    if fault == "crash":
        os.abort()
    if fault == "memory":
        raise MemoryError
    time.sleep(600 if fault == "hang" else 0)
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(50, 16), torch.nn.Linear(16, 4)

        def forward(self, ids, scale=1.0):
            time.sleep(0.02)
            return {"logits": self.head(self.table(ids).mean(1)) * scale}

    return Net(), {"ids": torch.ones(1, 5, dtype=torch.int64), "scale": 2.0}
"""


class Waits(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.02)
        return super().forward(x)


def examples(folder, make, count=12):
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        np.savez(folder / f"{number}.npz", **make(random, number))
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder in which a PyTorch model was tuned, with variants that crash, hang and run out of memory."""
    cli = Command(tmp_path_factory.mktemp("tuned"))
    (cli.folder / "net.py").write_text(MODEL)
    examples(cli.folder / "ids", lambda random, number: {"ids": random.integers(0, 50, (1, 3 + number))})
    faults = [Idea(each, "pytorch", options={"arg": [f"fault={each}"]}) for each in ("crash", "hang", "memory")]

    def tried(self, idea, *rest, plain=bench.Bench.tried):
        patch.setattr(bench, "LEAST_PATIENCE_SECONDS", 1 if idea.name == "hang" else 600)
        return plain(self, idea, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(run.TUNERS, "pytorch", replace(run.TUNERS["pytorch"], additions=lambda subject: faults))
        patch.setattr(bench.Bench, "tried", tried)
        patch.setattr(bench, "LARGEST_SHARE", 0)
        arguments = "--dataset", "ids", "--threads", 1, "--runtime", "pytorch,onnxruntime", "--time", 900
        rows = cli.rows("tune", "net.py:build", *arguments, "--processes", 3, "--runs", 5)
    return cli, {row["name"]: row for row in rows}


def test_the_winner_takes_every_length_and_its_recipe_makes_it_again(exported, tmp_path, monkeypatch):
    cli, rows = exported
    (winner,) = [row for row in rows.values() if row["chosen"]]
    assert winner["name"].startswith("onnxruntime") and winner["held_out"] and winner["examples"] == 6
    assert 1 < winner["speedup_low"] <= winner["speedup"] <= winner["speedup_high"]
    is_float = winner["name"] == "onnxruntime float32"
    monkeypatch.setattr("sys.path", list(sys.path))
    script = runpy.run_path(str(cli.folder / "build-tuned/recipe.py"))
    assert "import layerprof" not in (cli.folder / "build-tuned/recipe.py").read_text()
    script["make"](tmp_path / "again.onnx")
    ids = np.arange(40)[None]
    truth = script["original"]()(torch.from_numpy(ids), 2.0)["logits"].detach().numpy()
    for session in (script["load"](), script["load"](tmp_path / "again.onnx")):
        np.testing.assert_allclose(
            session.run(["logits"], {"ids": ids})[0], truth, atol=1e-5 if is_float else 0.2 * truth.std()
        )


def test_a_variant_that_crashes_hangs_or_runs_out_of_memory_is_a_row(exported):
    rows = exported[1]
    for name, reason in (("crash", "SIGABRT"), ("hang", "took too long"), ("memory", "MemoryError")):
        assert rows[f"pytorch {name}"]["status"] == "failed" and reason in rows[f"pytorch {name}"]["reason"]


def test_its_json_gives_the_same_table_and_page_again_and_a_site(exported):
    cli, rows = exported
    assert cli.rows("show", "build-tuned") == list(rows.values())
    cli("report", "build-tuned/tune.json", "-o", "again.html")
    assert (cli.folder / "again.html").read_bytes() == (cli.folder / "build-tuned/tune.html").read_bytes()
    done = cli("report", "build-tuned", "-o", "site")
    assert "Warning" not in done.stderr and "Tunings" in (cli.folder / "site/index.html").read_text("utf-8")


def test_its_page_leads_from_a_variant_to_its_reason(exported, tab):
    tab.page.goto((exported[0].folder / "build-tuned/tune.html").as_uri())
    assert "The winner is onnxruntime" in tab.page.inner_text("body")
    tab.page.get_by_role("link", name="pytorch crash").first.click()
    tab.page.locator("aside").get_by_text("SIGABRT").first.wait_for()


@pytest.mark.parametrize("name", ["recipe.py", "model.onnx", "model.xml", "tune.json", "tune.html"])
def test_a_file_of_the_users_is_never_replaced(exported, cli, name):
    folder = shutil.copytree(exported[0].folder / "build-tuned", cli.folder / "out")
    (folder / name).write_text("mine")
    assert f"out/{name}" in cli.refused("tune", "demo", "-o", "out")
    assert (folder / name).read_text() == "mine"


def test_the_model_being_tuned_is_never_replaced(exported, cli):
    shutil.copytree(exported[0].folder / "build-tuned", cli.folder / "out")
    assert "which is being read" in cli.refused("tune", "out/model.onnx", "-o", "out")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--fail-on latency>5%", "rules on the outputs"),
        ("--runtime onnxruntime,tvm", "The choices are: onnxruntime, pytorch, openvino"),
        ("--mode train", "no outputs to check"),
        ("--time 0", "above 0"),
    ],
)
def test_bad_usage(cli, arguments, said):
    assert said in cli.refused("tune", "demo", *arguments.split())
    assert not list(cli.folder.iterdir())


def test_a_live_model_is_left_as_it_was_and_nothing_loses_precision_without_examples(tmp_path):
    model, x = Waits(256, 256).train(), torch.randn(2, 256)
    before = model.weight.clone()
    table = layerprof.tune(model, x, output=tmp_path, threads=1, runtime=["onnxruntime"], runs=5, time=900)
    assert table.filter("chosen")["name"].to_list() == ["onnxruntime float32"]
    lossy = table.filter(table["name"].str.contains("int8"))
    assert set(lossy["status"]) == {"skipped"} and lossy["reason"].str.contains("no real inputs").any()
    assert model.training and torch.equal(model.weight, before) and torch.is_grad_enabled()
    runpy.run_path(str(tmp_path / "recipe.py"))["make"](model, tmp_path / "again.onnx")
    output = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(None, {"x": x.numpy()})[0]
    np.testing.assert_allclose(output, model(x).detach(), atol=1e-5)


def small_network(file):
    """A convolution, a matmul on an input with one loud channel, and a Gemm. No node has a name."""
    random = np.random.default_rng(0)
    weights = {"kernel": (8, 3, 3, 3), "first": (128, 128), "last": (16, 128), "bias": (16,)}
    weights = {name: (random.normal(size=shape) / 8).astype(np.float32) for name, shape in weights.items()}
    weights["kernel"][0] *= 10
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("MatMul", ["c", "first"], ["d"]),
        helper.make_node("Tanh", ["d"], ["e"]),
        helper.make_node("Gemm", ["e", "last", "bias"], ["y"], transB=1),
    ]
    return onnx_graphs.save(file, nodes, [("x", onnx.TensorProto.FLOAT, [1, 3, 6, 6])], weights)


def pictures(random, number):
    return {"x": random.normal(size=(1, 3, 6, 6)).astype(np.float32) / 4}


def test_every_form_is_close_and_its_recipe_gives_the_very_same_outputs(tmp_path):
    source = small_network(tmp_path / "m.onnx")
    calibration = [Example(each.name, each) for each in sorted(examples(tmp_path / "x", pictures, 30).iterdir())]
    manifest = Manifest(origin="run", model="m", runtime="onnxruntime", device="cpu")
    manifest.machine = Machine("cpu", 1, [], "Linux x86_64", "3")
    subjects = [Subject(manifest, Options(), "float32", 0.4, 0.4, has_attention) for has_attention in (False, True)]
    forms = {each.name: each for subject in subjects for each in run.TUNERS["onnxruntime"].forms(subject, Idea("", ""))}
    ideas = [each for name, each in forms.items() if "0.5" not in name and "0.85" not in name]
    # With VNNI and one thread, OpenVINO 2026.5 gives garbage where it fuses an int8 matmul with the next.
    unfused = forms["static int8"].leaving_in_float(["MatMul_node3"], "1 in float")
    ideas += [run.TUNERS["openvino"].running(subjects[0], unfused)]
    ideas += [forms["dynamic int8"].leaving_in_float(["Gemm_node5"], "1 in float")]
    feed, origin = dict(np.load(calibration[0].file)), Origin([f"return {str(source)!r}"], str(source))
    truth = onnxruntime.InferenceSession(source).run(None, feed)[0].ravel()

    def output(model):
        return (model.run(None, feed) if hasattr(model, "run") else model(feed))[0].ravel()

    with running(lambda *_: None) as runner:
        workshop = Workshop(runner, Variant(str(source), Options(threads=1)), subjects[0], origin, calibration, [])
        for number, idea in enumerate(ideas):
            calls, built, folder = workshop.calls(idea), workshop.built(idea.builds).file, tmp_path / str(number)
            folder.mkdir()
            for file in (file for call in calls for file in call.files):
                shutil.copy(file, folder)
            loading = run.TUNERS[idea.runtime].loading(idea, workshop.options(idea))
            (folder / "recipe.py").write_text(
                recipe.script(origin, calls, [each.suffix for each in idea.builds], loading)
            )
            script = runpy.run_path(str(folder / "recipe.py"))
            script["make"]()
            ours = output(script["load"](built))
            assert np.array_equal(ours, output(script["load"]())), idea.title
            assert 1e-4 < np.linalg.norm(ours - truth) / np.linalg.norm(truth) < 0.1, idea.title
        types = [node.op_type for node in onnx.load(built).graph.node]
        assert types.count("MatMulInteger") == 1 and types.count("MatMul") + types.count("Gemm") == 1


def test_a_run_that_is_stopped_goes_on_and_one_that_ended_does_not(tmp_path, monkeypatch):
    model = str(small_network(tmp_path / "m.onnx"))
    asked = tuning_question(examples(tmp_path / "x", pictures), None, None, 900, ["sqnr<200"])
    forms = run.TUNERS["onnxruntime"].forms

    def two_forms(subject, graph):
        every = forms(replace(subject, matmuls=1, convolutions=0), graph)
        return [replace(each, no_faster_than=None, family="") for each in every[:2]]

    monkeypatch.setitem(run.TUNERS, "onnxruntime", replace(run.TUNERS["onnxruntime"], forms=two_forms))
    monkeypatch.setattr("layerprof._measure.tune.search.WORTH_MIXING", 1e9)

    def built(stop_at=None):
        stages = []

        def progress(stage, done, total):
            if stage.endswith("Building"):
                stages.append(stage.split(": ")[1])
                if len(stages) == stop_at:
                    raise KeyboardInterrupt

        tuning, _ = tuned(model, {"threads": 1, "runtime": "onnxruntime"}, asked, tmp_path / "out", progress)
        return stages, tuning

    with pytest.raises(KeyboardInterrupt):
        built(stop_at=2)
    assert not (tmp_path / "out").exists()
    stages, tuning = built()
    assert stages == ["onnxruntime dynamic int8, smoothed 0.7"] and tuning.notes[0].is_a(says.tuning_resumed)
    assert tuning.winner is None and [each.status for each in tuning.trials] == ["ok", "rejected", "rejected"]
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["recipe.py", "tune.html", "tune.json"]
    assert json.loads((tmp_path / "out/tune.json").read_text())["model_file"] is None
    with pytest.raises(KeyboardInterrupt):
        built(stop_at=2)


class Decides(torch.nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by, self.scale = by, torch.nn.Parameter(torch.ones(()))
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        assert x.isfinite().all()
        if self.by == "values" and x.abs().max() > 20:
            x = x / 20
        if self.by == "size" and x.shape[1] > 60:
            x = x[:, -60:]
        return self.encoder(x) * self.scale.item()


def export_notes(by, folder):
    files = sorted(examples(folder, lambda random, n: {"x": random.random((1, 3 + n, 8), np.float32)}, 2).iterdir())
    listed = [Example(file.name, file) for file in files]
    original = Variant(Live(Decides(by).eval(), (torch.ones(1, 3, 8),)), Options(), example=files[0])
    subject = Subject(Manifest(origin="run", runtime="pytorch"), Options(), "float32", 0, 1, True)
    with running(lambda *progress: None) as runner:
        workshop = Workshop(runner, original, subject, Origin([]), listed, listed)
        return workshop.calls(run.TUNERS["pytorch"].exports(subject)[0])[0].notes


def test_an_export_never_freezes_a_choice_unsaid(tmp_path):
    (shapes,) = export_notes("nothing", tmp_path / "a")
    assert "x as 1×(3 to 4)×8" in shapes.text
    _, warning = export_notes("size", tmp_path / "b")
    assert warning.warning and "test_live_tune.py:" in warning.text
    with pytest.raises(layerprof.InputError, match=r"At test_live_tune\.py:\d+ the model reads"):
        export_notes("values", tmp_path / "c")


def test_a_recipe_loads_a_training_scripts_checkpoint(tmp_path):
    (tmp_path / "small.py").write_text("import torch\ndef net(): return torch.nn.Linear(2, 2), torch.ones(1, 2)")
    saved = {f"module.{key}": value for key, value in torch.nn.Linear(2, 2).state_dict().items()}
    torch.save({"epoch": 3, "state_dict": saved}, tmp_path / "last.pt")
    with running(lambda *progress: None) as runner:
        original = Variant(f"{tmp_path}/small.py:net", Options(weights=str(tmp_path / "last.pt")))
        assert "last.pt" in "".join(runner.ask(original, Origin, "origin", str(tmp_path)).lines)
