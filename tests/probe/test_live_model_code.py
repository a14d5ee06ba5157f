"""A MODEL that is a function or a class, in a file or a package, and the keywords that it is passed."""

import pickle
import shutil

import numpy as np
import pytest

import layerprof

QUICK = {"runs": 1, "warmup": 0, "threads": 1}
FLAGS = ["--runs", 1, "--warmup", 0, "--threads", 1]
BLOCKS = "from torch import nn\n\ndef block(width):\n    return nn.Linear(width, width)\n"
NETS = """
import torch
from torch import nn
from ..blocks import block

class Net(nn.Module):
    def __init__(self, width, depth=1, name="body"):
        super().__init__()
        self.add_module(name, nn.Sequential(*(block(width) for _ in range(depth))))

    def forward(self, x):
        return next(self.children())(x)

class Pair(nn.Module):
    def forward(self, left, right):
        return left + right

def sized(batch_size, width=4):
    return Net(width), (torch.ones(batch_size, width),)

def bare(**settings):
    return Net(4, **settings)

def nothing():
    pass

built = Net(4)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "zoo/vision").mkdir(parents=True)
    for name, text in {"__init__": "", "vision/__init__": "", "blocks": BLOCKS, "vision/nets": NETS}.items():
        (tmp_path / f"zoo/{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("model", ["zoo.vision.nets:Net", "zoo/vision/nets.py:Net"])
def test_a_class_in_a_package_is_built_with_its_keywords(project, cli, model):
    keywords = ["--arg", "width=6", "--arg", "depth=2", "--arg", "name=trunk"]
    cli("run", model, *keywords, "--input", "3x6", *FLAGS, "--no-report", "-o", "net.lprof")
    layers = [(row["name"], row["output_shapes"]) for row in cli.rows("show", "net.lprof")]
    assert layers == [("trunk.0", [[3, 6]]), ("trunk.1", [[3, 6]])]


def test_relative_imports_need_no_init_file(project):
    for file in project.rglob("__init__.py"):
        file.unlink()
    profile = layerprof.profile("zoo/vision/nets.py:sized", batch=2, arg={"width": 5}, **QUICK)
    assert profile._recording.manifest.inputs == ["x=2x5:float32"]


def test_a_file_without_relative_imports_does_not_run_its_package(project):
    (project / "zoo/__init__.py").write_text("raise RuntimeError")
    (project / "zoo/plain.py").write_text("from blocks import block\n\ndef make():\n    return block(2)\n")
    assert layerprof.profile("zoo/plain.py:make", input="1x2", **QUICK).table().height == 1


def test_text_from_python_stays_text(project):
    profile = layerprof.profile("zoo.vision.nets:bare", np.ones((1, 4)), arg={"name": "7"}, **QUICK)
    assert list(profile.table()["name"]) == ["7.0"]


def test_an_installed_class_runs_and_a_lower_case_false_is_warned_of():
    keywords = ["in_features=2", "out_features=3", "bias=false"]
    profile = layerprof.profile("torch.nn:Linear", input="1x2", arg=keywords, **QUICK)
    assert any("passed the text 'false'" in warning for warning in profile.warnings)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Net", {}, "Net needs --arg width=VALUE. Net takes: width, depth=1, name='body'"),
        ("Net", {"arg": "widht=2"}, "no parameter widht. Did you mean width. Net takes: width"),
        ("Net", {"arg": "width=2", "batch": 2}, "came with no inputs, so describe each: --input x=SHAPE"),
        ("Pair", {"input": ["1x2", "1x2"]}, "--input left=SHAPE --input right=SHAPE"),
        ("bare", {"arg": "dept=2"}, "unexpected keyword argument 'dept'.* Correct --arg"),
        ("sized", {"arg": "batch_size=2", "batch": 3}, "batch_size from --batch"),
        ("nothing", {}, "returned a NoneType"),
        ("built", {}, "already built"),
        ("Nett", {}, "no function or class Nett. It defines: Net, Pair.* Did you mean Net"),
    ],
)
def test_a_wrong_call_is_explained(project, name, options, message):
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.profile(f"zoo.vision.nets:{name}", **options)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("zoo.sound.nets:Net", [], "no module zoo.sound in"),
        ("demo", ["a=1"], "--arg is for a function or a class"),
        ("zoo.vision.nets:Net", ["width"], "not of the form NAME=VALUE"),
        ("zoo.vision.nets:Net", ["width=1", "width=2"], "given twice"),
    ],
)
def test_bad_usage_is_refused(project, model, keywords, message):
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.profile(model, arg=keywords)


def test_a_missing_import_is_the_models_own_failure(project):
    (project / "zoo/broken.py").write_text("import zoo_extras\n")
    with pytest.raises(layerprof.ModelError, match="No module named 'zoo_extras'"):
        layerprof.profile("zoo.broken:Net")


def test_a_keras_class_takes_its_inputs_from_the_options(tmp_path):
    code = "import keras\n\nclass Net(keras.Model):\n    def call(self, x):\n        return keras.ops.tanh(x)\n"
    (tmp_path / "net.py").write_text(code)
    profile = layerprof.profile(f"{tmp_path}/net.py:Net", input="1x5", batch=2, **QUICK)
    assert profile._recording.manifest.inputs == ["input0=2x5:float32"]


@pytest.mark.parametrize("model", ["zoo.vision.nets:Net", "zoo/vision/nets.py:Net"])
def test_a_plan_finds_its_package_and_weights_here_and_on_a_worker(project, monkeypatch, model):
    import torch

    from layerprof._measure.sweep import cluster, plan

    torch.save({"body.0.weight": torch.ones(2, 2), "body.0.bias": torch.ones(2)}, "best.pt")
    settings = 'arg = ["width=2"]\ninput = "1x2"\nweights = "best.pt"\nruns = 1\nthreads = 1\n'
    (project / "plan.toml").write_text(f'models = ["{model}"]\n{settings}')
    monkeypatch.chdir(project.parent)
    [job] = plan.read_plan(project.relative_to(project.parent) / "plan.toml", {})
    assert job.run(lambda *state: None).manifest.cell.error is None

    files = {name: path.read_bytes() for name, path in job.files.items()}
    assert {"model/zoo/blocks.py", "weights/best.pt"} <= files.keys()
    sent = pickle.loads(pickle.dumps(job))
    shutil.rmtree(project / "zoo")
    (project / "best.pt").unlink()
    manifest, _ = cluster.run_remotely(sent, files)
    assert manifest.cell.error is None
    assert manifest.settings["weights"] == "best.pt"
