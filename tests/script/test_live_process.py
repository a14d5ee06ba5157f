"""A recorded script runs as it does under `python`."""

import os
import signal
import subprocess
import sys

import pytest

import layerprof

LOOP = """
import sys, time, torch
model = torch.nn.Linear(4, 4)
def loop(steps):
    for step in range(steps):
        model(torch.ones(4))
"""


def write(cli, code, name="s.py"):
    (cli.folder / name).parent.mkdir(exist_ok=True)
    (cli.folder / name).write_text(code)


def both_ways(cli, *command):
    options = {"cwd": cli.folder, "input": "typed", "capture_output": True, "text": True}
    ours = ["-m", "layerprof", "record", "--no-report"]
    return [subprocess.run([sys.executable, *prefix, *command], **options) for prefix in ([], ours)]


@pytest.mark.parametrize("command", [["pkg/s.py"], ["-m", "pkg.s"]])
def test_arguments_paths_input_and_status_are_the_scripts_own(cli, command):
    show = "print(sys.argv, sys.path[0], __name__, __file__, __package__, input()); sys.exit(7)"
    write(cli, f"import sys\n{show}", "pkg/s.py")
    plain, recorded = both_ways(cli, *command, "--steps", "-o", "x y", "--help")
    assert (recorded.stdout, recorded.returncode) == (plain.stdout, 7)
    assert "No PyTorch or ONNX Runtime model was seen" in " ".join(recorded.stderr.split())
    assert not list(cli.folder.glob("*.lprof"))


def test_an_exception_keeps_its_traceback_and_the_steps_so_far(cli):
    write(cli, f"{LOOP}loop(12)\nmodel(torch.ones(5))")
    plain, recorded = both_ways(cli, "s.py")
    assert recorded.returncode == plain.returncode == 1 and recorded.stderr.startswith(plain.stderr)
    assert layerprof.load(cli.folder / "s.lprof").table("layers")["type"].to_list() == ["Linear"]


@pytest.mark.parametrize(
    ("number", "to_group"), [(signal.SIGINT, True), (signal.SIGINT, False), (signal.SIGTERM, False)]
)
def test_a_signal_reaches_the_script_once_and_the_steps_so_far_are_saved(cli, number, to_group):
    ending = "try:\n    print('ready', flush=True); time.sleep(100)\nfinally:\n    time.sleep(1); print('once')"
    write(cli, f"{LOOP}loop(12)\n{ending}")
    process = cli.start("record", "--no-report", "s.py", start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    (os.killpg if to_group else os.kill)(process.pid, number)
    out, err = process.communicate(timeout=90)
    assert (process.returncode, out) == (-number, "once\n" * (number == signal.SIGINT)), err
    assert layerprof.load(cli.folder / "s.lprof").table("summary")["latency_us"].item() > 0


def test_stop_ends_an_endless_script(cli):
    write(cli, f"{LOOP}loop(10**12)")
    assert "8 were recorded, after the first 5" in " ".join(
        cli("record", "--stop", "--skip", 5, "--steps", 8, "--no-report", "s.py").stderr.split()
    )


def test_too_few_steps_give_nulls_or_a_message(cli):
    write(cli, f"{LOOP}loop(int(sys.argv[1]))")
    assert "too few steps" in cli("record", "s.py", 2).stderr and not list(cli.folder.glob("*.lprof"))
    assert "too few steps to measure layers" in cli("record", "s.py", 3).stderr
    summary = layerprof.load(cli.folder / "s.lprof").table("summary").row(0, named=True)
    assert summary["latency_us"] > 0 and summary["layer_sum_us"] is summary["flops"] is None


def test_bad_usage_is_refused_before_the_script_runs(cli):
    write(cli, "print('ran')")
    assert "no script missing.py" in cli.refused("record", "missing.py")
    assert "--steps" in cli.refused("record", "--steps", 0, "s.py")
    assert "would replace" in cli.refused("record", "-o", "s.py", "s.py")
    assert "not a Python" in cli.refused("record", "--python", "nowhere", "s.py")
