"""Profiles from earlier releases are brought up to date as they are loaded."""

import json
import zipfile

import polars as pl
import pytest
from places import ROOT

import layerprof
from layerprof._model.schema import DEVICE_KINDS, SCHEMAS

FROZEN = ROOT / "tests/frozen"
RELEASED = ROOT.parent / "shared/released"


def test_kernels_of_0_1_get_their_device_and_the_hosts_spans_get_none():
    spans = layerprof.load(FROZEN / "v1-gpu-trace.lprof")._recording["spans"]
    on_device = pl.col("kind").is_in(DEVICE_KINDS)
    assert set(spans.filter(on_device)["device"]) == {"0"}
    assert set(spans.filter(~on_device)["device"]) == {None}


def test_old_notes_keep_their_words_and_get_the_kind_that_code_looks_for(tmp_path):
    notes = [
        {"text": "No model's call was seen: the forward pass is inside a compiled function.", "warning": True},
        {"text": "The inputs were random.", "warning": False},
    ]
    path = tmp_path / "old.lprof"
    with zipfile.ZipFile(FROZEN / "v1-script.lprof") as frozen, zipfile.ZipFile(path, "w") as edited:
        edited.writestr("manifest.json", json.dumps(json.loads(frozen.read("manifest.json")) | {"notes": notes}))
        for name in set(frozen.namelist()) - {"manifest.json"}:
            edited.writestr(name, frozen.read(name))
    loaded = layerprof.load(path)._recording.manifest.notes
    assert [{"text": note.text, "warning": note.warning} for note in loaded] == notes
    assert [note.kind for note in loaded] == ["model_not_seen", ""]


# With no files, pytest skips the test.
@pytest.mark.parametrize("path", sorted(RELEASED.rglob("*.lprof")), ids=lambda path: str(path.relative_to(RELEASED)))
def test_a_released_profile_opens_whole(path):
    profile = layerprof.load(path)
    recording = profile._recording
    with zipfile.ZipFile(path) as archive:
        notes = json.loads(archive.read("manifest.json"))["notes"]
        assert [note.text for note in recording.manifest.notes] == [note["text"] for note in notes]
        for member in set(archive.namelist()) - {"manifest.json"}:
            name = member.removesuffix(".parquet")
            stored = pl.read_parquet(archive.read(member))
            assert set(stored.columns) <= SCHEMAS[name].keys()
            assert recording[name].select(stored.columns).rows() == stored.rows(), name
    for name in ("summary", "types"):
        assert profile.table(name).height
