"""A runtime is a folder on each side and a line in each side's registry. Nothing else knows its name."""

import ast
import os
import re
import shutil
from collections import Counter

import polars as pl
import pytest
from places import ROOT, SUPPORT

import layerprof
from layerprof._model.manifest import Manifest
from layerprof._model.trace import Trace

SOURCE = ROOT / "src"
OWN_NAMES = re.compile(
    r"(?i:torch|onnx|tensorflow|mxnet|tensorrt|trtexec|keras|gluon|openvino|litert|tflite|kineto|inductor|dynamo"
    r"|triton|(?<![a-z])(jax|flax|xla|hlo)(?![a-z]))"
    r"|\bhf:|aten::|c10d|autograd|AccumulateGrad|ProfilerStep|\b(Conv[12]?D?|MatMul|Gemm|Identity|Sequential)\b"
)
#: A runtime's folder, the code that some runtimes share, and the two registries.
OWN_FILES = re.compile(r"layerprof(/_|_probe/)runtimes/((?!base/)\w+/.*|__init__\.py)")
#: The only names that a file of neutral code may have, in lower case.
ALLOWED = {
    # Another tool's file may come from any runtime, so its reader must tell which.
    "layerprof/_formats/nsight/database.py": {"torch"},
    "layerprof/_formats/nsight/systems.py": {"torch"},
    "layerprof/_formats/nsight/ranges.py": {"tensorrt"},
    "layerprof/_formats/xsp/jaeger.py": {"mxnet"},
    "layerprof/_formats/xsp/tables.py": {"mxnet", "tensorflow", "conv2d"},
    # It names the files that no runtime reads, and says what to give instead.
    "layerprof/_formats/unsupported.py": {"torch", "keras", "jax", "tensorflow", "trtexec", "openvino"},
    # Operators, kernels and element types must be understood even in a trace whose runtime is unknown.
    "layerprof/_model/categories.py": {"c10d", "gemm", "triton", "xla"},
    "layerprof/_model/kernel_names.py": {"triton"},
    "layerprof/_model/dtypes.py": {"torch"},
    # The Hub is no runtime, and its prefix is declared once.
    "layerprof_probe/loading/hub.py": {"hf:"},
    # Examples in help, which only people read.
    "layerprof_probe/protocol/options.py": {"onnx", "openvino", "tensorrt"},
    "layerprof/_measure/sweep/plan.py": {"hf:"},
    "layerprof/_model/columns.py": {"mxnet"},
    "layerprof/_cli/help.py": {"hf:"},
}


def test_neutral_code_names_no_runtime_or_operator():
    named = {}
    for file in SOURCE.rglob("*.py"):
        path = file.relative_to(SOURCE).as_posix()
        names = {match[0].lower() for match in OWN_NAMES.finditer(file.read_text("utf-8"))}
        names -= ALLOWED.get(path, set())
        if names and not OWN_FILES.fullmatch(path):
            named[path] = names
    assert named == {}
    assert all((SOURCE / path).is_file() for path in ALLOWED)


def test_each_kind_of_note_has_a_name_of_its_own():
    kinds = Counter(
        node.name
        for file in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef) and {"note", "warning"} & set(map(ast.unparse, node.decorator_list))
    )
    assert "file_cut_short" in kinds
    assert [kind for kind, count in kinds.items() if count > 1] == []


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
