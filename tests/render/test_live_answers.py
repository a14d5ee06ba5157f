"""What the first screen and the pages conclude, for each kind of source."""

import re

import polars as pl
import pytest
import traces

import layerprof
from layerprof._model.columns import XSP_LAYERS, XSP_TYPES

SCRIPT = """
import time, torch
from torch import nn

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 24
    def __getitem__(self, index):
        time.sleep(0.2)
        return torch.randn(64)

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(Slow()):
    with torch.profiler.record_function("augment"):
        time.sleep(0.05)
    model(batch).sum().backward()
    optimizer.step()
"""


def lead(tab):
    """The conclusion, which must be on the first screen."""
    box = tab.section.locator(".lead").bounding_box()
    assert box["y"] + box["height"] < 400
    return tab.section.locator(".lead").inner_text()


def legend(figure):
    return figure.locator(".legend > *").all_text_contents()


def test_a_script_opens_with_how_a_step_divides_and_what_to_do(cli, tab):
    (cli.folder / "loop.py").write_text(SCRIPT)
    cli("record", "-o", "loop.lprof", "loop.py")
    tab.open(cli.folder / "loop.html")
    assert re.search(r"A step takes .* waiting for data, .* in your code", lead(tab), re.DOTALL)
    assert "What to do first: Waiting for data" in lead(tab) and "num_workers" in lead(tab)
    assert [each.split()[0] for each in legend(tab.figure("Where a step"))][:3] == ["Data", "Your", "Layers"]
    tab.click(tab.section.locator("article").first.get_by_role("link", name="DataLoader"))
    assert (tab.view["page"], tab.selected()) == ("ranges", "DataLoader") and "augment" in tab.column("name")
    assert tab.related("Findings").all_text_contents() == ["waiting for data"]
    assert "Phase" in tab.go("timeline").section.locator(".track").all_text_contents()
    assert {"layers", "modules", "memory", "operators"} <= set(tab.visit_all())


def test_a_gpu_trace_opens_with_busy_and_idle_time(tab, report_of):
    tab.open(report_of("traces/kineto/h100-qwen.json.gz"))
    assert "busy for 91% of a traced step of 35.2 ms" in lead(tab) and "idle for 3.28 ms" in lead(tab)
    assert legend(tab.figure("The device"))[:3] == [
        "Busy 31.9 ms",
        "Idle: work is queued 1.97 ms",
        "Idle: not yet launched 1.30 ms",
    ]
    assert tab.section.locator(".figures dt:text-is('Layers') + dd").inner_text() == "31.9 ms"
    assert "no launch" not in tab.figure("Slowest layers").inner_text()
    assert tab.go("device").column("cause", 1) == ["queued", "host", "sync"]
    assert "aten::mm" in tab.go("operators").column("operator", 1)


def test_ranks_open_with_the_straggler(tab, report_of):
    tab.open(report_of("ranks"))
    assert lead(tab).startswith("The straggler is rank 2: the others wait 5.47 ms")
    assert "rank 2 straggler" in tab.figure("Each rank").inner_text()
    slowest = tab.figure("Slowest layers").inner_text()
    assert "no launch" not in slowest and "94.8 µs of device work is in no layer" in slowest
    assert tab.go("collectives").column("name") == ["all_to_all"] * 4 + ["all_reduce"] * 4
    tab.go("device").click(tab.grid(1).get_by_role("link", name="DataLoader").first)
    assert (tab.view["page"], tab.selected()) == ("ranges", "DataLoader")


def test_each_of_two_devices_has_its_rows(tab, tmp_path):
    events = [traces.event("user_annotation", "ProfilerStep#0", 0, 100)]
    for device, time in enumerate((30, 60)):
        work = traces.event("kernel", "k", 20, time, 7, correlation=device + 1, device=device) | {"pid": device}
        events += [traces.event("cpu_op", "aten::mm", 5 * device, 3), traces.launch(5 * device + 1, device + 1), work]
    traces.load(tmp_path, events).report(tmp_path / "report.html")
    tab.open(tmp_path / "report.html", "page=device")
    assert (tab.column("device_index", 2), tab.column("busy_us", 2)) == (["0", "1"], ["30.0", "60.0"])


@pytest.mark.parametrize(("name", "phase"), [("vllm-b200-eager", "prefill"), ("sglang-decode", "decode")])
def test_a_serving_trace_says_which_kind_of_step_it_shows(tab, report_of, name, phase):
    tab.open(report_of(f"traces/serving/{name}.json.gz"))
    assert "The device is busy for" in lead(tab) and f"{phase} step" in tab.section.inner_text()
    assert f"A {phase} step" in tab.go("timeline").section.inner_text()
    assert phase in tab.go("device").figure("Each step").inner_text()
    tab.go("kernels").click(tab.section.locator(".bars a").first)
    kernel = tab.selected()
    tab.click(tab.related("Launched by these layers").first)
    assert kernel in tab.related("Kernels").all_text_contents()


@pytest.mark.parametrize("source", ["resnet50", "train"])
def test_the_peak_is_stated_and_marked_and_its_holders_add_up(tab, report_of, shared, source):
    profile = layerprof.load(shared / f"released/75e8b8d/{source}.lprof")
    peak = profile.table("summary")["peak_memory_bytes"].item() / 2**20
    tab.open(report_of(source), "page=memory")
    stated, index = re.search(r"The peak is ([\d.]+) MiB .* inside layer (\d+)", lead(tab)).groups()
    mark = tab.figure("In use").locator(".chart").evaluate("chart => chart.data.find(trace => trace.text)")
    assert float(stated) == pytest.approx(peak, rel=0.01) and (mark["x"], mark["y"]) == ([int(index)], [peak])
    assert source != "resnet50" or index == "166"
    held = profile.table("memory")["live_at_peak_bytes"].sum()
    for by in ["module", "phase"] if source == "train" else ["module"]:
        values = tab.figure(f"Held at the peak, by {by}").locator(".value").all_text_contents()
        units = {"B": 1, "KiB": 2**10, "MiB": 2**20}
        assert sum(float(each.split()[0]) * units[each.split()[1]] for each in values) == pytest.approx(held, rel=0.01)


def test_a_fold_lists_its_members(tab, report_of):
    tab.open(report_of("resnet50"), "page=folded&search=stages.0 convolution")
    assert not any("layer.{0-1}.convolution" in name for name in tab.column("name"))
    tab.click(tab.grid().get_by_role("link", name="{0-2}.layer.1.convolution"))
    members = [f"resnet.encoder.stages.0.layers.{block}.layer.1.convolution" for block in range(3)]
    assert tab.related("Members").all_text_contents() == members
    assert tab.click(tab.related("Members").first).related("Repeated as").count() == 1


@pytest.mark.parametrize(
    ("source", "phases"), [("train", ["forward", "backward"]), ("gpt2-generate", ["prefill", "decode"])]
)
def test_whatever_mixes_phases_says_which_is_which(tab, report_of, source, phases):
    tab.open(report_of(source))
    assert any(phase in tab.figure("Slowest layers").inner_text() for phase in phases)
    for page in ("layers", "types", "folded", "modules", "memory", "roofline", "operators", "timeline"):
        if not tab.page.locator(f"nav a[data-page={page}]").count():
            continue
        for block in tab.go(page).section.locator(".card:not(.lead)").all():
            text = block.text_content().lower()
            assert any(phase in text for phase in (*phases, "optimizer")), (page, text[:40])
    assert {f"{phase}_us" for phase in phases} <= set(tab.go("modules").headers())


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("tf-gpu-vgg19-layers", 64),
        ("tf-cpu-mobilenet-v1-layers", 86),
        ("tf-gpu-inception-v2-batch128-layers", 215),
        ("mxnet-ssd512-layers", 488),
        ("tf-cpu-detector-types", 61),
    ],
)
def test_xsps_pages_keep_their_columns_count_and_csv(tab, report_of, tmp_path, name, rows):
    page = name.rpartition("-")[2]
    tab.open(report_of(f"xsp-pages/{name}.txt"), f"page={page}")
    assert tab.info() == f"Showing 1 to {rows} of {rows} entries"
    columns, saved = XSP_LAYERS if page == "layers" else XSP_TYPES, pl.read_csv(tab.download(tmp_path / "saved.csv"))
    assert saved.height == rows and [each for each in saved.columns if each in columns] == columns
    assert [each for each in tab.headers() if each in columns] == [each for each in columns if saved[each].count()]
    assert "The slowest type is" in lead(tab.go("overview")) and "types" in tab.visit_all()
