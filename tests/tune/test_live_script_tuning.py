"""`tune` and `compare` on scripts. What they try and check is tested here, and what they win in the benchmarks."""

import pytest
from traces import contents

from layerprof._runtimes.pytorch import RUNTIME, script_tuning

#: Its loader sleeps for far longer than any machine's noise, and workers can do that side by side.
SCRIPT = """\
import os, pathlib, time
import safetensors.torch, torch

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        time.sleep({sleep})
        return torch.full((8,), index % 7.0)

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), {rate})
loader = torch.utils.data.DataLoader(Data(), batch_size=4)
os.makedirs("runs", exist_ok=True)
pathlib.Path("old.txt").unlink()
try:
    for step, x in zip(range(400), loader):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        torch.save(model.state_dict(), "best.pt")
        safetensors.torch.save_file(model.state_dict(), "runs/best.safetensors")
        assert torch.load("best.pt")["bias"].equal(model.bias)
finally:
    with open("log.txt", "a") as log:
        log.write("done")
"""


@pytest.fixture
def project(cli):
    (cli.folder / "train.py").write_text(SCRIPT.format(sleep=0.015, rate=0.001))
    (cli.folder / "new.py").write_text(SCRIPT.format(sleep=0, rate=0.003))
    for name in ("best.pt", "old.txt", "log.txt"):
        (cli.folder / name).write_text("the user's own")
    before = contents(cli.folder)
    yield cli
    assert contents(cli.folder) == before and not (cli.folder / "runs").exists()


def test_workers_win_and_spoiled_gradients_are_rejected(project, monkeypatch):
    def ideas(subject):
        (workers,) = [each for each in script_tuning.ideas(subject) if each.name.startswith("num_workers")][:1]
        # It is passed off as changing no arithmetic.
        spoiled = script_tuning.ScriptIdea("spoiled", {script_tuning.names.AUTOCAST: "bfloat16"}, workers.edits)
        return [workers, spoiled]

    monkeypatch.setitem(vars(RUNTIME), "script_ideas", ideas)
    original, workers, spoiled = project.rows("tune", "train.py", "--yes", "--steps", 16)
    assert (
        workers["chosen"] and workers["speedup"] > 1.3 and "train.py:14" in workers["edit"] + str(workers["location"])
    )
    assert spoiled["status"] == "rejected" and "gradients" in spoiled["reason"] and not original["chosen"]


def test_two_scripts_are_compared_by_their_parts_and_losses(project):
    done = project("compare", "train.py", "new.py", "--yes", "--steps", 8)
    said = " ".join((done.stdout + done.stderr).split())
    assert "faster" in said and "Data" in said and "losses differ" in said


SHUFFLED = """\
import time, torch

class Slow(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.01)
        return super().__getitem__(index)

torch.manual_seed(0)
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
training = torch.utils.data.DataLoader(torch.randn(32, 8) * torch.arange(32)[:, None] / 8, batch_size=4, shuffle=True)
validation = torch.utils.data.DataLoader(Slow(torch.randn(12, 8)))
for epoch in range(6):
    {each_epoch}
    for x in training:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        for (x,) in validation if {validates} else ():
            model(x)
"""


def test_a_changed_seed_is_not_the_same_training(cli):
    for name, each_epoch in {"old.py": "pass", "new.py": "torch.manual_seed(0)"}.items():
        (cli.folder / name).write_text(SHUFFLED.format(each_epoch=each_epoch, validates=False))
    done = cli("compare", "old.py", "new.py", "--yes", "--steps", 8, "--processes", 2)
    assert "B shuffles or draws its data differently" in " ".join((done.stdout + done.stderr).split())


def test_a_slow_validation_loader_is_named_by_its_own_line(cli):
    (cli.folder / "train.py").write_text(SHUFFLED.format(each_epoch="pass", validates=True))
    cli("record", "--no-report", "-o", "train.lprof", "train.py")
    first = cli.rows("show", "train.lprof", "--table", "findings")[0]
    assert (first["finding"], first["location"]) == ("waiting for data", "train.py:12")


def test_nothing_runs_without_consent(project):
    assert "--yes" in project.refused("tune", "train.py")


def test_a_script_that_fails_keeps_its_own_error(cli):
    (cli.folder / "broken.py").write_text("import torch\nraise KeyError('my own')\n")
    assert "KeyError: 'my own'" in cli("tune", "broken.py", "--yes", status=3).stderr
