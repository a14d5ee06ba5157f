"""The ways in which a log changes on its way from a terminal or a CI job to a file."""

import functools
import gzip
import tempfile
from pathlib import Path

import pytest

import layerprof


def prefixed(prefix):
    return lambda text: "".join(f"{prefix(at)}{line}\n" for at, line in enumerate(text.splitlines())).encode()


FORMS = {
    "timestamps": prefixed(lambda at: f"2026-03-01T10:00:{at % 60:02}.{at:07}Z "),
    "seconds": prefixed(lambda at: f"{at * 0.7:.3f} "),
    "uptime": prefixed(lambda at: f"[{at * 40.5:8.3f}] "),
    "logcat": prefixed(lambda at: f"05-31 10:31:13.{at:03} 21767 21767 I bench   : "),
    "brief logcat": prefixed(lambda at: "I/bench   ( 2176): "),
    "info": prefixed(lambda at: "INFO: "),
    "quoted": prefixed(lambda at: "> "),
    "colour": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "adb shell": lambda text: text.replace("\n", "\r\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: f"Début du test, première étape\n{text}".encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "spaces": lambda text: text.expandtabs().encode(),
    "no-break spaces": lambda text: text.replace("  ", " \N{NO-BREAK SPACE}").encode(),
    "serial console": lambda text: f"boot\0\n{text}".encode(),
    "one space": lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()).encode(),
    "a megabyte in": lambda text: ("Compiling unit 12 of 30\n" * 50_000 + text + "Job done\n").encode(),
    "after json": lambda text: f'{{"job": 1}}\n{text}'.encode(),
}
in_every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def load(folder, content, name="run.log"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return layerprof.load(folder / name)


def columns(profile, *names):
    return profile.table("layers").select(*names).rows()


def notes(cli, content):
    (cli.folder / "noted.log").write_text(content, "utf-8")
    return " ".join(cli("show", "noted.log").stderr.split())


@functools.cache
def _as_printed(text):
    """The layers and the warnings of a log that nothing has changed."""
    with tempfile.TemporaryDirectory() as folder:
        profile = load(Path(folder), text)
        return profile.table("layers"), profile.warnings


def assert_unchanged(folder, text, form):
    layers, warnings = _as_printed(text)
    changed = load(folder, form(text))
    assert changed.table("layers").equals(layers)
    assert changed.warnings == warnings


def without(text, word):
    return "".join(line for line in text.splitlines(keepends=True) if word not in line)
