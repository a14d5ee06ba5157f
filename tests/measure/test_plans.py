import pickle
from pathlib import Path

import pytest

from layerprof._measure.sweep import plan as plans
from layerprof_probe.protocol.errors import out_of_memory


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


@pytest.mark.parametrize(
    ("present", "used", "is_noted"),
    [(["x.npy", "plans/x.npy"], "x.npy", False), (["x.npy"], "x.npy", False), (["plans/x.npy"], "plans/x.npy", True)],
)
@pytest.mark.parametrize("written", ["x.npy", "input=x.npy"])
def test_a_path_on_the_command_line_is_from_the_working_folder(tmp_path, monkeypatch, present, used, is_noted, written):
    monkeypatch.chdir(tmp_path)
    Path("plans").mkdir()
    Path("plans/p.toml").write_text('models = ["demo"]')
    for name in present:
        Path(name).write_text(name)
    settings, notes = plans.from_working_folder({"input": [written]}, Path("plans"))
    [job] = plans.read_plan(Path("plans/p.toml"), settings)
    assert job.files["input0.npy"].read_text() == used
    assert len(notes) == is_noted


@pytest.mark.parametrize(
    ("error", "is_for_memory"),
    [
        (
            "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 4503599627370496 bytes",
            True,
        ),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", True),
        ("/onnxruntime_src/core/bfc_arena.cc:376 AllocateRawInternal Failed to allocate memory for buffer", True),
        ("OOM when allocating tensor with shape[8] on /job:localhost/replica:0/device:GPU:0", True),
        ('  File "/data/OOM/m.py", line 2, in out_of_memory\n    retry_on(MemoryError)\nValueError: no', False),
        ("FileNotFoundError: No such file or directory: '/data/oom/out of memory/weights.pt'", False),
        ("FileNotFoundError: No such file or directory: 'out-of-memory.pt'", False),
        (r"OSError: cannot open C:\OOM\weights.pt", False),
    ],
)
def test_only_the_errors_own_words_tell_of_memory(error, is_for_memory):
    assert out_of_memory(error) == is_for_memory
