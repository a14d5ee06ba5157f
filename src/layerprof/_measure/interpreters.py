"""The Python that a model runs in, and a copy of the probe for it."""

import os
import shutil
import sys
from pathlib import Path

import layerprof_probe
from layerprof_probe.runtimes import specs

from .._model.errors import InputError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
#: The copy's folder, by which its frames are known in a traceback.
PROBE_FOLDER = "probe.d"


def interpreter(python: str | None) -> str:
    """The interpreter that --python names: a path, a command, or an environment's folder."""
    if python is None:
        return sys.executable
    for candidate in (python, f"{python}/bin/python", f"{python}/Scripts/python.exe"):
        if found := shutil.which(candidate):
            return found
    raise InputError(f"--python {python} is not a Python interpreter. Give one's path, such as .venv/bin/python.")


def thread_environment(threads: int | None) -> dict[str, str]:
    names = [*THREAD_VARIABLES, *(name for spec in specs() for name in spec.thread_variables)]
    return os.environ | (dict.fromkeys(names, str(threads)) if threads else {})


def pack(folder: Path, module: str) -> Path:
    """A folder that any Python can run, and that brings none of this environment's packages along.

    The files keep their times, so that the bytecode that comes with them stays valid.
    """
    package, copy = Path(layerprof_probe.__file__).parent, folder / PROBE_FOLDER
    for source in (file for file in package.rglob("*") if file.suffix in (".py", ".pyc")):
        target = copy / source.relative_to(package.parent)
        # The source's folders may be read-only, and the copy's must not be, or they could not be removed.
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)
    (copy / "__main__.py").write_text(f"from {package.name}.{module} import main\nmain()\n", encoding="utf-8")
    return copy
