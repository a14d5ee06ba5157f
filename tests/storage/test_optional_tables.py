import zipfile

import pytest
from places import ROOT

import layerprof

FROZEN = ROOT / "tests/frozen"


def without(path, table, folder):
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(folder / "less.lprof", "w") as less:
        for name in whole.namelist():
            if name != f"{table}.parquet":
                less.writestr(name, whole.read(name))
    return folder / "less.lprof"


@pytest.mark.parametrize("table", ["gaps", "modules", "spans", "calls", "memory", "counters"])
@pytest.mark.parametrize("name", ["v1-pytorch-train.lprof", "v1-gpu-trace.lprof"])
def test_a_released_profile_opens_without_an_optional_table(tmp_path, name, table):
    whole, less = layerprof.load(FROZEN / name), layerprof.load(without(FROZEN / name, table, tmp_path))
    assert less.table().select("name", "duration_us").equals(whole.table().select("name", "duration_us"))
    emptied = {"memory": "allocated_bytes", "calls": "flops", "spans": "flops"}
    if table in emptied:
        assert less.table()[emptied[table]].count() == 0
    less.report(tmp_path / "report.html")


@pytest.mark.parametrize("table", ["steps", "layers", "timings"])
def test_a_profile_without_a_required_table_is_damaged(tmp_path, table):
    with pytest.raises(layerprof.InputError, match=f"damaged profile .it has no {table} table"):
        layerprof.load(without(FROZEN / "v1-onnxruntime.lprof", table, tmp_path))


def test_a_damaged_name_does_not_pass_for_an_absent_table(tmp_path):
    before, _, after = (FROZEN / "v1-onnxruntime.lprof").read_bytes().rpartition(b"memory.parquet")
    (tmp_path / "a.lprof").write_bytes(before + b"memorx.parquet" + after)
    with pytest.raises(layerprof.InputError, match="damaged profile"):
        layerprof.load(tmp_path / "a.lprof")
