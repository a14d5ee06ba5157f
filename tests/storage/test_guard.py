"""An output never takes the place of an input, of another kind of output, or of a file of the user's."""

import os
import zipfile

import pytest
from traces import contents, one_operator

import layerprof


@pytest.fixture
def files(cli):
    folder = cli.folder
    profile = layerprof.load(one_operator(folder / "d/t.json"))
    profile.save(folder / "other.lprof")
    profile.save(folder / "profiles/p.lprof")
    (folder / "link.json").symlink_to("d/t.json")
    os.link(folder / "d/t.json", folder / "hard.json")
    (folder / "kept").mkdir()
    for name in ("mine.html", "kept/compare.html"):
        (folder / name).write_text("<!doctype html><h1>Mine</h1>")
    (folder / "train.py").write_text("open('ran', 'w')")
    (folder / "config.json").write_text('{"batch": 2}')
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        archive.writestr("train.parquet", "rows")
    return folder


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("export d -o d/t.json", "did not write"),
        ("export d/t.json -o d/../d/t.json", "being read"),
        ("export d/t.json -o link.json", "being read"),
        ("export d/t.json -o hard.json", "being read"),
        ("export d -o config.json", "did not write"),
        ("export d -o other.lprof", "a profile with an export"),
        ("import d -o d/t.json", "being read"),
        ("import profiles -o profiles/p.lprof", "being read"),
        ("import d -o data.zip", "did not write"),
        ("import d -o /dev/null", "a device"),
        ("diff d d --html d/t.json", "did not write"),
        ("diff d d --html other.lprof", "a profile with a report"),
        ("report d -o mine.html", "did not write"),
        ("run train.py:model -o train.py", "did not write"),
        ("run demo -o mine.lprof", "mine.html: it would replace a file that layerprof did not write"),
        ("record -o train.py train.py", "did not write"),
        ("record -o mine.lprof train.py", "mine.html: it would replace"),
        ("compare demo demo --html other.lprof", "a profile with a report"),
        ("compare demo demo -o kept", "compare.html: it would replace"),
        ("compare demo demo -o new --html new/a.lprof", "saves a profile as"),
        ("sweep demo -o other.lprof", "not a folder"),
    ],
)
def test_refused_before_anything_runs(cli, files, command, why):
    before = contents(files)
    assert why in cli.refused(*command.split())
    assert contents(files) == before


def test_the_functions_are_guarded_too(files):
    before, profile = contents(files), layerprof.load(files / "d")
    for write, name in ((profile.save, "d/t.json"), (profile.save, "train.py"), (profile.report, "mine.html")):
        with pytest.raises(layerprof.InputError, match="it would replace"):
            write(files / name)
    assert contents(files) == before


@pytest.mark.parametrize(
    "command", ["import d -o out", "export d -o d/out.json", "report d -o d/out.html", "diff d d --html out.txt"]
)
def test_an_earlier_output_is_replaced_and_is_no_source(cli, command):
    output = cli.folder / command.split()[-1]
    one_operator(cli.folder / "d/t.json")
    cli(*command.split())
    first = output.read_bytes()
    one_operator(cli.folder / "d/t.json", "aten::add")
    assert "Left out" not in cli(*command.split()).stderr
    assert output.read_bytes() != first


def test_an_empty_file_is_replaced(tmp_path):
    (tmp_path / "a.lprof").touch()
    layerprof.load(one_operator(tmp_path / "t.json")).save(tmp_path / "a.lprof")
    layerprof.load(tmp_path / "a.lprof").save(tmp_path / "a.lprof")
    assert layerprof.load(tmp_path / "a.lprof").table()["name"].to_list() == ["aten::mm"]
