"""Summaries that tools print, and Nsight's own file, which is exported by a stand-in for nsys."""

import gzip
import os
import sys
import tempfile

import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import EventList, FunctionEvent

import layerprof


def loaded(folder, text, encoding="utf-8"):
    (folder / "pasted.txt").write_text(text, encoding)
    return layerprof.load(folder / "pasted.txt")


def by_name(table, name, value):
    return dict(table.select(name, value).rows())


@pytest.fixture(scope="module")
def profiler():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU())
    with torch.profiler.profile(record_shapes=True, profile_memory=True, with_flops=True) as profiler:
        for _ in range(3):
            with torch.profiler.record_function("my step"):
                model(torch.ones(8, 64)).sum().backward()
    return profiler


SAVED_AS = {
    "plain": lambda text: text,
    "in a log": lambda text: "".join(f"12:00:0{at % 9} INFO {line}\r\n" for at, line in enumerate(text.split("\n"))),
    "in an issue": lambda text: f"Mine is slow:\n\n```\n{text}\n```\nWhy?",
    "with spaces squeezed": lambda text: "\n".join(" ".join(line.split()) for line in text.split("\n")),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("by_shape", [False, True])
def test_pytorchs_table_gives_each_operators_own_time(tmp_path, profiler, form, by_shape):
    text = profiler.key_averages(group_by_input_shape=by_shape).table(row_limit=-1, max_name_column_width=200)
    profile = loaded(tmp_path, SAVED_AS[form](text), "utf-16" if by_shape else "utf-8")
    truth = [each for each in profiler.key_averages() if each.key not in ("my step", "[memory]")]
    types = profile.table("types")
    assert by_name(types, "type", "occurrences") == {each.key: each.count for each in truth}
    times = {each.key: each.self_cpu_time_total for each in truth}
    assert by_name(types, "type", "duration_us") == pytest.approx(times, rel=1e-3, abs=0.01)
    assert by_name(profile.table("ranges"), "name", "calls") == {"my step": 3}
    assert all("in the range my step" in each for each in profile.warnings)


def test_a_table_of_some_rows_says_so(tmp_path, profiler):
    whole = profiler.key_averages().table(row_limit=-1)
    for text in (profiler.key_averages().table(row_limit=3), whole[: len(whole) // 2]):
        assert any("of the rows shown" in each for each in loaded(tmp_path, text).warnings)


def gpu_table(rows):
    """Printed by PyTorch itself, from events as a GPU gives them."""
    events = EventList(use_device="cuda")
    for at, (name, on_gpu, time, kernel) in enumerate(rows):
        side = DeviceType.CUDA if on_gpu else DeviceType.CPU
        events.append(FunctionEvent(at, name, 1, 1000 * at, 1000 * at + time, use_device="cuda", device_type=side))
        events[-1].is_user_annotation, events[-1].stack = name == "my step", []
        if kernel:
            events[-1].append_kernel("kernel", 0, kernel)
    events._build_tree()
    return events.key_averages().table()


def test_a_ranges_own_time_is_named(tmp_path):
    profile = loaded(tmp_path, gpu_table([("aten::mm", False, 600, 0), ("load", False, 400, 0)]))
    assert any(each.startswith("40% of all the time is in the range load") for each in profile.warnings)


def test_a_tables_wait_for_data_comes_first(tmp_path):
    rows = [("aten::mm", False, 200, 0), ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", False, 600, 0)]
    first = loaded(tmp_path, gpu_table(rows)).table("findings").row(0, named=True)
    assert (first["finding"], first["cost_us"], first["stake_pct"]) == ("waiting for data", 600, 75)


@pytest.mark.parametrize("host_range", [[], [("my step", False, 900, 0)]])
def test_a_gpus_table_counts_each_kernel_once(tmp_path, host_range):
    rows = [("aten::mm", False, 20, 700), ("aten::relu", False, 10, 100), ("cudaLaunchKernel", False, 5, 0)]
    rows += [("ampere_sgemm_128x64_tn", True, 700, 0), ("void clamp<float>(int)", True, 100, 0)]
    profile = loaded(tmp_path, gpu_table([*rows, ("my step", True, 850, 0), *host_range]))
    assert by_name(profile.table("types"), "type", "duration_us") == {"aten::mm": 700, "aten::relu": 100}
    assert profile.table("kernel-names")["total_us"].to_list() == [700, 100]


@pytest.mark.parametrize(
    ("name", "totals"),
    [("nsys-kernels.csv", (113, 1_695_983, 4_946_064.742)), ("nsys-stats.txt", (62, 65_318, 4_762_717.015))],
)
def test_nsights_public_summaries(public, name, totals):
    kernels = public(f"summaries/{name}").table("kernel-names").filter(kind="kernel")
    assert (kernels.height, kernels["calls"].sum(), kernels["total_us"].sum()) == pytest.approx(totals, abs=1e-3)


KERNELS = {
    "text": " Time (%)  Total Time (ns)  Instances  Avg (ns)  Name\n ---  ---  ---  ---  ---\n"
    "  75.0  3,000,000  1,500  2,000.0  void gemm<int, int>(T1)\n  25.0  1,000,000  10  100,000.0  relu\n",
    "csv": 'Time (%),Total Time (ms),Instances,Avg (ms),Name\n75.0,3.0,1500,0.002,"void gemm<int, int>(T1)"\n'
    "25.0,1.0,10,0.1,relu\n",
    "semicolons": "Time(%);Total Time (us);Instances;Average;Name\n75,0;3000,0;1500;2,0;void gemm<int, int>(T1)\n"
    "25,0;1000,0;10;100,0;relu\n",
}


@pytest.mark.parametrize("form", KERNELS)
def test_nsights_units_and_separators(tmp_path, form):
    profile = loaded(tmp_path, KERNELS[form])
    found = profile.table("kernel-names").select("name", "calls", "total_us").rows()
    assert found == [("void gemm<int, int>(T1)", 1500, 3000), ("relu", 10, 1000)] and not profile.warnings
    cut = loaded(tmp_path, KERNELS[form][: KERNELS[form].index("25")])
    assert "have 75% of the time" in cut.warnings[0]


def test_a_summary_of_ranges_alone(tmp_path, cli):
    text = "Time (%),Total Time (ns),Instances,Avg (ns),Style,Range\n100.0,8000,2,4000.0,PushPop,:forward\n"
    (cli.folder / "nvtx.csv").write_text(text)
    cli("import", "nvtx.csv", "-o", "nvtx.lprof")
    cli("report", "nvtx.lprof", "-o", "nvtx.html")
    assert [(row["name"], row["duration_us"]) for row in cli.rows("show", "nvtx.lprof")] == [("forward", 8)]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(code):
        program = tmp_path / "bin/nsys"
        program.parent.mkdir()
        program.write_text(f"#!{sys.executable}\nimport shutil, sys\n{code}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (tmp_path / "-run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    yield install
    assert not list((tmp_path / "scratch").iterdir())


def test_a_report_is_exported_with_the_users_nsys(tmp_path, stand_in, shared):
    exported = shared / "cases/traces/kernels_only_float32.sqlite"
    stand_in(
        "_, export, kind, output, report = sys.argv\n"
        "assert (export, kind) == ('export', '--type=sqlite') and open(report).read().startswith('NVIDIA')\n"
        f"shutil.copy({str(exported)!r}, output.removeprefix('--output='))"
    )
    (tmp_path / "run.gz").write_bytes(gzip.compress((tmp_path / "-run.nsys-rep").read_bytes()))
    for name in ("-run.nsys-rep", "run.gz"):
        assert layerprof.load(tmp_path / name).table("kernels").height == 20


def test_a_failing_nsys_gives_its_own_message(tmp_path, stand_in):
    stand_in("open(sys.argv[3][9:], 'w').write('half')\nsys.exit('Version of the report is newer')")
    with pytest.raises(layerprof.InputError, match="nsys says: Version of the report is newer"):
        layerprof.load(tmp_path / "-run.nsys-rep")


def test_python_frames_in_a_table_are_no_operators(tmp_path):
    loader = torch.utils.data.DataLoader([torch.ones(2)] * 2, batch_size=None)
    config = torch._C._profiler._ExperimentalConfig(verbose=True)
    with torch.profiler.profile(with_stack=True, experimental_config=config) as profiler:
        [each + 1 for each in loader]
    (tmp_path / "table.txt").write_text(profiler.key_averages().table(row_limit=-1))
    profile = layerprof.load(tmp_path / "table.txt")
    assert profile.table("ranges")["name"].str.contains(r"\.py").any()
    assert profile.table("types")["type"].str.starts_with("aten::").all()
