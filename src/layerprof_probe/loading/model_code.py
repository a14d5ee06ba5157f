"""A MODEL that is Python code, FILE.py:NAME or PACKAGE.MODULE:NAME: where that code is, and importing it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ..protocol.errors import Refusal
from ..runtimes import specs
from . import checkouts

#: Under its own name a file could hide a package: transformers imports one called `kernels`.
FILE_MODULE = "layerprof_factory"


@dataclass(frozen=True)
class Reference:
    #: A file's path, or a module's dotted name.
    where: str
    name: str

    @property
    def file(self) -> Path | None:
        return Path(self.where) if self.where.lower().endswith(".py") else None


def parse(model: str) -> Reference | None:
    """None for any other kind of MODEL."""
    where, _, name = model.rpartition(":")
    reference = Reference(where, name)
    if reference.file:
        return reference
    is_prefix = any(where in spec.prefixes for spec in specs())
    is_dotted = all(part.isidentifier() for part in f"{where}.{name}".split("."))
    return reference if is_dotted and not is_prefix and not Path(model).exists() else None


def top_package(file: Path) -> Path | None:
    """The folder of the outermost package around a file. Its relative imports show one that has no __init__.py."""
    folders = list(file.resolve().parents)[:-1]
    depth = min(relative_depth(file), len(folders))
    while depth < len(folders) and (folders[depth] / "__init__.py").is_file():
        depth += 1
    return folders[depth - 1] if depth else None


def load(reference: Reference, scratch: Path) -> ModuleType:
    file = reference.file
    if file is None:
        checkouts.prefer_own(Path.cwd(), Path.cwd())
        return _from_working_folder(reference.where)
    if not file.is_file():
        raise Refusal(f"There is no file {file}. Check the path before the colon.")
    package = top_package(file)
    folder = file.resolve().parent
    if package and relative_depth(file):
        checkouts.prefer_own(package.parent, package.parent)
        return _from_package(file, package)
    if package:
        sys.path.append(str(package.parent))
    checkouts.prefer_own(folder, package.parent if package else folder)
    return _from_file(file, scratch)


def relative_depth(file: Path) -> int:
    """The most dots that any of its imports begins with."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        # Importing it gives the error, with its line.
        return 0
    return max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)


def _from_working_folder(module: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Refusal(
            f"There is no module {error.name} in {Path.cwd()}, and {sys.executable} has none installed. Check the "
            "name before the colon, and run from the folder that holds the package."
        ) from None


def _from_package(file: Path, package: Path) -> ModuleType:
    sys.path.insert(0, str(package.parent))
    sys.path.append(str(file.resolve().parent))
    found = importlib.util.find_spec(package.name) if "." not in package.name else None
    if found is None or package not in map(Path, found.submodule_search_locations or ()):
        raise Refusal(
            f"{file} has relative imports, but its folder cannot be imported under the name {package.name}. Rename "
            "the folder, or run the model as PACKAGE.MODULE:NAME."
        )
    parts = file.resolve().relative_to(package.parent).with_suffix("").parts
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _from_file(file: Path, scratch: Path) -> ModuleType:
    sys.path.insert(0, str(file.resolve().parent))
    _make_importable(file, scratch)
    spec = importlib.util.spec_from_file_location(FILE_MODULE, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _make_importable(file: Path, scratch: Path) -> None:
    """A worker that is spawned imports the module by its name, to find the classes that it is sent."""
    (scratch / "imports").mkdir(exist_ok=True)
    loader = f"__file__ = {str(file.resolve())!r}\nexec(compile(open(__file__, 'rb').read(), __file__, 'exec'))\n"
    (scratch / "imports" / f"{FILE_MODULE}.py").write_text(loader, encoding="utf-8")
    sys.path.append(str(scratch / "imports"))
