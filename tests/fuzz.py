"""Fuzzes the readers, and the tables of what they read: python tests/fuzz.py FOLDER -max_total_time=120

FOLDER holds small files of one format as seeds, and gains more. Anything but an InputError is a fault. The input that
caused one is saved, and `python tests/fuzz.py FILE` runs it again.
"""

import atexit
import re
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

PARSERS = ["_decode", "_formats", "_runtimes", "_storage", "_costs", "_correlate", "_api"]
with atheris.instrument_imports(include=[f"layerprof.{name}" for name in PARSERS]):
    import layerprof
    from layerprof import _formats  # noqa: F401  It is otherwise imported too late to be instrumented.
    from layerprof._api.profiles import load
    from layerprof._capture.sweep.plan import read_plan
    from layerprof._decode.onnx import read_graph
    from layerprof._storage import site

FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)
TABLES = ("summary", "layers", "operators", "kernel-names", "modules", "devices", "idle", "collectives", "ranges")
#: What changing bytes seldom makes of a number, and of a whole value in JSON.
NUMBERS = [b"0", b"-1", b"0.0", b"1e-9", b"1e308", b"4294967296", b"9223372036854775807", b"9" * 30, b"null", b"[]"]
_VALUE = re.compile(rb'\d+(\.\d+)?|(?<=: )"[^"]*"')


def mutated(content, most_bytes, seed):
    """A third of the changes keep the syntax, so that they get past the decoder."""
    values = list(_VALUE.finditer(content))
    if seed % 3 or not values:
        return atheris.Mutate(content, most_bytes)
    choices = NUMBERS + [each[0] for each in values[seed % 7 :: len(values) // 10 + 1]]
    chosen = values[seed // 3 % len(values)]
    return (content[: chosen.start()] + choices[seed // 9973 % len(choices)] + content[chosen.end() :])[:most_bytes]


def read(content):
    path = FOLDER / "input"
    path.write_bytes(content)
    read_graph(path)
    with suppress(layerprof.InputError):
        read_plan(path, {})
    for name in (site.LEDGER, site.INDEX):
        with suppress(layerprof.InputError):
            (FOLDER / name).symlink_to(path)
            site.Site(FOLDER, []).addresses({"a": path})
        (FOLDER / name).unlink()
    with suppress(layerprof.InputError):
        profile = load(path)
        # One table an input, since they take far longer than reading does.
        profile.table(TABLES[sum(content) % len(TABLES)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    (FOLDER / "assets").mkdir()
    atheris.Setup([sys.argv[0], "-rss_limit_mb=2048", "-timeout=20", *sys.argv[1:]], read, custom_mutator=mutated)
    atheris.Fuzz()
