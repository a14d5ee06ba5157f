"""A runtime is a folder on each side and a line in each side's registry. Nothing else knows its name."""

import os
import re
import shutil

import polars as pl
import pytest
from places import ROOT, SUPPORT

import layerprof
from layerprof._model.manifest import Manifest
from layerprof._model.trace import Trace

OWN_NAMES = re.compile(
    r"(?i:torch|onnx|tensorflow|mxnet|tensorrt|keras|gluon|openvino|\bjax\b|kineto|inductor|dynamo)"
    r"|aten::|c10d|autograd|AccumulateGrad|ProfilerStep|\b(Conv[12]?D?|MatMul|Gemm|Identity|Sequential)\b"
)


@pytest.mark.parametrize("package", ["_analysis", "_render", "_api", "_correlate", "_costs", "_measure", "_cli"])
def test_shared_code_names_no_runtime_or_operator(package):
    files = list((ROOT / "src/layerprof" / package).rglob("*.py"))
    assert files
    assert [(file.name, found[0]) for file in files if (found := OWN_NAMES.search(file.read_text("utf-8")))] == []


def test_a_trace_has_only_declared_columns():
    with pytest.raises(TypeError, match="events have no column colour"):
        Trace(Manifest(origin="test"), pl.DataFrame({"start_ns": [0], "colour": ["red"]}))


def test_a_new_runtime_gets_layers_flops_a_report_and_a_diff(cli, monkeypatch):
    source = shutil.copytree(ROOT / "src", cli.folder / "copy")
    for side, registry in (("probe", "layerprof_probe/runtimes"), ("host", "layerprof/_runtimes")):
        shutil.copytree(SUPPORT / "toy_runtime" / side, source / registry / "toy")
        file = source / registry / "__init__.py"
        file.write_text(file.read_text().replace("NAMES = [\n", 'NAMES = [\n    "toy",\n'))
    monkeypatch.setenv("PYTHONPATH", os.fspath(source))
    for name, widths in (("narrow", "[10, 20, 5]"), ("wide", "[10, 40, 5]")):
        (cli.folder / f"{name}.toy").write_text(widths)
        assert "Toy 1.0" in cli("run", f"{name}.toy", "--runs", 3).stdout

    layers = [
        (row["name"], row["category"], row["output_shapes"], row["flops"]) for row in cli.rows("show", "narrow.lprof")
    ]
    assert layers == [("chain|link0", "matmul", [[20]], 400), ("chain|link1", "matmul", [[5]], 200)]
    assert [row["name"] for row in cli.rows("show", "narrow.lprof", "--table", "modules")][:2] == ["(model)", "chain"]
    assert "Roofline" in (cli.folder / "narrow.html").read_text("utf-8")
    changes = {row["name"]: row["delta_flops"] for row in cli.rows("diff", "narrow.lprof", "wide.lprof")}
    assert changes == {"chain|link0": 400, "chain|link1": 200}
    assert "FILE.toy" in cli("run", "--help").stdout
    assert "is for PyTorch models, and this one runs on Toy" in cli.refused("run", "wide.toy", "--compile")
    # Where the runtime is not known, the same profile has its times but no formulas.
    assert layerprof.load(cli.folder / "narrow.lprof").table().select("name", "flops").row(0) == ("chain|link0", None)
