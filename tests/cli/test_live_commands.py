import csv
import io
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from places import FACTORIES
from processes import is_gone, wait_for

import layerprof

TABLES = ["summary", "layers", "types", "modules", "operators", "xsp-layers", "xsp-types"]


@pytest.mark.parametrize("table", TABLES)
def test_each_table_fits_80_columns_and_has_the_same_rows_in_every_format(cli, demo, table):
    shown = cli("show", demo, "--table", table)
    assert max(map(len, (shown.stdout + shown.stderr).splitlines())) <= 80 and "\x1b" not in shown.stdout
    frame = layerprof.load(demo).table(table)
    header, *rows = csv.reader(io.StringIO(cli("show", demo, "--table", table, "--format", "csv").stdout))
    assert (header, len(rows)) == (frame.columns, frame.height)


def test_search_sort_and_top(cli, demo):
    layers = layerprof.load(demo).table()
    assert cli.rows("show", demo) == layers.to_dicts()
    depthwise = layers.filter(layers["name"].str.contains("depthwise")).sort("duration_us", descending=True)
    rows = cli.rows("show", demo, "--search", "DEPTHWISE", "--sort", "duration_us", "--top", 3)
    assert [row["duration_us"] for row in rows] == depthwise["duration_us"][:3].to_list()
    assert len(cli("show", demo, "--top", 2, "--format", "markdown").stdout.splitlines()) == 4
    assert "not the slowest" in cli("show", demo, "--top", 9).stderr
    assert "not the slowest" not in cli("show", demo, "--table", "types", "--top", 2).stderr
    assert "Did you mean duration_us" in cli.refused("show", demo, "--sort", "duration")
    assert "Did you mean layers" in cli.refused("show", demo, "--table", "layer")


def test_run_with_real_inputs_in_several_processes(cli):
    np.save(cli.folder / "image.npy", np.ones((1, 3, 8, 8)))
    (cli.folder / "factories-net.lprof").write_text("in use")
    done = cli("run", f"{FACTORIES}:net", "--input", "image.npy", "--batch", 3, "--processes", 2, "--runs", 2)
    assert "Latency" in done.stdout.splitlines()[1] + done.stdout.splitlines()[2] and "print to" not in done.stdout
    assert (cli.folder / "factories-net.lprof").read_text() == "in use"
    profile = layerprof.load(cli.folder / "factories-net-2.lprof")
    assert profile.table("summary").select("batch_size", "steps", "processes").row(0) == (3, 4, 2)
    assert profile.table()["output_shapes"][0].to_list() == [[3, 8, 8, 8]]
    assert profile.table().height == 13


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "no file or folder missing.onnx"),
        (["demo", "--input", "1x3x99x99"], "takes input as batchx3x160x160"),
        (["demo", "--input", "big"], "neither a shape nor a file"),
        (["demo", "--runs", 0], "--runs must be"),
        (["demo", "--python", "nowhere"], "not a Python interpreter"),
        (["demo", "--device", "tpu"], "no device tpu"),
        ([f"{FACTORIES}:state_dict"], "state dict"),
        ([f"{FACTORIES}:nett"], "no function or class nett"),
        ([f"{FACTORIES}:net", "--input", "img=1x3x8x8"], "Did you mean image"),
        ([f"{FACTORIES}:net", "--input", "1x5x8x8"], "It runs on image=1x3x16x16"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    assert message in cli.refused("run", *arguments)
    assert not list(cli.folder.iterdir())


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine has a GPU")
@pytest.mark.parametrize("model", ["demo", f"{FACTORIES}:net"])
def test_an_absent_gpu_is_an_error_and_no_fallback(cli, model):
    assert "CUDA" in cli.refused("run", model, "--device", "cuda").upper()


def test_an_environment_with_no_framework_is_told_what_to_install(cli):
    venv.create(cli.folder / "bare")
    assert "layerprof[onnx]" in cli.refused("run", "demo", "--python", "bare")
    assert "layerprof[torch]" in cli.refused("run", f"{FACTORIES}:net", "--python", "bare/bin/python")
    assert "layerprof[torch]" in cli("doctor", "--python", "bare").stdout
    assert "onnxruntime 1." in cli("doctor").stdout


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("raises", "ZeroDivisionError"),
        ("segfaults", "SIGSEGV"),
        ("is_killed", "killed by SIGKILL"),
        ("exhausts_memory", "allocate memory"),
    ],
)
def test_a_failing_model_gets_its_own_traceback_or_signal(cli, factory, message):
    error = cli("run", f"{FACTORIES}:{factory}", status=3).stderr
    assert message in error and ("factories.py" in error or factory == "is_killed")
    assert "The system ran out of memory" not in error
    assert bool(list(cli.folder.iterdir())) == (factory == "exhausts_memory")


def test_timeout(cli):
    assert "time limit of 1 s" in cli("run", f"{FACTORIES}:hangs", "--timeout", 1, status=3).stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_a_run_leaves_no_process_and_no_file(cli, how, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    process = cli.start(
        "run",
        f"{FACTORIES}:hangs",
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    wait_for((cli.folder / "pids").exists)
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1] and process.returncode in (128 + how, -how)
    wait_for(lambda: all(map(is_gone, (cli.folder / "pids").read_text().split())))
    assert [path.name for path in cli.folder.iterdir()] == ["pids"]
    assert how == signal.SIGKILL or not list(scratch.glob("layerprof-*"))


def test_help_imports_nothing_heavy():
    code = "import sys, layerprof._cli; print([name for name in ('polars', 'numpy', 'torch') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path.home()).strip() == "[]"
