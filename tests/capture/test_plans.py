import pickle
from pathlib import Path

import pytest

from layerprof._capture.sweep import plan as plans


def test_an_option_that_the_runtime_lacks_is_refused_before_anything_runs(cli):
    assert "is for PyTorch models" in cli.refused("sweep", "demo", "--mode", "train", "-o", "out")


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        pytest.param(f'models = ["{"x" * 300}"]', "p.toml: models[0]", id="a name too long for a file"),
        ('models = ["demo"]\nbatchs = [1]', "no key batchs. Did you mean batch?"),
        (
            '[[models]]\nmodel = "demo"\n[[models]]\nmodel = "demo"\nthread = 1',
            "no key models[1].thread. Did you mean threads?",
        ),
        ('models = ["demo"]\nbatch = ["two"]', "The key batch cannot be"),
        ('models = ["demo", "gone.onnx"]', "models[1] (gone.onnx): There is no file"),
        ('models = ["demo"]\ndevice = "cudo"', "Did you mean cuda?"),
        ("models = [", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_plan_is_named_before_anything_runs(cli, plan, message):
    (cli.folder / "p.toml").write_text(plan)
    assert message in cli.refused("sweep", "p.toml", "-o", "out")
    assert not (cli.folder / "out").exists()


def test_a_job_travels_with_no_path_object(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"model")
    [job] = plans.expand({"models": ["m.onnx"]}, {}, tmp_path)
    sent = pickle.dumps(job)
    assert b"pathlib" not in sent
    (tmp_path / "m.onnx").unlink()
    arrived = pickle.loads(sent)
    assert arrived.cell == job.cell and arrived.located(Path("copies"))[0] == str(Path("copies/model/m.onnx"))
