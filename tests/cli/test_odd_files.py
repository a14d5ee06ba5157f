"""Odd names, manifests and tables give a result or a message, and never a traceback."""

import json
import os
import sys
import warnings
import zipfile

import pytest
from traces import event, kernel, launch, one_operator, write

import layerprof
from layerprof._analysis.tables.catalogue import TABLES

LATIN_1 = os.fsdecode(b"caf\xe9")
COUNTERS = (
    '"ID","Process ID","Kernel Name","Context","Stream","Metric Name","Metric Unit","Metric Value"\n'
    '"0","1","scale","1","7","sm__sass_thread_inst_executed_op_ffma_pred_on.sum","inst","100"\n'
)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
@pytest.mark.parametrize(
    "command",
    [
        "show N/N.json --format json",
        "show N --table summary --format csv",
        "import N/N.json -o N.lprof",
        "export N/N.json -o N.json",
        "report N/N.json -o N.html",
        "report N -o N/N",
        "diff N/N.json N/N2.json --html N.html --format markdown",
    ],
)
def test_names_that_are_not_utf_8(cli, command):
    for name in (f"{LATIN_1}.json", f"{LATIN_1}2.json"):
        one_operator(cli.folder / LATIN_1 / name)
    (cli.folder / LATIN_1 / f"{LATIN_1}.txt").write_text("Hello")
    done = cli(*command.replace("N", LATIN_1).split())
    assert "aten::mm" in done.stdout or "caf\\xe9" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "change",
    [
        {"separator": ""},
        {"batch_size": 0},
        {"batch_size": 2**70},
        {"threads": -1},
        {"world_size": 0},
        {"clock_ns": 0},
        {"clock_ns": 2**70},
        {"runtime": "of the future", "device": ""},
        {"peaks": {"source": "", "flops_per_s": {"float32": 0}, "bytes_per_s": [[0, 0]]}},
    ],
    ids=str,
)
def test_an_edited_manifest(tmp_path, change):
    shapes = {"Input Dims": [[8, 8], [8, 8]], "Input type": ["float", "float"]}
    layerprof.load(write(tmp_path / "t.json", [event("cpu_op", "aten::mm", 0, 10, **shapes)])).save(tmp_path / "a")
    with zipfile.ZipFile(tmp_path / "a") as saved, zipfile.ZipFile(tmp_path / "b", "w") as edited:
        edited.writestr("manifest.json", json.dumps(json.loads(saved.read("manifest.json")) | change))
        for name in saved.namelist()[1:]:
            edited.writestr(name, saved.read(name))
    try:
        profile = layerprof.load(tmp_path / "b")
    except layerprof.InputError as error:
        assert "damaged profile" in str(error) and next(iter(change)) in str(error)
        return
    profile.report(tmp_path / "b.html")
    assert profile.table("summary").height == 1


def test_every_table_can_be_searched_or_says_why_not(cli):
    path = write(cli.folder / "t.json", [event("cpu_op", "aten::mm", 0, 10), launch(1, 1), kernel("gemm", 5, 20, 1)])
    assert "only numbers" in cli.refused("show", path, "--table", "device-time", "--search", 0)
    assert len(cli.rows("show", path, "--table", "kernels", "--search", "GEMM")) == 1


def test_counters_with_no_durations(cli):
    (cli.folder / "ncu.csv").write_text(COUNTERS)
    profile = layerprof.load(cli.folder / "ncu.csv")
    assert profile.table("kernels")["duration_us"].to_list() == [None]
    for name in TABLES:
        try:
            assert profile.table(name).columns
        except layerprof.InputError as error:
            assert str(error).endswith(".")
    for command in ("show ncu.csv", "report ncu.csv -o a.html", "report ncu.csv -o site"):
        cli(*command.split())


def test_a_collection_has_each_sources_warnings_whatever_was_asked_before(tmp_path):
    whole = write(tmp_path / "whole.json", [event("cpu_op", "aten::mm", 20 * at, 10) for at in range(9)]).read_text()
    (tmp_path / "cut.json").write_text(whole[: len(whole) // 2])
    (tmp_path / "notes.txt").write_text("Hello")
    (tmp_path / "ncu.csv").write_text(COUNTERS)
    profile = layerprof.load(tmp_path)
    first = profile.warnings
    assert any(each.startswith("cut.json: ") and "cut short" in each for each in first)
    assert any("notes.txt is not a profile" in each for each in first)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert profile.table("counters")["source"].to_list() == ["ncu.csv"]
    assert len(caught) == 2 and profile.warnings == first
