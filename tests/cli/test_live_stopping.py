"""A command that is stopped, or that runs out of room, leaves nothing behind and prints no traceback."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from places import SUPPORT
from processes import is_gone, wait_for
from traces import one_operator

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
WAITING_SCRIPT = "import os, time\nprint(0, 0, os.getpid(), file=open('events', 'w'), flush=True)\ntime.sleep(600)\n"


@pytest.fixture
def temporary(cli, monkeypatch):
    """What layerprof has left in its temporary folder."""
    folder = cli.folder / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return lambda: list(folder.glob("layerprof-*"))


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("run factory.py:model", "SIGHUP"),
        ("run factory.py:model", "SIGKILL"),
        ("compare factory.py:model --with threads=1", "SIGTERM"),
        ("sweep factory.py:model --batch 1 -o out", "SIGINT"),
        ("record waiting.py", "SIGHUP"),
    ],
)
def test_stopped_during_a_measurement(cli, temporary, monkeypatch, command, number):
    shutil.copy(SUPPORT / "sweep_factory.py", cli.folder / "factory.py")
    (cli.folder / "waiting.py").write_text(WAITING_SCRIPT)
    monkeypatch.setenv("SWEEP_LOG", str(cli.folder))
    events, number = cli.folder / "events", getattr(signal, number)
    for file in (events, cli.folder / "hold"):
        file.touch()
    process = cli.start(*command.split(), start_new_session=True)
    wait_for(lambda: events.read_text().endswith("\n"))
    assert temporary()
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (128 + number, -number)
    wait_for(lambda: is_gone(events.read_text().split()[2]))
    assert not temporary() and not list(cli.folder.rglob("*.lprof"))


@pytest.mark.parametrize(
    "when",
    [
        "os.fsync = stop",
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'typer' and stop())",
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'polars' and stop())",
    ],
    ids=["during a save", "at once", "during an import"],
)
def test_ctrl_c(tmp_path, when):
    one_operator(tmp_path / "t.json")
    code = (
        f"import os, signal, sys\nstop = lambda *_: signal.raise_signal(signal.SIGINT)\n{when}\n"
        "from layerprof.__main__ import main\nmain()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "import", "t.json", "-o", "t.lprof"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode in (130, -signal.SIGINT) and done.stderr == ""
    assert [file.name for file in tmp_path.iterdir()] == ["t.json"]


@pytest.mark.parametrize("most_bytes", [20_000, 900_000], ids=["from the start", "midway"])
@pytest.mark.parametrize("command", ["run model.py:model --runs 200", "record --steps 600 loop.py"])
def test_a_temporary_folder_with_no_room(cli, temporary, command, most_bytes):
    (cli.folder / "model.py").write_text(
        "import torch\n"
        "def model(): return torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(50))), (torch.ones(1, 4),)\n"
    )
    (cli.folder / "loop.py").write_text("from model import model\nnet, x = model()\nfor _ in range(700): net(*x)\n")
    process = cli.start(*command.split(), largest_file=most_bytes)
    said = process.communicate()[1]
    assert f"temporary folder {cli.folder / 'temporary'} ran out of space" in said and "Traceback" not in said
    # The status of record is the script's own, if that ran.
    assert process.returncode == (0 if command.startswith("record") and most_bytes > 20_000 else 2)
    assert not temporary() and not list(cli.folder.rglob("*.lprof"))
