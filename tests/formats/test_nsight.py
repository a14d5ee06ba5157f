import sqlite3

import pytest

import layerprof


def test_nsight_systems_ranges_are_layers_and_the_environment_is_left_behind(tmp_path):
    with sqlite3.connect(tmp_path / "report") as database:
        database.executescript(
            """
            CREATE TABLE StringIds (id, value);
            INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel'), (3, 'fc'), (4, 'TOKEN=secret');
            CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, correlationId, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, correlationId,
                globalPid, deviceId, streamId);
            """
        )
        # Both processes use the same correlation id.
        for process, name in ((1 << 24, "net"), (2 << 24, "other")):
            database.executemany(
                "INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?, ?)",
                [(0, 9000, name, None, process + 5), (1000, 3000, None, 3, process + 5)],
            )
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1500, 1600, 2, 8, ?)", [process + 5])
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (5000, 7000, 1, 8, ?, 0, 7)", [process])
    profile = layerprof.load(tmp_path / "report")
    assert profile.table("kernels").select("layer", "rank", "duration_us").rows() == [
        ("net/fc", 0, 2),
        ("other/fc", 1, 2),
    ]
    assert "secret" not in repr([profile._recording.manifest, profile._recording["spans"].rows()])


@pytest.mark.parametrize(
    "content",
    [
        '==PROF== Connected\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        '"0","k","gpu__time_duration.sum","usecond","1,500.5"\n'
        '"0","k","dram__bytes_read.sum","Mbyte","2"\n'
        '"0","k","dram__bytes_write.sum","Kbyte","3"\n"0","k","","",,"a rule"\n',
        "ID;Kernel Name;gpu__time_duration.sum;dram__bytes_read.sum;dram__bytes_write.sum\n;;ms;byte;byte\n"
        "0;k;1,5005;2.000.000;3.000\n",
    ],
)
def test_nsight_compute_units_and_layouts(tmp_path, content):
    (tmp_path / "t").write_text(content)
    row = layerprof.load(tmp_path / "t").table("kernels").select("duration_us", "dram_bytes", "flops", "bound").row(0)
    assert row == (1500.5, 2_003_000, None, None)
