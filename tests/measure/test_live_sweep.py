import os
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from places import SUPPORT
from processes import is_gone, wait_for

import layerprof

QUICK = ["--runs", 1, "--warmup", 0]


@pytest.fixture
def log(cli, monkeypatch):
    """Reads one line for each time that the model has been built."""
    shutil.copy(SUPPORT.joinpath("sweep_factory.py"), cli.folder / "factory.py")
    monkeypatch.setenv("SWEEP_LOG", str(cli.folder))
    (cli.folder / "events").touch()
    return lambda: [line.split() for line in (cli.folder / "events").read_text().splitlines()]


def cells(cli):
    rows = layerprof.load(cli.folder / "out").table("sweep")
    assert len(list((cli.folder / "out").iterdir())) == rows.height
    return rows.select("batch_size", "status").rows()


def test_running_again_does_only_what_is_missing_or_changed(cli, log):
    command = ["sweep", "factory.py:model", "-o", "out", *QUICK, "--batch"]
    cli(*command, "128,1,64")
    assert cells(cli) == [(1, "ok"), (64, "out-of-memory"), (128, "skipped")] and len(log()) == 2
    cli(*command, "1,2,64,128")
    assert [line[0] for line in log()] == ["1", "64", "2"]
    with (cli.folder / "factory.py").open("a") as file:
        file.write("# changed\n")
    cli(*command, "1")
    cli(*command, "1", "--seed", 5)
    assert len(log()) == 5 and len(cells(cli)) == 4
    assert layerprof.load(cli.folder / "out").table("sweep").filter("optimal")["batch_size"].to_list() == [1, 2]
    cli("report", "out", "-o", "site")


def test_a_change_to_a_module_or_a_file_that_the_factory_uses_is_noticed(cli):
    (cli.folder / "parts/deep").mkdir(parents=True)
    (cli.folder / "parts/deep/width.py").write_text("WIDTH = 4\n")
    (cli.folder / "rows.txt").write_text("2")
    (cli.folder / "m.py").write_text(
        "import pathlib, torch\nfrom parts.deep.width import WIDTH\n"
        "def model():\n    return torch.nn.ReLU(), torch.ones(int(pathlib.Path('rows.txt').read_text()), WIDTH)\n"
    )

    def sweep():
        said = cli("sweep", "m.py:model", "-o", "out", *QUICK).stderr
        (file,) = (cli.folder / "out").iterdir()
        return "Ran 1 of" in said, layerprof.load(file).table()["output_shapes"].to_list()[0][0]

    assert [sweep(), sweep()] == [(True, [2, 4]), (False, [2, 4])]
    (cli.folder / "parts/deep/width.py").write_text("WIDTH = 16\n")
    assert sweep() == (True, [2, 16])
    (cli.folder / "rows.txt").write_text("3")
    assert sweep() == (True, [3, 16])


def test_a_plan_gives_each_model_its_own_inputs_and_a_failure_stops_nothing(cli):
    (cli.folder / "plans").mkdir()
    np.save(cli.folder / "plans/image.npy", np.zeros((1, 3, 160, 160)))
    (cli.folder / "plans/p.toml").write_text(
        'runs = 1\nbatch = [2]\nprocesses = 2\n[[models]]\nmodel = "demo"\nshapes = ["1x3x9x9", "input=image.npy"]\n'
        "threads = 1\n"
    )
    cli("sweep", "plans/p.toml", "-o", "out", "--processes", 1)
    assert cells(cli) == [(2, "failed"), (2, "ok")]
    assert cli.rows("show", "out", "--table", "summary")[0]["processes"] == 1


def test_a_failure_under_a_folder_named_oom_is_not_for_memory(cli):
    (cli.folder / "oom").mkdir()
    (cli.folder / "oom/m.py").write_text("def model():\n    raise ValueError(__file__)\n")
    cli("sweep", "oom/m.py:model", "--batch", "1,2", "-o", "out", status=3)
    assert cells(cli) == [(1, "failed"), (2, "failed")]


def test_an_input_on_the_command_line_is_from_the_working_folder(cli):
    (cli.folder / "plans").mkdir()
    (cli.folder / "plans/p.toml").write_text('models = ["demo"]\nthreads = 1\n')
    np.save(cli.folder / "x.npy", np.zeros((1, 3, 160, 160), "float32"))
    np.save(cli.folder / "plans/x.npy", np.zeros(7))
    cli("sweep", "plans/p.toml", "--input", "x.npy", "-o", "out", *QUICK)
    assert cells(cli) == [(1, "ok")]


def test_two_sweeps_share_a_folder_and_never_the_machine(cli, log):
    (cli.folder / "hold").touch()
    sweeps = [
        cli.start("sweep", "factory.py:model", "-o", "out", *QUICK, "--batch", batch) for batch in ("1,2", "2,1,4")
    ]
    wait_for(log)
    (cli.folder / "hold").unlink()
    assert [each.communicate() and each.returncode for each in sweeps] == [0, 0]
    assert cells(cli) == [(1, "ok"), (2, "ok"), (4, "ok")] and len(log()) == 3


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def scheduler(log, tmp_path_factory):
    """A real scheduler and two workers on loopback, in a folder that has no model in it."""
    port, elsewhere = free_port(), tmp_path_factory.mktemp("cluster")
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", "--port", str(port), *local]] + 2 * [
        [*dask, "worker", address, "--no-nanny", "--nthreads", "2", *local]
    ]
    options = {"cwd": elsewhere, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(command, **options) for command in commands]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(is_listening)
    yield address
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("victim", ["worker", "sweep"])
def test_every_cell_ends_up_there_once_whoever_is_killed(cli, log, scheduler, victim):
    command = ["sweep", "factory.py:model", "-o", "out", *QUICK, "--batch", "1,2", "--scheduler", scheduler]
    command += ["--each-machine"] * (victim == "sweep")
    (cli.folder / "hold").touch()
    sweep = cli.start(*command)
    wait_for(log)
    _, worker, probe, _, threads = log()[0]
    os.kill(int(worker) if victim == "worker" else sweep.pid, signal.SIGKILL)
    if victim == "worker":
        wait_for(lambda: is_gone(probe))
    (cli.folder / "hold").unlink()
    error = sweep.communicate(timeout=300)[1]
    assert sweep.returncode == (0 if victim == "worker" else -signal.SIGKILL), error
    cli(*command)
    assert cells(cli) == [(1, "ok"), (2, "ok")] and layerprof.load(cli.folder / "out").table().height == 2
    assert int(threads) > 1 or os.cpu_count() == 1


def test_an_unreachable_scheduler(cli):
    assert "Cannot reach" in cli.refused("sweep", "demo", "-o", "out", "--scheduler", f"tcp://127.0.0.1:{free_port()}")
