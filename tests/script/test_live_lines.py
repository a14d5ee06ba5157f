"""From a layer or a function to its line of code."""

import polars as pl
import pytest

import layerprof

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, x, note=None):
        y = self.body(x)
        z = halve(y) + x
        return self.head(z) if note != "hunter2" else None  # and hunter3

def halve(y):
    return y / 2

def net():
    return Net(), torch.ones(2, 8)

def bare():
    return nn.Sequential(nn.Linear(8, 8)), torch.ones(2, 8)
"""
LOOP = """
import sys, time, torch
from nets.model import Net

def decode():
    time.sleep(0.012)

class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 45

    def __getitem__(self, index):
        decode()
        time.sleep(0.006)
        return torch.ones(8)

def tidy():
    total = 0
    time.sleep(0.008)

if __name__ == "__main__":
    model = Net()
    optimizer = torch.optim.SGD(model.parameters())
    options = {"num_workers": 1, "multiprocessing_context": sys.argv[1]} if sys.argv[1:] else {}
    for x in torch.utils.data.DataLoader(Images(), **options):
        loss = model(x).square().sum()
        loss.backward()
        optimizer.step()
        tidy()
        time.sleep(0.008)
"""
NEAR_A_COLLECTION = """
import gc, threading, torch

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 45

    def __getitem__(self, index):
        is_sampled = any(each.name == "layerprof" for each in threading.enumerate())
        if index:
            print("sampled" if is_sampled else "plain", "near" if gc.get_count()[2] else "far", sep=":", flush=True)
        gc.collect(1)
        return torch.ones(8)

gc.set_threshold(700, 10, 1000)
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters())
for x in torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="fork"):
    model(x).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def project(cli):
    (cli.folder / "job/nets").mkdir(parents=True)
    (cli.folder / "job/nets/model.py").write_text(MODEL)
    (cli.folder / "job/train.py").write_text(LOOP)
    return cli


def test_each_layer_and_function_has_its_line_and_the_report_shows_it_masked(project, tab):
    said = project("record", "-o", "p.lprof", "job/train.py").stderr
    profile = layerprof.load(project.folder / "p.lprof")
    layers = profile.table("layers")
    lines = {(name, phase): line for name, phase, line in layers.select("name", "phase", "location").rows()}
    own = {"body.0": 12, "body.1": 12, "aten::div": 17, "aten::add": 13, "head": 14}
    for phase in ("forward", "backward"):
        assert {name: lines[name, phase] for name in own} == {name: f"nets/model.py:{own[name]}" for name in own}
    assert (lines["aten::square", "backward"], lines["aten::add_", "optimizer"]) == ("train.py:26", "train.py:28")
    assert not layers["location"].has_nulls() and "train.py:" in said

    ranges = {row["name"]: row for row in profile.table("ranges").to_dicts()}
    assert (ranges["tidy"]["location"], ranges["tidy"]["hottest_line"]) == ("train.py:17", "train.py:19")
    assert ranges["train.py:30"]["self_us"] > 0
    assert [ranges[name]["within"] for name in ("decode", "train.py:14")] == ["DataLoader"] * 2

    row = layers.filter(name="head", phase="forward")["index"].item()
    tab.open(project.folder / "p.html", f"page=layers&select=layers:{row}")
    assert tab.page.locator("#panel .source code").inner_text() == 'return self.head(z) if note != "…" else None'
    assert "hunter" not in str(profile._recording["lines"].rows())


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loaders_workers_are_sampled(project, start):
    project("record", "--no-report", "-o", "p.lprof", "job/train.py", start)
    rows = layerprof.load(project.folder / "p.lprof").table("ranges").filter(within="DataLoader workers")
    assert {"Images.__getitem__", "decode", "train.py:14"} <= set(rows["name"])
    assert rows.filter(name="decode")["duration_us"].item() > 6000 and not rows["self_us"].sum()


def test_no_full_collection_falls_in_a_batch_that_a_worker_samples(cli):
    (cli.folder / "train.py").write_text(NEAR_A_COLLECTION)
    printed = cli("record", "--no-report", "-o", "p.lprof", "train.py").stdout.split()
    assert set(printed) == {"sampled:far", "plain:near"}


def test_run_gives_lines_too(project):
    def locations(name):
        rows = layerprof.profile(f"{project.folder}/job/nets/model.py:{name}", runs=2).table("layers")
        return rows.filter(pl.col("type") == "Linear")["location"].to_list()

    assert (locations("net"), locations("bare")) == (["model.py:12", "model.py:14"], ["model.py:22"])


LONG_PYTHON = """
import sys, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 60
    def __getitem__(self, index):
        return torch.ones(4) * sum(1 for _ in range(3000))
model = Net(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
batches, traced = iter(torch.utils.data.DataLoader(Slow())), [0]
for _ in range(30):
    first = model(next(batches))
    traced.append(sum(sys.gettrace() is not None for _ in range(50_000)))
    loss = model(first).sum()
    next(batches).exp()
    traced.append(-(sys.gettrace() is not None))
    loss.backward()
    optimizer.step()
print(min(traced), max(traced))
"""


def test_long_python_between_models_is_not_traced_to_its_end(cli):
    (cli.folder / "s.py").write_text(LONG_PYTHON)
    after_a_batch, most_traced = map(int, cli("record", "--no-report", "s.py").stdout.split())
    assert 0 < most_traced < 2000 and after_a_batch == -1
    tanh = layerprof.load(cli.folder / "s.lprof").table("layers").filter(type="aten::tanh")
    assert set(tanh["location"]) == {"s.py:5"}


CALLED_TWICE = """\
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(20):
    action = model(torch.ones(1, 4)).detach()
    value = model(torch.zeros(8, 4))
    (value - action).sum().backward()
    optimizer.step()
"""


def test_a_layer_that_two_lines_call_has_the_one_that_trains_it(cli):
    (cli.folder / "s.py").write_text(CALLED_TWICE)
    cli("record", "--no-report", "s.py")
    layers = layerprof.load(cli.folder / "s.lprof").table("layers").filter(type="Linear")
    assert layers.select("phase", "location").rows() == [("forward", "s.py:6"), ("backward", "s.py:6")]
