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
    from layerprof import _formats
    from layerprof._api import listing
    from layerprof._api.profiles import load
    from layerprof._decode.source import Source
    from layerprof._measure.sweep.plan import read_plan
    from layerprof._runtimes.shared.onnx.graph import read_graph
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
        if b"models" in content:
            read_plan(path, {})
        elif b'"files"' in content or content.startswith(b"<!doctype"):
            read_as_site(content)
        elif sum(content) % 4:
            parse(Source(path))
        else:
            # Only now and then, since a table takes far longer than parsing does.
            load(path).table(TABLES[sum(content) % len(TABLES)])


def parse(source):
    for each in (listing.in_archive(source) or {source.name: source}).values():
        _formats.read(each)


def read_as_site(content):
    for name in (site.INVENTORY, site.INDEX):
        (FOLDER / name).write_bytes(content)
    site.Site(FOLDER, []).addresses({"a": FOLDER / "input"})


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    (FOLDER / "assets").mkdir()
    atheris.Setup([sys.argv[0], "-rss_limit_mb=2048", "-timeout=20", *sys.argv[1:]], read, custom_mutator=mutated)
    atheris.Fuzz()
