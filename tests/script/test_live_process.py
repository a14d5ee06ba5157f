"""A recorded script runs as it does under `python`."""

import os
import signal
import subprocess
import sys
import tempfile
import time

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
    assert "or JAX model was seen" in " ".join(recorded.stderr.split())
    assert not list(cli.folder.glob("*.lprof"))


def test_an_exception_keeps_its_traceback_and_the_steps_so_far(cli):
    write(cli, f"{LOOP}loop(12)\nmodel(torch.ones(5))")
    plain, recorded = both_ways(cli, "s.py")
    assert recorded.returncode == plain.returncode == 1 and plain.stderr in recorded.stderr
    assert "The script ended with status 1." in recorded.stderr.splitlines()[-1]
    assert layerprof.load(cli.folder / "s.lprof").table("layers")["type"].to_list() == ["Linear"]


@pytest.mark.parametrize("failure", ["open('absent.csv')", "model(torch.ones(5))"])
def test_a_script_that_fails_early_is_not_said_to_have_no_model(cli, failure):
    write(cli, f"{LOOP}{failure}")
    said = " ".join(cli("record", "--no-report", "s.py", status=1).stderr.split())
    assert "It failed before its first step." in said and "model was seen" not in said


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


UNCHANGED = {
    "a global hook": """
seen = []
torch.nn.modules.module.register_module_forward_hook(lambda *given: seen.append(torch.rand(1).item()))
torch.manual_seed(0)
loop(20)
print(len(seen), seen[-1])
""",
    "a class that is pickled by value": """
import cloudpickle
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = model
    def forward(self, x):
        return self.inner(x)
net = Net()
for _ in range(8):
    net.forward(torch.ones(4))
    pickled = cloudpickle.dumps(net)
    print(cloudpickle.loads(pickled).forward(torch.ones(4)).shape)
""",
    "a file named like a standard module": "import statistics\nloop(12)\nprint(statistics.OWN)",
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_a_script_prints_what_it_does_plain(cli, case):
    write(cli, LOOP + UNCHANGED[case])
    if "standard" in case:
        write(cli, "OWN = 1", "statistics.py")
    plain, recorded = both_ways(cli, "s.py")
    assert (recorded.stdout, recorded.returncode) == (plain.stdout, 0) and plain.stdout, recorded.stderr
    assert layerprof.load(cli.folder / "s.lprof").table("layers").height


def test_stop_lets_the_main_thread_clean_up_after_a_worker_thread(cli):
    script = """
from concurrent.futures import ThreadPoolExecutor
with open("out.txt", "w") as out, ThreadPoolExecutor(1) as pool:
    try:
        for number in range(10**9):
            print(number, pool.submit(torch.no_grad()(loop), 1).result(), file=out)
    finally:
        print("cleaned up")
"""
    write(cli, LOOP + script)
    assert cli("record", "--stop", "--no-report", "s.py").stdout == "cleaned up\n"
    assert (cli.folder / "out.txt").read_text().count("\n") > 50 and (cli.folder / "s.lprof").exists()


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"])
def test_sigterm_ends_a_script_that_is_in_a_native_call(cli, library):
    """The second holds the interpreter's lock, so that nothing can be saved."""
    wait = (
        f"import ctypes\nprint('ready', flush=True)\nc = ctypes.{library}(None)\nlock = ctypes.create_string_buffer(64)"
    )
    write(cli, f"{LOOP}loop(12)\n{wait}\nc.pthread_mutex_lock(lock)\nc.pthread_mutex_lock(lock)")
    process = cli.start("record", "--no-report", "s.py")
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.5)
    process.terminate()
    _, err = process.communicate(timeout=90)
    assert process.returncode == -signal.SIGTERM, err


def test_the_profile_is_saved_while_the_script_goes_on(cli):
    write(cli, f"import os\n{LOOP}loop(12)\nwhile not os.path.exists('s.lprof'):\n    time.sleep(0.1)")
    said = cli("record", "--steps", 6, "--no-report", "s.py").stderr
    assert said.startswith("layerprof: recording the loop.\nlayerprof: saved s.lprof. The script goes on unprofiled")
    assert len(list(cli.folder.glob("*.lprof"))) == 1


def test_a_recording_is_kept_when_its_folder_goes_and_a_refused_report_says_what_was_saved(cli, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cli.folder))
    (cli.folder / "out").mkdir()
    write(cli, f"import os\n{LOOP}loop(12)\nos.rmdir('out')\nopen('out', 'w').close()")
    said = cli("record", "--no-report", "-o", "out/p.lprof", "s.py", environment={"COLUMNS": "900"}).stderr
    (kept,) = cli.folder.glob("*/p.lprof")
    assert f"The profile is kept in {kept}" in said and layerprof.load(kept).table("layers").height
    write(cli, f"{LOOP}loop(12)\nopen('q.html', 'w').write('<p>mine</p>')")
    assert "Saved q.lprof, but not its report" in cli("record", "-o", "q.lprof", "s.py").stderr
