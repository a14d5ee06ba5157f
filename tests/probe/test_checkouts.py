import json
import os
import subprocess
import sys

import pytest

LOAD = """
import pathlib, sys
from layerprof_probe.loading import model_code
exec(sys.argv[2])
print(model_code.load(model_code.parse(sys.argv[1]), pathlib.Path(sys.argv[3])).SIDE)
"""
#: As setuptools does for `pip install -e` of a flat layout.
EDITABLE = """
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "shop" else None
sys.meta_path.append(Finder)
"""


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def checkout(folder, packages, factory):
    write(folder / "pyproject.toml")
    write(folder / packages / "shop/__init__.py")
    write(folder / packages / "shop/net.py", f"SIDE = {folder.name!r}")
    write(folder / factory, "from shop.net import SIDE")


def side_imported(tmp_path, model, path=(), setup=""):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, *filter(None, sys.path)]))}
    command = [sys.executable, "-S", "-c", LOAD, model, setup, str(tmp_path)]
    return subprocess.check_output(command, cwd=tmp_path / "base", env=environment, text=True).strip()


@pytest.mark.parametrize(
    ("packages", "factory", "is_editable"),
    [
        (".", "shop/make.py", False),
        (".", "benchmarks/make.py", True),
        ("src", "src/shop/make.py", False),
        ("src", "make.py", False),
    ],
)
def test_a_factory_imports_its_own_checkout(tmp_path, packages, factory, is_editable):
    for side in ("base", "head"):
        checkout(tmp_path / side, packages, factory)
    head = tmp_path / "head" / packages
    how = {"setup": EDITABLE.format(folder=str(head))} if is_editable else {"path": [head]}
    assert side_imported(tmp_path, f"{factory}:make", **how) == "base"


def test_a_module_is_found_in_the_working_folders_checkout(tmp_path):
    for side in ("base", "head"):
        checkout(tmp_path / side, "src", "src/shop/make.py")
    assert side_imported(tmp_path, "shop.make:make", [tmp_path / "head/src"]) == "base"


@pytest.mark.parametrize(("is_from_head", "expected"), [(True, "base"), (False, "site-packages")])
def test_only_a_library_installed_from_another_checkout_gives_way(tmp_path, is_from_head, expected):
    installed = tmp_path / "site-packages"
    checkout(tmp_path / "base", ".", "benchmarks/make.py")
    checkout(installed, ".", "unused.py")
    write(installed / "shop-1.dist-info/RECORD", "shop/__init__.py,,\n")
    if is_from_head:
        source = {"url": (tmp_path / "head").as_uri(), "dir_info": {}}
        write(installed / "shop-1.dist-info/direct_url.json", json.dumps(source))
    assert side_imported(tmp_path, "benchmarks/make.py:make", [installed], "sys.path.remove('')") == expected
