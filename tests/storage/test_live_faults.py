import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

import layerprof
from layerprof._runtimes.shared.onnx import models as onnx_models


@pytest.fixture
def earlier(cli, demo):
    """A file that a failed command must leave whole, and alone in its folder."""
    path = cli.folder / "earlier.lprof"
    content = demo.read_bytes()[:2000]
    path.write_bytes(content)
    yield path
    assert path.read_bytes() == content
    assert [each.name for each in cli.folder.iterdir() if not each.name.startswith(".")] == [path.name]


def test_a_kill_during_a_save(demo, earlier):
    code = (
        "import os, sys, layerprof; os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "layerprof.load(sys.argv[1]).save(sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", code, demo, earlier]).returncode == -signal.SIGKILL


@pytest.mark.parametrize(("command", "name"), [("import", "earlier.lprof"), ("export", "new.json")])
def test_a_full_disk(cli, demo, earlier, command, name):
    assert f"{name}: File too large" in cli(command, demo, "-o", name, status=2, largest_file=4096).stderr
    assert len(list(cli.folder.iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")
def test_output_that_cannot_be_written(cli, demo):
    with Path("/dev/full").open("w") as full:
        assert "No space left" in cli("show", demo, "--format", "csv", status=2, stdout=full).stderr
    # Not even root can write here.
    assert "Cannot write /proc/a.lprof" in cli.refused("run", "demo", "--runs", 1, "-o", "/proc/a.lprof")


def test_a_closed_pipe(cli, demo):
    reader, writer = os.pipe()
    os.close(reader)
    assert cli("show", demo, "--format", "json", stdout=writer).stderr.count("Error") == 0


def rewritten(demo, path, name, change):
    with zipfile.ZipFile(demo) as source, zipfile.ZipFile(path, "w") as target:
        for each in source.namelist():
            target.writestr(each, change(source.read(each)) if each == name else source.read(each))
    return path


def test_a_newer_file_is_refused_with_advice(cli, demo):
    rewritten(demo, cli.folder / "new", "manifest.json", lambda _: json.dumps({"format_version": 2, "origin": []}))
    assert "Upgrade layerprof" in cli.refused("show", "new")


def test_links_that_lead_nowhere_or_in_a_circle_are_damage(cli, demo):
    for column, value in (("parent", pl.col("span")), ("layer", 9999), ("step", -5)):

        def change(content, column=column, value=value):
            buffer = io.BytesIO()
            pl.read_parquet(content).with_columns(**{column: value}).write_parquet(buffer)
            return buffer.getvalue()

        with pytest.raises(layerprof.InputError, match="damaged profile"):
            layerprof.load(rewritten(demo, cli.folder / "bad", "spans.parquet", change)).table("operators")


def test_a_damaged_file_is_refused_or_read_right(demo, tmp_path):
    chance, whole, right = random.Random(0), demo.read_bytes(), layerprof.load(demo).table()
    refused = 0
    for _ in range(40):
        place = chance.randrange(len(whole))
        (tmp_path / "a").write_bytes(whole[:place] + chance.choice([b"", chance.randbytes(8) + whole[place + 8 :]]))
        try:
            assert layerprof.load(tmp_path / "a").table().equals(right)
        except layerprof.InputError:
            refused += 1
    assert refused > 20


def test_paths_with_spaces_and_other_scripts(cli):
    folder = cli.folder / "моя 模型 [1] #2"
    folder.mkdir()
    (folder / "ü n.onnx").write_bytes(onnx_models.demo(0))
    ascii_only = os.environ | {"TMPDIR": str(folder), "PYTHONIOENCODING": "ascii"}
    cli("run", folder / "ü n.onnx", "--runs", 1, "-o", folder / "结果 a.lprof", env=ascii_only)
    shutil.copy(folder / "结果 a.lprof", folder / "b")
    cli("report", folder, "-o", cli.folder / "сайт 1")
    assert len(cli.rows("diff", folder / "b", folder / "结果 a.lprof")) > 20


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
def test_a_model_whose_name_is_not_utf_8(cli):
    name = os.fsdecode(b"caf\xe9")
    (cli.folder / f"{name}.onnx").write_bytes(onnx_models.demo(0))
    assert "caf\\xe9.onnx, which is not UTF-8" in cli.refused("run", f"{name}.onnx")
    (cli.folder / f"{name}.py").write_text("import torch\ndef model(): return torch.nn.ReLU(), (torch.ones(4),)\n")
    cli("run", f"{name}.py:model", "--runs", 1, "-o", f"{name}.lprof")
    assert layerprof.load(cli.folder / f"{name}.lprof").table("summary")["model"][0] == "caf\\xe9.py:model"
