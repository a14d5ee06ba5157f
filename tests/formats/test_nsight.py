import gzip
import sqlite3
from contextlib import closing

import pytest

import layerprof
from layerprof._model.errors import InputError

DEVICE_COLUMNS = "start, end, correlationId, globalPid, deviceId, streamId"


class Export:
    """Builds an export of Nsight Systems. Times are in microseconds."""

    def __init__(self, path):
        self.path, self.launches = path, 0
        self.run("CREATE TABLE StringIds (id, value)")
        self.run("INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel_v7000')")
        self.run("CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId)")
        self.run("CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, correlationId, globalTid)")
        self.run(f"CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({DEVICE_COLUMNS}, demangledName)")
        self.run(f"CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY ({DEVICE_COLUMNS}, copyKind)")

    def run(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(statement, values)

    def insert(self, table, *values):
        self.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", *values)

    def range(self, name, start, end, process=1, domain=0):
        self.insert("NVTX_EVENTS", start * 1000, end and end * 1000, 59, name, None, process << 24 | 5, domain)

    def domain(self, number, name):
        self.insert("NVTX_EVENTS", 0, None, 75, name, None, 1 << 24 | 5, number)

    def call(self, start, process=1):
        self.launches += 1
        self.insert(
            "CUPTI_ACTIVITY_KIND_RUNTIME", start * 1000, start * 1000 + 500, 2, self.launches, process << 24 | 5
        )

    def work(self, start, duration, process=1, table="KERNEL", last=1):
        self.call(start, process)
        times = ((start + 1) * 1000, (start + 1 + duration) * 1000)
        self.insert(f"CUPTI_ACTIVITY_KIND_{table}", *times, self.launches, process << 24, 0, 7, last)

    def load(self):
        return layerprof.load(self.path)

    def layers(self):
        return self.load().table("layers").select("name", "duration_us").rows()

    def notes(self):
        return " ".join(note.text for note in self.load()._recording.manifest.notes)


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path / "report.sqlite")


def test_a_file_with_only_api_calls_says_that_it_has_no_work(export):
    export.call(1)
    with pytest.raises(InputError, match="no kernel and no range"):
        export.load()


def test_the_shared_file_with_no_work(shared):
    with pytest.raises(InputError, match="no kernel and no range"):
        layerprof.load(shared / "cases/traces/nsys_no_work.sqlite")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_another_tools_database_gets_no_advice_about_nsys(tmp_path, pack):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE rocpd_op (id)")
    (tmp_path / "other").write_bytes(pack((tmp_path / "other").read_bytes()))
    with pytest.raises(InputError) as raised:
        layerprof.load(tmp_path / "other")
    assert "nsys" not in str(raised.value)


def test_a_damaged_file_says_so(export):
    export.path.write_bytes(export.path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged SQLite"):
        export.load()


def test_helper_processes_are_not_ranks(export):
    export.range("fc", 0, 20, process=4)
    export.work(1, 8, process=4)
    export.call(1, process=1)
    export.range("load", 0, 20, process=2)
    export.call(1, process=3)
    assert export.layers() == [("fc", 8)]
    assert export.load().table("kernels")["rank"].to_list() == [0]
    assert "3 helper process" in export.notes() and not export.load().warnings


def test_a_helpers_copies_are_counted_in_a_warning(export):
    export.range("fc", 0, 20)
    export.work(1, 8)
    export.work(1, 3, process=2, table="MEMCPY")
    assert export.layers() == [("fc", 8)]
    assert "1 memory operation of 3.0 µs" in " ".join(export.load().warnings)


def test_with_no_device_work_the_processes_with_ranges_are_the_ranks(export):
    export.range("fc", 0, 20)
    export.call(1, process=2)
    assert export.layers() == [("fc", 20)]


@pytest.mark.parametrize("library", ["NCCL", "cuBLAS", "CCCL", None])
@pytest.mark.parametrize("user", ["fc", "aten::mm, op_id = 1"])
def test_a_librarys_range_does_not_displace_the_users(export, library, user):
    if library:
        export.domain(1, library)
    export.range(user, 0, 20)
    export.range("inner", 1, 5, domain=1)
    export.work(2, 8)
    export.range("alone", 20, 40, domain=1)
    export.work(21, 3)
    assert export.layers() == [(user.split(",")[0], 8), ("alone", 3)]
    assert "1 NVTX range of other domains" in export.notes()


def test_the_user_may_have_a_domain_and_tensorrts_ranges_are_layers(export):
    for number, name in enumerate(["my model", "NCCL", "TensorRT"], 1):
        export.domain(number, name)
    export.range("sync", 0, 20, domain=1)
    export.range("ncclAllReduce", 1, 5, domain=2)
    export.work(2, 8)
    export.range("infer", 30, 50)
    export.range("conv1", 31, 40, domain=3)
    export.work(32, 3)
    assert export.layers() == [("sync", 8), ("infer/conv1", 3)]


def test_pytorchs_collective_is_one_layer(export):
    export.range("record_param_comms, op_id = 1", 0, 20)
    export.range("nccl:all_reduce, op_id = 2", 1, 19)
    export.work(2, 8)
    assert export.load().table("layers").select("category", "duration_us").rows() == [("communication", 8)]


def test_device_activity_is_read_or_counted(export):
    export.work(1, 8)
    export.work(10, 2, table="MEMCPY", last=11)
    for table in ("MEM_DECOMPRESS", "FUTURE", "SYNCHRONIZATION"):
        export.run(f"CREATE TABLE CUPTI_ACTIVITY_KIND_{table} ({DEVICE_COLUMNS}, bytes)")
        export.work(20, 4, table=table)
    export.run("CREATE TABLE DX12_WORKLOAD (start, end)")
    export.insert("CUPTI_ACTIVITY_KIND_KERNEL", 5, None, 99, 1 << 24, 0, 7, 1)
    export.range("open", 0, None)
    work = export.load().table("kernels").select("name", "duration_us").rows()
    assert work == [("gemm", 8), ("Memcpy HtoD (unified)", 2), ("Memcpy (decompress)", 4)]
    warnings = " ".join(export.load().warnings)
    assert "no figure: CUPTI_ACTIVITY_KIND_FUTURE (1 row)." in warnings and "Skipped 1 event" in warnings
    assert "1 NVTX range that had not ended" in export.notes()


def test_unread_activity_is_named_when_it_is_all_there_is(export):
    export.run("CREATE TABLE VULKAN_WORKLOAD (start, end)")
    export.insert("VULKAN_WORKLOAD", 1, 2)
    with pytest.raises(InputError, match=r"no kernel and no range.*VULKAN_WORKLOAD \(1 row\)"):
        export.load()


@pytest.mark.parametrize(("names", "expected"), [(["H100", "H100"], "H100"), (["T400", "H100"], None)])
def test_the_gpu_is_named_only_if_all_are_alike(export, names, expected):
    export.work(1, 8)
    export.run("CREATE TABLE TARGET_INFO_GPU (name)")
    for name in names:
        export.insert("TARGET_INFO_GPU", name)
    assert export.load()._recording.manifest.device_name == expected


def loop(export, names, process=1):
    for number, name in enumerate(names):
        start = 100 * number
        export.range(name, start, start + 100, process)
        export.range("fc", start + 10, start + 30, process)
        export.work(start + 11, 8, process)


@pytest.mark.parametrize(
    "pattern", ["step {}", "iteration_{}", "Iter#{}", "train_step[{}]", "Batch {}/3", "step", "ProfilerStep#{}"]
)
def test_outermost_iterations_are_the_steps(export, pattern):
    for process in (1, 2):
        loop(export, [pattern.format(number) for number in range(3)], process)
    assert export.layers() == [("fc", 8)]
    assert export.load().table("device-time").select("traced_us", "busy_us").rows() == [(100, 8)] * 6


def test_each_epoch_may_count_its_steps_anew(export):
    export.range("epoch 0", 0, 200)
    export.range("epoch 1", 200, 400)
    loop(export, ["step 0", "step 1"] * 2)
    assert export.layers() == [("fc", 8)]
    assert export.load().table("device-time").height == 4


@pytest.mark.parametrize(
    "names", [["layer 0", "layer 1"], ["forward", "step"] * 2, ["step1", "step2"] * 2, ["batch_size 8", "batchnorm1"]]
)
def test_other_ranges_are_not_steps(export, names):
    loop(export, names)
    assert export.layers() == [(f"{name}/fc", 8) for name in names]


def test_the_time_steps_inside_a_model_are_not_steps(export):
    export.range("rnn", 0, 200)
    loop(export, ["step 0", "step 1"])
    assert export.layers() == [("rnn/step 0/fc", 8), ("rnn/step 1/fc", 8)]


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
