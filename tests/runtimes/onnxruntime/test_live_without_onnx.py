"""Timing an ONNX model needs only its runtime. Errors by layer need the onnx package too."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from layerprof_probe.runtimes.shared import onnx_header


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 64])


def weight(name):
    return numpy_helper.from_array(np.eye(64, dtype=np.float32), name)


def save(path, graph, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def two_matmuls(path):
    nodes = [helper.make_node("MatMul", ["x", "a"], ["t"], "up"), helper.make_node("MatMul", ["t", "b"], ["y"], "down")]
    graph = helper.make_graph(nodes, "two", [vector("x")], [vector("y")], [weight("a"), weight("b")])
    return save(path, graph, location="weights.data")


@pytest.fixture
def without_onnx(tmp_path):
    """The environment of a process in which `import onnx` fails, with an offline Hub that has one model."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/onnx.py").write_text("raise ModuleNotFoundError(name='onnx')")
    repository, commit = tmp_path / "hub/models--me--two", "a" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    two_matmuls(tmp_path / "m.onnx")
    for name in ("m.onnx", "weights.data"):
        (repository / "snapshots" / commit / name).symlink_to(tmp_path / name)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}


@pytest.mark.parametrize("model", ["m.onnx", "hf:me/two/m.onnx"])
def test_a_model_with_external_data_is_timed_by_layer(cli, without_onnx, model):
    cli("run", model, "--runs", 3, "-o", "m.lprof", "--no-report", env=without_onnx)
    assert {row["name"] for row in cli.rows("show", "m.lprof", "--table", "layers")} == {"up", "down"}


def test_errors_by_layer_say_what_to_install(cli, without_onnx):
    done = cli("compare", "m.onnx", "m.onnx", "--runs", 3, "--processes", 1, env=without_onnx)
    assert "pip install onnx" in " ".join((done.stdout + done.stderr).split())


def test_data_files_are_found_in_branches_and_constants_too(tmp_path):
    constant = helper.make_node("Constant", [], ["c"], value=weight("in_constant"))
    branch = helper.make_graph([constant], "branch", [], [vector("c")], [weight("in_branch")])
    choice = helper.make_node("If", ["x"], ["y"], then_branch=branch)
    graph = helper.make_graph([choice], "g", [vector("x")], [vector("y")], [weight("on_top")])
    file = save(tmp_path / "m.onnx", graph, all_tensors_to_one_file=False, convert_attribute=True)
    assert onnx_header.external_data(file) == ["in_branch", "in_constant", "on_top"]
    assert onnx_header.axis_names(file) == {"x": ["batch", None]}


def test_a_damaged_graph_is_left_to_the_runtime_to_refuse(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"location" + b"\xff" * 20)
    assert onnx_header.external_data(tmp_path / "m.onnx") == []
