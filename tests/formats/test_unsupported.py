"""Files with no layers are named for what they are, with the way to one that can be read."""

import cProfile
import gzip
import io
import pickle
import sqlite3
import zipfile
from contextlib import closing

import pytest
from traces import one_operator

import layerprof


def database(*tables):
    with closing(sqlite3.connect(":memory:")) as connection:
        for table in tables:
            connection.execute(f"CREATE TABLE {table} (start, end, name)")
        return connection.serialize()


def zipped(*names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return packed.getvalue()


SNAPSHOT = {"segments": [{"address": 1, "total_size": 2}], "device_traces": [[]]}
# A packet with a clock snapshot, and one with a timestamp and a track's event.
PERFETTO = b"\n\x0a\x32\x06\n\x04\x08\x06\x10\x01\x50\x01" + b"\n\x08\x40\x01\x5a\x02\x48\x01\x50\x01"
FILES = {
    "nsys trace": (b"Start (ns),Duration (ns),CorrId,GrdX,Device,Strm,Name\n1,8,2,1,H100,7,gemm\n", "nsys stats"),
    "rocprof summary": (
        b'"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n"gemm",1,8,8,100.0\n',
        "rocprof.*torch.profiler",
    ),
    "rocprofv3 trace": (
        b'"Kind","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp"\n"KERNEL_DISPATCH","gemm",1,1,9\n',
        "rocprof",
    ),
    "ascend": (b"Name,Type,Accelerator Core,Duration(us)\nMatMul1,MatMul,AI_CORE,5.0\n", "Ascend.*trace_view.json"),
    "rpd": (database("rocpd_op", "rocpd_string"), "rocpd.*torch.profiler"),
    "nvvp": (database("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "StringTable"), "nvprof.*nsys"),
    "other database": (database("customers"), "SQLite database, but not"),
    "perfetto": (PERFETTO, "Perfetto's protobuf.*own trace"),
    "snapshot": (pickle.dumps(SNAPSHOT), "no memory snapshot, or a damaged one"),
    "checkpoint": (zipped("model/data.pkl", "model/version"), "saved model.*layerprof run"),
    "workbook": (zipped("[Content_Types].xml", "xl/workbook.xml"), "spreadsheet.*CSV"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    "web page": (b"<!DOCTYPE html><title>Sign in</title>", "web page.*raw file"),
    "benchmark_app json": (b'{"report_type": "average", "avg_performance": {"nodes": []}}', "without -json_stats"),
    "trtexec times": (b'[{"startEnqMs": 0, "startComputeMs": 1, "computeMs": 2}]', "--exportTimes.*--dumpProfile"),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(("content", "message"), FILES.values(), ids=FILES)
def test_named(tmp_path, content, message, pack):
    (tmp_path / "input").write_bytes(pack(content))
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.load(tmp_path / "input")


def test_statistics_of_cprofile(tmp_path):
    cProfile.run("sorted(range(9))", str(tmp_path / "input"))
    with pytest.raises(layerprof.InputError, match=r"cProfile.*layerprof record"):
        layerprof.load(tmp_path / "input")


def test_a_pickle_is_never_opened(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    (tmp_path / "input").write_bytes(pickle.dumps(SNAPSHOT | {"extra": MakesAFile()}))
    with pytest.raises(layerprof.InputError, match="is not opened"):
        layerprof.load(tmp_path / "input")
    assert not (tmp_path / "opened").exists()


def test_layerprofs_own_outputs(cli):
    one_operator(cli.folder / "t.json")
    cli("export", "t.json", "-o", "export.json")
    cli("report", "t.json", "-o", "report.html")
    (cli.folder / "table.csv").write_text(cli("show", "t.json", "--format", "csv").stdout)
    for name, message in (
        ("export.json", "an export"),
        ("report.html", "a report"),
        ("table.csv", "layerprof printed"),
    ):
        with pytest.raises(layerprof.InputError, match=message):
            layerprof.load(cli.folder / name)


@pytest.mark.parametrize(("name", "message"), [("ascend_kernels.csv", "Ascend's profiler"), ("rocpd.rpd", "AMD's")])
def test_the_shared_cases(shared, name, message):
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.load(shared / "cases/traces" / name)
