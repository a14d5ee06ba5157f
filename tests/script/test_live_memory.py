"""Memory that grows is named, with its rate and a forecast."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest
from synthetic import measured

import layerprof
from layerprof_probe.memory import heap, roots
from layerprof_probe.memory.census import Census
from layerprof_probe.memory.watch import Watch
from layerprof_probe.protocol.memory import Growth, Keeper, Memory

LEAKY = """\
import collections, copy, io, random
import torch
from torch import nn

torch.manual_seed(0)
random.seed(0)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
average, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters())
kept, log, total = [], io.BytesIO(), 0
recent, masks = collections.deque(maxlen=500), {}
features = []
model[1].register_forward_hook(lambda module, inputs, output: features.append(output.detach().repeat(2, 1)))
for step in range(230):
    output = model(torch.randn(32, 256))
    loss = output.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(output.detach())
    log.write(bytes(20_000))
    total += loss
    recent.append(torch.ones(4096))
    masks.setdefault(random.randrange(30), torch.ones(8192))
print(float(total.detach()))
"""


def test_leaks_are_named_and_what_only_fills_is_not(cli):
    (cli.folder / "leaky.py").write_text(LEAKY)
    said = " ".join(cli("record", "--no-report", "-o", "leaky.lprof", "leaky.py").stderr.split())
    assert "not counted: recent, which gains 16." in said and "has all 4 holders" in said
    growth = {row["holder"]: row for row in cli.rows("show", "leaky.lprof", "--table", "growth")}
    assert list(growth) == ["features", "kept", "log", "total"]
    assert growth["kept"]["bytes_per_step"] == pytest.approx(32 * 256 * 4, rel=0.05)
    assert growth["log"]["bytes_per_step"] == pytest.approx(20_000, rel=0.25)
    assert [row["location"] for row in growth.values()] == [f"leaky.py:{line}" for line in (12, 19, 20, 21)]
    assert " 0 B" not in "".join(row["evidence"] for row in cli.rows("show", "leaky.lprof", "--table", "findings"))
    holders, weights = layerprof.load(cli.folder / "leaky.lprof").table("holders"), 2 * 257 * 256 * 4
    by_kind = dict(holders.select("kind", "bytes").group_by("kind").sum().rows())
    assert by_kind["weights"] == 2 * weights and by_kind["optimizer"] >= 2 * weights


PILES_UP_HOOKS = """\
import random
import torch

random.seed(0)
model, seen = torch.nn.Linear(256, 256), {}
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(70):
    pieces = [torch.ones(4096) for _ in range(random.randint(1, 60))]
    model(torch.ones(32, 256)).sum().backward()
    optimizer.step()
    model.register_forward_hook(lambda module, inputs, output, key=step: seen.update({key: output.detach().clone()}))
"""


def test_a_container_that_grows_leaks_even_if_its_items_are_replaced(cli):
    (cli.folder / "hooks.py").write_text(PILES_UP_HOOKS)
    cli("record", "--no-report", "-o", "p.lprof", "hooks.py")
    growth = layerprof.load(cli.folder / "p.lprof").table("growth").select("holder", "bytes_per_step").rows()
    assert [name for name, _ in growth] == ["seen", "the hooks of model"]
    assert growth[0][1] == pytest.approx(32 * 256 * 4, rel=0.05)


KEEPS_SMALLER_ITEMS = """\
import torch

class ReplayBuffer:
    def __init__(self):
        self.max_len, self.items = 512, []

model, found, replay = torch.nn.Linear(256, 256), [], ReplayBuffer()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(60):
    model(torch.ones(32, 256)).sum().backward()
    optimizer.step()
    found.append(torch.ones(1000 if step >= 26 else 9000).to_sparse())
    replay.items.append(torch.ones(2560))
"""


def test_a_list_whose_new_items_are_ever_smaller_leaks_and_a_buffer_is_named(cli):
    (cli.folder / "sparse.py").write_text(KEEPS_SMALLER_ITEMS)
    said = " ".join(cli("record", "--no-report", "-o", "p.lprof", "sparse.py").stderr.split())
    growth = layerprof.load(cli.folder / "p.lprof").table("growth").select("holder", "bytes_per_step").rows()
    assert dict(growth) == pytest.approx({"found": 1000 * (8 + 4)}, rel=0.05)
    assert "replay.items, which gains 10.0 KiB a step and seems to have a limit" in said


@pytest.mark.parametrize(("process_bytes", "named"), [(200_000, ["scores"]), (0, [])])
def test_tiny_arrays_are_named_where_the_process_grows(monkeypatch, process_bytes, named):
    scores, losses, watch = [], [], Watch()
    monkeypatch.setattr(roots, "roots", lambda frames: [("scores", scores), ("losses", losses)])
    monkeypatch.setattr(heap, "in_use_bytes", lambda: None)
    for step in range(1, 230):
        scores.append(np.ones(5))
        losses.append(step / 2)
        watch.end_step(step, 1, True, 0)
        if watch.begin_step(False):
            watch._looks[-1].resident_bytes = 10**8 + step * process_bytes
    assert [each.holder for each in watch.result(False).growth] == named


def test_a_buffer_that_filled_in_the_counted_steps_is_no_native_leak(monkeypatch):
    recent, watch = collections.deque(maxlen=100), Watch()
    monkeypatch.setattr(roots, "roots", lambda frames: [("recent", recent)])
    monkeypatch.setattr(heap, "in_use_bytes", lambda: 2**15 * len(recent))
    for step in range(1, 230):
        recent.append(np.ones(2**12))
        watch.end_step(step, 1, True, 10**12 if step < 90 else 0)
        watch.begin_step(True)
    assert watch.result(False).growth == []


def test_a_key_that_is_a_secret_names_no_holder():
    census = Census([])
    census.take([("sessions", {"hf_" + "a" * 30: [bytes(5000)], "guest": [bytes(3000)]})])
    assert list(census.holders) == ["sessions", 'sessions["guest"]'] and census.holders["sessions"].bytes > 5000


LEAKS_LATE = """\
import torch

model, bank = torch.nn.Linear(256, 256), []
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(100):
    output = model(torch.ones(32, 256))
    output.sum().backward()
    optimizer.step()
    if step >= 30:
        bank.append(output.detach())
"""


def test_a_leak_that_begins_late_is_found_by_a_look_at_the_scripts_end(cli):
    (cli.folder / "late.py").write_text(LEAKS_LATE)
    assert "(in 100 steps)" in cli("record", "--no-report", "-o", "p.lprof", "late.py").stderr
    assert layerprof.load(cli.folder / "p.lprof").table("growth")["holder"].to_list() == ["bank"]


KEEPS_EPOCHS = """\
import copy
import torch

def main():
    model, snapshots, history = torch.nn.Linear(256, 256), [], []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for epoch in range(3):
        for step in range(40):
            model(torch.ones(32, 256)).sum().backward()
            optimizer.step()
        snapshots.append(copy.deepcopy(model.state_dict()))
        if epoch:
            history.append(model(torch.ones(1024, 256)).sum())

main()
"""


def test_a_leak_in_each_of_few_epochs_is_found_and_one_seen_once_is_named(cli):
    (cli.folder / "epochs.py").write_text(KEEPS_EPOCHS)
    said = " ".join(cli("record", "--no-report", "-o", "p.lprof", "epochs.py").stderr.split())
    assert layerprof.load(cli.folder / "p.lprof").table("growth")["holder"].to_list() == ["snapshots"]
    assert "not counted: history, which gains" in said


KEEPS_TOTALS = """\
import sys
import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
totals = dict.fromkeys("abcdefghijkl"[: int(sys.argv[1])], 0)
for step in range(60):
    model(torch.ones(64, 64)).mean().backward()
    optimizer.step()
    for key in totals:
        totals[key] += model(torch.ones(64, 64)).mean()
    mean = totals["a"] / 2
"""


@pytest.mark.parametrize(("keys", "holders"), [(2, ['totals["a"]', 'totals["b"]']), (12, ["totals"])])
def test_each_graph_counts_once_however_many_hold_it(cli, keys, holders):
    (cli.folder / "totals.py").write_text(KEEPS_TOTALS)
    cli("record", "--no-report", "-o", "p.lprof", "totals.py", keys)
    growth = layerprof.load(cli.folder / "p.lprof").table("growth")
    assert sorted(growth["holder"]) == holders
    assert growth["bytes_per_step"].sum() == pytest.approx(keys * 64 * (64 + 512) * 4, rel=0.05)


PILES_UP = """\
import sys
import torch

model, firsts = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.ReLU()), []
optimizer = torch.optim.SGD(model.parameters(), 0.01)

@torch.set_grad_enabled(sys.argv[1] == "on")
def validate():
    model.eval()
    total, outputs = 0, []
    for _ in range(30):
        output = model(torch.ones(256, 64))
        total += output.mean()
        outputs.append(output[0].tolist())
    model.train()

for step in range(45):
    output = model(torch.ones(32, 64))
    output.mean().backward()
    optimizer.step()
    firsts.append(output.detach()[0])
    if step % 15 == 14:
        validate()
"""


@pytest.mark.parametrize("gradients", ["on", "off"])
def test_a_graph_that_piles_up_within_validation_and_slices_that_keep_more(cli, gradients):
    (cli.folder / "piles.py").write_text(PILES_UP)
    cli("record", "--no-report", "-o", "p.lprof", "piles.py", gradients)
    slices, *piled = layerprof.load(cli.folder / "p.lprof").table("findings").filter(finding="memory grows").to_dicts()
    assert "firsts grows by about 128 KiB" in slices["evidence"] and "are slices" in slices["advice"]
    assert [each["location"] for each in piled] == (["piles.py:13"] if gradients == "on" else [])
    assert all("total keeps" in each["evidence"] and "about 1.07 MiB a call" in each["evidence"] for each in piled)


KEEPS_VALIDATION = """\
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 256), torch.nn.ReLU())
optimizer, history = torch.optim.SGD(model.parameters(), 0.1), []
for epoch in range(12):
    for _ in range(40):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
    history.append(model(torch.ones(1000, 8)).sum())
"""


RETURNS = """\
import weakref, torch

def epoch(steps):
    batch = torch.ones(2, 4)
    for _ in range(steps):
        model(batch)
    return weakref.ref(batch)

model = torch.nn.Linear(4, 4).requires_grad_(False)
epoch(26)
print(epoch(3)())
"""


def test_a_look_keeps_no_variable_of_a_function_that_has_returned(cli):
    (cli.folder / "returns.py").write_text(RETURNS)
    assert cli("record", "--no-report", "-o", "p.lprof", "returns.py").stdout == "None\n"


def test_a_graph_that_is_kept_once_in_an_epoch_is_a_leak(cli):
    (cli.folder / "s.py").write_text(KEEPS_VALIDATION)
    cli("record", "--no-report", "-o", "p.lprof", "s.py")
    (growth,) = cli.rows("show", "p.lprof", "--table", "growth")
    assert (growth["holder"], growth["bytes_per_step"]) == ("history", pytest.approx(1000 * 264 * 4 / 40, rel=0.15))


@pytest.mark.parametrize("is_given_back", [False, True])
def test_growth_with_no_holder_must_last(monkeypatch, is_given_back):
    level, watch = [0], Watch()
    monkeypatch.setattr(heap, "in_use_bytes", lambda: level[0])
    monkeypatch.setattr(roots, "roots", lambda frames: [])
    for step in range(1, 40):
        watch.begin_step(is_plain=True)
        level[0] += 100_000
        watch.end_step(step, 1, was_plain=True, script_ns=10**15)
        level[0] -= 100_000 * is_given_back
    watch.close()
    unheld = [each.bytes_per_step for each in watch.result(False).growth if each.keeper is Keeper.NOTHING]
    assert unheld == ([] if is_given_back else [pytest.approx(100_000, rel=0.05)])


@pytest.mark.parametrize(("process_rate", "steps"), [(None, "1,000,000"), (1200, "1,000,000"), (500_000, "2,000")])
def test_the_forecast_goes_by_the_process_where_that_grows_faster(process_rate, steps):
    growth = Growth("kept", Keeper.CONTAINER, 1000, free_bytes=10**9, process_bytes_per_step=process_rate)
    profile = measured([[100]], memory=Memory(growth=[growth]))
    assert f"runs out in about {steps} steps" in profile.table("findings")["evidence"][0]


@pytest.mark.parametrize(("new_sizes_until", "has_rate"), [(20, True), (448, False)])
def test_the_processs_growth_is_not_carried_forward_while_inputs_take_new_sizes(new_sizes_until, has_rate):
    watch = Watch()
    for step in range(1, 449):
        watch.end_step(step, min(step, new_sizes_until), was_plain=False, script_ns=0)
    watch._looks = [SimpleNamespace(step=step, resident_bytes=500_000 * step) for step in (112, 224, 448)]
    assert watch._process_rate() == (500_000 if has_rate else None)


SPEEDS_UP = """
import sys, torch
model, kept = torch.nn.Linear(4, 4), []
for step in range(1, 114):
    model(torch.ones(1, 4))
    kept += [torch.ones(4096) for _ in range(eval(sys.argv[1]))]
"""


@pytest.mark.parametrize(("count", "at_end", "rise"), [("step", 112, 1), ("3 * (step > 50)", 3, 0), ("3", 3, 0)])
def test_a_leak_that_speeds_up_or_begins_late_has_its_latest_rate(cli, count, at_end, rise):
    (cli.folder / "s.py").write_text(SPEEDS_UP)
    cli("record", "--no-report", "s.py", count)
    (growth,) = layerprof.load(cli.folder / "s.lprof")._recording.manifest.memory.growth
    assert (growth.bytes_per_step, growth.rise_per_step) == pytest.approx((16384 * at_end, 16384 * rise), rel=0.05)


def test_the_forecast_allows_for_a_rate_that_rises():
    growth = Growth("kept", Keeper.CONTAINER, 1000, free_bytes=101 * 10**6, rise_per_step=200)
    profile = measured([[100]], memory=Memory(growth=[growth]))
    assert "runs out in about 1,000 steps" in profile.table("findings")["evidence"][0]


HOOKS_A_WEIGHT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def prune(weight):
    mask = torch.ones(64, 64)
    weight.register_hook(lambda gradient: gradient * mask)
for _ in range(30):
    prune(model[0].weight)
    model(torch.ones(2, 64)).sum().backward()
    optimizer.step()
"""


def test_hooks_that_pile_up_on_a_weight_are_named(cli):
    (cli.folder / "s.py").write_text(HOOKS_A_WEIGHT)
    cli("record", "--no-report", "s.py")
    rows = layerprof.load(cli.folder / "s.lprof").table("growth").select("holder", "location", "bytes_per_step").rows()
    assert rows == [("the hooks of model[0]", "s.py:7", pytest.approx(4 * 64 * 64, rel=0.1))]


ALSO_IN_A_DEQUE = """
import collections, torch
model, state, recent = torch.nn.Linear(64, 64), 0, collections.deque(maxlen=10)
for _ in range(60):
    state = 0.9 * state + model(torch.ones(32, 64)).tanh()
    recent.append(state)
"""


def test_a_graph_is_found_though_its_latest_value_is_also_in_a_deque_with_a_limit(cli):
    (cli.folder / "s.py").write_text(ALSO_IN_A_DEQUE)
    cli("record", "--no-report", "s.py")
    growth = layerprof.load(cli.folder / "s.lprof").table("growth")
    assert growth.select("holder", "location").rows() == [("state", "s.py:5")]


KEEPS_WHAT_IS_NO_TENSOR = """
import collections, zlib, torch
from PIL import Image

def check(scores):
    raise ValueError("no")

model, errors, images, streams = torch.nn.Linear(8, 8), [], [], []
history, recent = collections.deque([[]], maxlen=5), collections.deque(maxlen=5)
for step in range(60):
    model(torch.ones(2, 8))
    try:
        check(torch.ones(25_000))
    except ValueError as error:
        errors.append(error)
    images.append(Image.new("RGB", (200, 100), "red"))
    history[-1].append(torch.ones(10_000))
    recent.append([torch.ones(1000) for _ in range(step)])
    streams.append(zlib.compressobj(memLevel=9))
"""


def test_saved_exceptions_images_and_a_list_in_a_deque_are_holders_and_native_objects_are_suspects(cli):
    (cli.folder / "s.py").write_text(KEEPS_WHAT_IS_NO_TENSOR)
    cli("record", "--no-report", "s.py")
    growth = layerprof.load(cli.folder / "s.lprof")._recording.manifest.memory.growth
    rates = {each.holder: each.bytes_per_step for each in growth if each.keeper is not Keeper.NOTHING}
    assert rates == pytest.approx({"errors": 100_000, "images": 80_000, "history": 40_000}, rel=0.05)
    assert all(each.suspects == ["streams"] for each in growth if each.keeper is Keeper.NOTHING)


@pytest.mark.parametrize(("level", "rates"), [("max(0, step - 450)", [1]), ("step % 100", []), ("min(step, 300)", [])])
def test_a_rise_after_the_last_look_is_not_called_no_leak(monkeypatch, level, rates):
    watch, step = Watch(), 0
    monkeypatch.setattr(heap, "in_use_bytes", lambda: 100_000 * eval(level, {"step": step}))
    monkeypatch.setattr(roots, "roots", lambda frames: [])
    monkeypatch.setattr(Watch, "_unheld", lambda self, found: [])
    for step in range(1, 801):
        watch.end_step(step, 1, was_plain=True, script_ns=10**15)
        watch.begin_step(is_plain=True)
    assert [each.bytes_per_step / 100_000 for each in watch.result(False).filling] == pytest.approx(rates, rel=0.05)
