"""Runs each page's `sh` and `python` examples in order. A `shell` one needs a download or a cluster, and is not run."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT

from layerprof._model.manifest import Manifest
from layerprof._model.schema import SCHEMAS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.heavy
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, cli):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # The guide to tuning a script goes on with the script that was recorded.
    earlier = examples(page.with_name("record.md"))[:1] if page.name == "tune-script.md" else []
    for language, code in earlier + examples(page):
        if named := re.match(r"# (\w+\.\w+)\n", code):
            (tmp_path / named[1]).write_text(code)
            continue
        if language == "sh" and re.fullmatch(r"(layerprof ([^|&;<>*$#'\\\n]|'[^']*')+\n)+", code):
            for line in code.splitlines():
                cli(*shlex.split(line)[1:])
            continue
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_column_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/columns.py"))["page"]() == (ROOT / "docs/columns.md").read_text(
        encoding="utf-8"
    )


def test_the_format_page_names_every_key_and_column():
    text = (ROOT / "docs/format.md").read_text(encoding="utf-8")
    assert [key for key in Manifest.__struct_fields__ if f"`{key}`" not in text] == []
    tables = text.partition("## Tables")[2].splitlines()
    for table, columns in SCHEMAS.items():
        line = next(line for line in tables if line.startswith(f"| `{table}` |"))
        assert [column for column in columns if f"`{column}`" not in line] == []
