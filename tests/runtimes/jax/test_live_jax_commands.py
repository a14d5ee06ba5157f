"""JAX through the command line, in a child process."""

import importlib.util

import pytest
from places import SUPPORT

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("flax"), reason="JAX and Flax are not installed")

FILE = SUPPORT / "jax_factories.py"
FLAGS = ("--threads", 1, "--runs", 3)


def words(text):
    return " ".join(text.split())


def test_a_factory_follows_input_and_threads(cli):
    printed = words(cli("run", f"{FILE}:mlp", "--input", "4x32", "-o", "mlp.lprof", *FLAGS).stdout)
    assert "JAX" in printed and "1 thread" in printed and "Compiling" in printed
    assert sum(row["product_flops"] for row in cli.rows("show", "mlp.lprof")) == 2 * 4 * 64 * (32 + 16)


def test_a_linen_class_is_initialised(cli):
    cli("run", f"{FILE}:ConvBlock", "--arg", "channels=4", "--input", "1x9x9x2", "-o", "block.lprof", *FLAGS)
    assert sum(row["product_flops"] for row in cli.rows("show", "block.lprof")) == 2 * 16 * 9 * 4 * (2 + 4)


def test_compare_gives_the_outputs_accuracy(cli):
    options = ("--with", "arg=scale=1.01", "--processes", 1, "--by", "outputs")
    (row,) = cli.rows("compare", f"{FILE}:mlp", *options, *FLAGS)
    assert row["name"] == "output" and 30 < row["sqnr_db"] < 60


def test_doctor_lists_it(cli):
    assert "JAX jax 0." in words(cli("doctor").stdout)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--input", "4x5"), "It runs on x=1x32:float32"),
        (("--mode", "train"), "this one runs on JAX"),
    ],
)
def test_bad_usage_is_refused(cli, options, expected):
    assert expected in words(cli.refused("run", f"{FILE}:mlp", *options))


def test_a_missing_gpu_is_refused(cli, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert "JAX finds no device cuda. It finds: cpu." in words(cli.refused("run", f"{FILE}:mlp", "--device", "cuda"))
