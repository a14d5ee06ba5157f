"""Fuzzes every reader, and the tables of what it reads: python tests/fuzz.py [SEEDS] -max_total_time=300

Small files of each format make good seeds. Anything but an InputError is a fault.
"""

import atexit
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["layerprof._decode", "layerprof._formats", "layerprof._runtimes", "layerprof._storage", "layerprof._costs"]
):
    import layerprof
    from layerprof._capture.sweep.plan import read_plan
    from layerprof._decode.onnx import read_graph

FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)


def read(content):
    path = FOLDER / "input"
    path.write_bytes(content)
    read_graph(path)
    with suppress(layerprof.InputError):
        read_plan(path, {})
    with suppress(layerprof.InputError):
        profile = layerprof.load(path)
        for name in ("summary", "operators", "kernel-names", "xsp-layers", "modules"):
            with suppress(layerprof.InputError):
                profile.table(name)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-rss_limit_mb=2048", "-timeout=20"], read)
    atheris.Fuzz()
