"""The real commands on the simulated device. Kernels' times are exact there. Wall times have only a lower bound."""

import json
import os
import subprocess
import sys

import command
import polars as pl
import pytest
import simulated_device
import warm_python
from places import ROOT

import layerprof
from layerprof._measure import self_check
from layerprof_probe.runtimes.pytorch import SPEC

LOOP = ROOT / "tests/support/device_loop.py"
#: Each of the four layers has one addmm, and two mm for its gradients.
FORWARD_US, BACKWARD_US = 2000, 2 * 1500
STEP_US = 4 * (FORWARD_US + BACKWARD_US)

pytestmark = pytest.mark.skipif(bool(why := simulated_device.why_unavailable()), reason=str(why))


def on_device(has_tracer=True, **more):
    return simulated_device.environment({"addmm": 2000, "mm": 1500}, has_tracer) | more


def linear_us(profile, phase):
    layers = profile.table().filter(type="Linear", phase=phase)
    return layers.group_by("name").agg(pl.col("duration_us").sum())["duration_us"].to_list()


def assert_planted(profile, backward_us=BACKWARD_US):
    assert linear_us(profile, "forward") == pytest.approx([FORWARD_US] * 4, rel=0.01)
    assert linear_us(profile, "backward") == pytest.approx([backward_us] * 4, rel=0.01)
    assert summary(profile)["latency_us"] > 0.98 * STEP_US


def summary(profile):
    return profile.table("summary").row(0, named=True)


def recorded(cli, *switches, options=(), **environment):
    done = cli(
        "record", "--no-report", "-o", "p.lprof", *options, LOOP, *switches, environment=on_device(**environment)
    )
    return layerprof.load(cli.folder / "p.lprof"), json.loads(done.stdout)


def alone(*switches):
    return json.loads(warm_python.printed_by(LOOP, *switches, folder=ROOT, environment=on_device()))


def test_run_gives_each_layer_its_kernels_on_the_second_device(cli):
    options = ["--device", "sim:1", "--mode", "train", "--runs", 3, "--no-report", "-o", "p.lprof"]
    cli("run", f"{LOOP}:net", *options, environment=on_device())
    profile = layerprof.load(cli.folder / "p.lprof")
    assert_planted(profile)
    assert (summary(profile)["device"], summary(profile)["attributed_pct"]) == ("sim", 100)
    assert "sync" not in profile.table("idle")["cause"] and "syncs" not in profile.table("findings")["finding"]


def test_run_without_a_tracer_gives_upper_bounds_and_says_so(cli):
    options = ["--device", "sim", "--mode", "train", "--runs", 3, "--no-report", "-o", "p.lprof"]
    done = cli("run", f"{LOOP}:net", *options, environment=on_device(has_tracer=False))
    profile = layerprof.load(cli.folder / "p.lprof")
    assert min(linear_us(profile, "forward")) >= FORWARD_US and min(linear_us(profile, "backward")) >= BACKWARD_US
    assert summary(profile)["latency_us"] > STEP_US and summary(profile)["framework_us"] is None
    assert profile.table().filter(type="Linear", phase="forward")["flops"].to_list() == [2 * 2 * 16 * 16 + 32] * 4
    assert "at most" in done.stdout and "upper bounds" in profile.warnings[0]


def test_an_absent_device_names_those_that_are_there(cli):
    assert "cpu, sim:0, sim:1." in " ".join(
        cli("run", f"{LOOP}:net", "--device", "sim:2", environment=on_device(), status=2).stderr.split()
    )


def test_record_of_a_loop_that_never_waits_has_the_devices_period_and_adds_no_wait(cli):
    profile, printed = recorded(cli, "steps=14", "checkpoint=reentrant", options=["--steps", 10])
    # The backward pass runs each layer again.
    assert_planted(profile, FORWARD_US + BACKWARD_US)
    # Of what the script does between its models, only that which runs on the device is a layer.
    assert "aten::full" not in profile.table()["name"] and "aten::to" in profile.table()["name"]
    plain_steps = 2 + 3 + 1
    assert len(set(printed["waits"][:plain_steps])) == 1


def test_record_is_right_whatever_befalls_the_loop(cli):
    switches = [
        "late=4",
        "device=sim:1",
        "overflow=4,19",
        "capture=7,16",
        "unseen-capture=22",
        "checkpoint",
        "steps=45",
    ]
    profile, printed = recorded(cli, *switches)
    assert linear_us(profile, "forward") == pytest.approx([FORWARD_US] * 4, rel=0.01)
    assert len({round(each, -1) for each in linear_us(profile, "backward")}) == 1
    assert summary(profile)["device"] == "sim" and summary(profile)["latency_us"] > 0.98 * STEP_US
    notes = " ".join(cli("show", "p.lprof").stderr.split())
    assert "GradScaler skipped" in notes and "being captured" in notes
    variation = profile._recording.manifest.variation
    assert variation.in_time_only or not profile._recording.manifest.steps_differ
    assert printed["weights"] == alone(*switches)["weights"]


def test_the_wait_for_the_device_is_not_the_users_code(cli):
    slow_device = {"SIM_KERNELS": json.dumps({"addmm": 50_000})}
    profile, _ = recorded(cli, "item", "prepare=0.01", "steps=9", options=["--steps", 6], **slow_device)
    found = summary(profile)
    assert 10_000 < found["code_us"] < found["latency_us"] - 0.98 * 4 * 50_000


def test_code_that_runs_while_the_device_works_costs_nothing(cli):
    slow_device = {"SIM_KERNELS": json.dumps({"addmm": 100_000})}
    profile, _ = recorded(cli, "prepare=0.2", "steps=11", options=["--steps", 6], **slow_device)
    assert summary(profile)["code_us"] < 20_000


SERVES = """\
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return self.inner(x) @ self.weight

model, x = Net(4, 4), torch.ones(4, 4, device="sim")
model.inner = torch.nn.Linear(4, 4)
model.to("sim").requires_grad_(False)
graph = torch.sim.Graph()
graph.capture_begin()
model(x)
graph.capture_end()
for _ in range(20):
    {step}
"""


def served(cli, step, has_tracer):
    (cli.folder / "serve.py").write_text(SERVES.format(step=step))
    cli("record", "--no-report", "--steps", 10, "-o", "p.lprof", "serve.py", environment=on_device(has_tracer))
    return layerprof.load(cli.folder / "p.lprof").table()


def test_operators_between_models_are_layers_of_their_own_with_their_lines(cli):
    products = served(cli, "model(x) @ x @ x", has_tracer=True).filter(type="aten::matmul")
    found = sorted(products.select("location", "duration_us").rows())
    assert found == [("serve.py:15", 1500), ("serve.py:15", 1500), ("serve.py:5", 1500)]


def test_a_wait_for_the_scripts_own_kernels_is_no_functions_time(cli):
    script = SERVES.format(step="fetch(model(x) @ x @ x)").replace(
        "import torch", "import torch\nfetch = lambda y: y.cpu()"
    )
    (cli.folder / "serve.py").write_text(script)
    environment = on_device(SIM_KERNELS=json.dumps({"mm": 50_000}))
    cli("record", "--no-report", "--steps", 10, "-o", "p.lprof", "serve.py", environment=environment)
    assert not layerprof.load(cli.folder / "p.lprof").table("ranges")["sampled"].any()


def test_a_period_on_a_device_has_all_its_steps(cli):
    script = SERVES.format(step="model(x if _ % 4 else x[:2])").replace("range(20)", "range(30)")
    (cli.folder / "serve.py").write_text(script)
    cli("record", "--no-report", "-o", "p.lprof", "serve.py", environment=on_device())
    steps = layerprof.load(cli.folder / "p.lprof")._recording["steps"]
    counted = steps.filter(pl.col("pass") == "latency", pl.col("excluded_because").is_null())
    assert sorted(counted["period_position"]) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_with_no_tracer_a_graphs_replay_is_one_layer(cli):
    layers = served(cli, "model(x), graph.replay()", has_tracer=False)
    assert layers.filter(type="graph replay")["duration_us"].item() >= FORWARD_US + 1500


VALIDATES = """\
import torch

model, x = torch.nn.Linear(4, 4).to("sim"), torch.ones(4, 4, device="sim")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(36):
    model(x).sum().backward()
    optimizer.step()
    if step % 18 == 17:
        with torch.no_grad():
            sum(model(x).sum() for _ in range(20)).item()
"""


@pytest.mark.parametrize("has_tracer", [False, True])
def test_our_waits_in_profiled_calls_take_nothing_from_validation(cli, has_tracer):
    (cli.folder / "train.py").write_text(VALIDATES)
    environment = on_device(has_tracer, SIM_KERNELS=json.dumps({"addmm": 50_000}))
    cli("record", "--no-report", "-o", "p.lprof", "train.py", environment=environment)
    profile = layerprof.load(cli.folder / "p.lprof")
    assert profile.table("loop").filter(kind="calls")["duration_us"].item() > 0.98 * 50_000
    assert (summary(profile)["overhead_ratio"] is not None) == has_tracer


RUNS_AHEAD = """\
import torch

model, x = torch.nn.Linear(4, 4).to("sim"), torch.ones(4, 4, device="sim")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(42):
    model(x).sum().backward()
    optimizer.step()
    if step % 10 == 9:
        x[None].bmm(x[None])
"""


def test_rare_work_on_the_device_goes_to_the_place_that_launched_it(cli):
    (cli.folder / "train.py").write_text(RUNS_AHEAD)
    environment = on_device(SIM_KERNELS=json.dumps({"addmm": 40_000, "bmm": 150_000}))
    cli("record", "--no-report", "-o", "p.lprof", "train.py", environment=environment)
    rare = layerprof.load(cli.folder / "p.lprof").table("loop").filter(kind="rare").row(0, named=True)
    assert rare["name"] == "rare work in your code" and rare["duration_us"] > 0.95 * 150_000


AUGMENTS_ON_THE_DEVICE = """\
import torch

model, matrix = torch.nn.Linear(4, 4).to("sim"), torch.ones(1, 4, 4, device="sim")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x in torch.utils.data.DataLoader(range(16), collate_fn=lambda _: matrix.bmm(matrix)[0]):
    model(x).sum().backward()
    optimizer.step()
"""


def test_with_no_tracer_a_loaders_kernels_are_no_wait_for_data(cli):
    (cli.folder / "train.py").write_text(AUGMENTS_ON_THE_DEVICE)
    environment = on_device(has_tracer=False, SIM_KERNELS=json.dumps({"addmm": 40_000, "bmm": 60_000}))
    cli("record", "--no-report", "--steps", 10, "-o", "p.lprof", "train.py", environment=environment)
    profile = layerprof.load(cli.folder / "p.lprof")
    assert summary(profile)["code_us"] > 0.95 * 60_000
    assert "waiting for data" not in profile.table("findings")["finding"]


SLOW_ON_THE_HOST = """\
import time, torch

class Slow(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.2)
        return x.relu()

def net():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), Slow()), torch.ones(4, 4)
"""


@pytest.mark.parametrize("first", ["", "x.tolist(); "])
def test_a_module_that_holds_up_the_host_is_named(cli, first):
    (cli.folder / "slow.py").write_text(SLOW_ON_THE_HOST.replace("time.sleep", f"{first}time.sleep"))
    options = ["--device", "sim", "--runs", 3, "--warmup", 1, "--no-report", "-o", "p.lprof"]
    cli("run", "slow.py:net", *options, environment=on_device())
    findings = layerprof.load(cli.folder / "p.lprof").table("findings")
    assert findings.select("finding", "layers").row(0) == ("host-bound", ["1"])


def test_slow_workers_are_the_first_finding(cli):
    profile, _ = recorded(cli, "workers=4", "load=0.25", "steps=24", options=["--steps", 10])
    assert_planted(profile)
    assert profile.table("findings")["finding"][0] == "waiting for data"


def test_record_without_a_tracer_waits_only_in_the_steps_that_time_layers(cli):
    profile, printed = recorded(cli, "steps=22", "capture=10", options=["--steps", 12], has_tracer=False)
    assert min(linear_us(profile, "forward")) >= FORWARD_US and min(linear_us(profile, "backward")) >= BACKWARD_US
    assert summary(profile)["latency_us"] > 0.98 * STEP_US and "upper bounds" in profile.warnings[0]
    assert len(set(printed["waits"][:8])) == 1
    assert printed["weights"] == alone("steps=22", "capture=10")["weights"]


def test_a_short_script_without_a_tracer_has_its_backward_pass_divided(cli):
    profile, _ = recorded(cli, "steps=17", has_tracer=False)
    assert "(backward pass)" not in profile.table()["name"] and min(linear_us(profile, "backward")) >= BACKWARD_US


def test_a_backward_pass_that_is_one_layer_is_no_recomputation(cli):
    profile, _ = recorded(cli, "steps=16", has_tracer=False)
    assert "(backward pass)" in profile.table()["name"] and not profile.table()["recomputed"].any()


IN_PROCESS = """
import torch, layerprof
from device_loop import Net

model, x = Net().to("sim"), torch.ones(2, 16, device="sim", requires_grad=True)
matrix = torch.ones(16, 16, device="sim")
layerprof.profile(lambda: (model(x).sum().backward(), (matrix @ matrix).cpu()), runs=4).save("function.lprof")

graph = torch.sim.Graph()
with layerprof.record() as recording:
    model(x)
    graph.capture_begin()
    model(x)
    graph.capture_end()
    for _ in range(30):
        graph.replay()
recording.profile.save("replays.lprof")

shorter = Net().to("sim")
del shorter.layers[3]
layerprof.compare(model, shorter, x.detach()).write_json("compared.json")
"""


def test_a_function_a_graphs_replays_and_a_comparison_in_the_users_process(tmp_path):
    environment = on_device()
    environment["PYTHONPATH"] += f"{os.pathsep}{LOOP.parent}"
    subprocess.run([sys.executable, "-c", IN_PROCESS], cwd=tmp_path, env=os.environ | environment, check=True)
    assert_planted(layerprof.load(tmp_path / "function.lprof"))
    # Its own product is a layer, and the wait for that is not its code.
    function = summary(layerprof.load(tmp_path / "function.lprof"))
    assert function["code_us"] <= function["latency_us"] - (STEP_US + 1500)
    replays = summary(layerprof.load(tmp_path / "replays.lprof"))
    assert (
        replays["busy_us"] == pytest.approx(4 * FORWARD_US, rel=0.01) and replays["latency_us"] > 0.98 * 4 * FORWARD_US
    )
    rows = pl.read_json(tmp_path / "compared.json").filter(pl.col("name").str.starts_with("layers.")).sort("name")
    assert rows["a_us"].to_list() == [FORWARD_US] * 4 and rows["b_us"].to_list() == [FORWARD_US] * 3 + [0]


@pytest.fixture
def doctors_device(monkeypatch):
    """With kernels so long that the host's speed cannot matter, and no runtime but PyTorch."""
    for name, value in simulated_device.environment({"mm": 10_000}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(command, "PYTHONPATH", os.environ["PYTHONPATH"])
    monkeypatch.setattr(self_check, "specs", lambda: [SPEC])


def doctor_on(workloads, cli, monkeypatch, status):
    bench = self_check._Bench(SPEC, None, cli.folder)
    found = [bench.best_outcome(workload, "sim:0") for workload in workloads]
    monkeypatch.setattr(self_check, "outcomes", lambda *arguments: found)
    return cli("doctor", "--check", status=status).stdout


def test_the_doctor_passes_run_and_record(cli, doctors_device, monkeypatch):
    assert "They find: cpu, sim:0, sim:1." in " ".join(cli.refused("doctor", "--check", "--device", "mps").split())
    printed = doctor_on(["run, autocast", "record, training"], cli, monkeypatch, status=0)
    assert printed.count(" ok\n") == 2 * 5 and "float16" in printed and "2 workloads passed" in printed


def test_the_doctor_notices_when_synchronising_is_broken(cli, doctors_device, monkeypatch):
    monkeypatch.setenv("SIM_NEVER_WAITS", "1")
    monkeypatch.setattr(self_check, "TRIES", 1)
    (step,) = [line for line in doctor_on(["run"], cli, monkeypatch, status=1).splitlines() if " step " in line]
    assert step.endswith("MISS")


RUNS_OUT = """\
import os, sys, torch

def before(phase):
    if step == 1 and phase == sys.argv[1]:
        os.environ["SIM_LARGEST_ALLOCATION"] = str(2**20)

model = torch.nn.Sequential(torch.nn.Linear(8, 1024), torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 8)).to("sim")
optimizer = torch.optim.Adam(model.parameters(), foreach=False)
for step in range(3):
    optimizer.zero_grad()
    before("forward")
    loss = model(torch.ones(512 if sys.argv[1] == "forward" else 4, 8, device="sim")).sum()
    before("backward")
    loss.backward()
    before("optimizer")
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("phase", "where", "asked"),
    [
        ("forward", "forward pass, in layer 0", 2),
        ("backward", "backward pass, in layer 1", 4),
        ("optimizer", "step", 4),
    ],
)
def test_running_out_of_the_devices_memory(cli, phase, where, asked):
    (cli.folder / "large.py").write_text(RUNS_OUT)
    cli("record", "--no-report", "-o", "p.lprof", "large.py", phase, status=1, environment=on_device())
    said = layerprof.load(cli.folder / "p.lprof").table("findings")["evidence"][0]
    assert said.startswith("The device's memory ran out") and phase in said and where in said
    assert f"{asked}.00 MiB was asked for" in said and "weights 4.07 MiB" in said


ACCUMULATES = """\
import torch

model, x = torch.nn.Linear(4, 4).to("sim"), torch.ones(4, 4, device="sim")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range({steps}):
    for _ in range(24):
        model(x).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("steps", [7, 70])
def test_our_notes_on_many_calls_are_no_leak_and_a_short_script_is_told_why_it_has_no_layers(cli, steps):
    (cli.folder / "train.py").write_text(ACCUMULATES.format(steps=steps))
    environment = on_device(False, SIM_KERNELS=json.dumps({"addmm": 100}))
    cli("record", "--no-report", "-o", "p.lprof", "train.py", environment=environment)
    profile = layerprof.load(cli.folder / "p.lprof")
    assert not profile._recording.manifest.memory.growth
    assert any("before any timed its layers" in each for each in profile.warnings) == (steps == 7)


THREAD_FOR_EACH_REQUEST = """
import threading, torch
from device_loop import Net

model, x = Net().to("sim").eval(), torch.ones(2, 16, device="sim")
for _ in range(30):
    thread = threading.Thread(target=torch.no_grad()(lambda: model(x).cpu()))
    thread.start()
    thread.join()
"""


def test_a_profiler_ends_with_the_request_in_whose_thread_it_began(cli):
    (cli.folder / "s.py").write_text(THREAD_FOR_EACH_REQUEST)
    environment = on_device()
    environment["PYTHONPATH"] += f"{os.pathsep}{LOOP.parent}"
    cli("record", "--no-report", "s.py", environment=environment)
    profile = layerprof.load(cli.folder / "s.lprof")
    assert linear_us(profile, "forward") == pytest.approx([FORWARD_US] * 4, rel=0.01)
    assert summary(profile)["layer_sum_us"] == pytest.approx(4 * FORWARD_US, rel=0.01)
