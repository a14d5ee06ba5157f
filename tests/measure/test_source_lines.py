"""Locations are short, and lines of code keep no strings."""

from pathlib import Path

import polars as pl
import pytest

from layerprof._measure.source_lines import shortened, with_source_lines
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording

CODE = '''call("key", f"a{b}c", r'x')  # secret
text = run("""first secret
second secret
third""", 2)
'''


def test_strings_and_comments_are_masked_over_several_lines(tmp_path):
    (tmp_path / "a.py").write_text(CODE)
    (tmp_path / "notes.txt").write_text("it's a secret")
    places = [*(f"{tmp_path}/a.py:{line}" for line in (1, 2, 3, 4, 99)), f"{tmp_path}/notes.txt:1"]
    recording = Recording(Manifest(origin="record"), layers=pl.DataFrame({"location": places}))
    assert dict(with_source_lines(recording, tmp_path)["lines"].rows()) == {
        "a.py:1": 'call("…", "…", "…")',
        "a.py:2": 'text = run("…"',
        "a.py:3": '"…"',
        "a.py:4": '"…", 2)',
    }


@pytest.mark.parametrize(
    ("file", "short"),
    [
        ("/home/ada/job/scripts/nets/a.py", "nets/a.py"),
        ("/home/ada/job/lib/a.py", "../lib/a.py"),
        ("/home/other/a.py", "a.py"),
        ("/home/ada/job/scripts/.venv/lib/python3.11/site-packages/timm/a.py", "timm/a.py"),
        ("/usr/lib/python3.11/json/a.py", "json/a.py"),
    ],
)
def test_a_path_is_given_from_the_script(file, short):
    assert shortened(f"{file}:7", Path("/home/ada/job/scripts")) == f"{short}:7"
