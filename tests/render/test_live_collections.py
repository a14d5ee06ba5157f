"""Sites, sweeps, diffs and comparisons."""

import re

import numpy as np
import pytest
from synthetic import measured

LONG_NAME = "a_model_whose_name_is_long_enough_to_fill_a_legend_before_anything_else"
SWEPT = """
import torch
from torch import nn

def {name}():
    layers = [nn.Conv2d(3, 8, 3), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4096)]
    return nn.Sequential(*layers).eval(), torch.randn(1, 3, 8, 8)
"""
COMPARED = """
import torch
from torch import nn

def build(spoilt=False):
    torch.manual_seed(0)
    model = nn.Sequential()
    for number in range(6):
        model.add_module(f"linear{number}", nn.Linear(64, 64))
        model.add_module(f"tanh{number}", nn.Tanh())
    if spoilt:
        model.linear3.weight.data += 0.03 * torch.randn(64, 64)
    return model.eval(), torch.randn(8, 64)

def spoilt():
    return build(True)
"""


def site(cli, tab, fragment=""):
    cli("report", "runs", "-o", "site")
    return tab.open(cli.folder / "site/index.html", fragment)


def test_two_runs_at_one_batch_size_are_no_sweep(cli, tab):
    for name, latency in (("first", 1000), ("second", 1100)):
        measured([[latency]], batch_size=4).save(cli.folder / f"runs/{name}.lprof")
    assert site(cli, tab).visit_all() == ["profiles"] and "optim" not in tab.section.inner_text()
    assert not any(row["optimal"] for row in cli.rows("show", "runs", "--table", "sweep"))


def test_a_repeated_batch_size_is_drawn_once_and_three_percent_looks_small(cli, tab):
    for name, batch, latency in (("a", 1, 1000), ("b", 1, 1000), ("c", 2, 1942)):
        measured([[latency]], batch_size=batch).save(cli.folder / f"runs/{name}.lprof")
    chart = site(cli, tab, "page=sweep").figure("Throughput")
    assert "optimum is batch 1" in tab.section.inner_text() and "+3.0%" in tab.section.inner_text()
    ticks = chart.locator(".ytick").all_text_contents()
    assert ticks[0] == "0" and len(ticks) > 3 and chart.locator(".xtick").all_text_contents() == ["1", "2"]
    boxes = [each.bounding_box() for each in chart.locator(".point").all()]
    assert len(boxes) == 2 and abs(np.diff([box["y"] + box["height"] / 2 for box in boxes])[0]) < 12
    shares = tab.go("scaling").figure("Share by type").locator(".chart").evaluate("chart => chart.data[0].y")
    assert shares == [100, 100]


def test_all_profiles_returns_to_the_view_that_was_left(cli, tab):
    for model in ("kept", "other"):
        for batch in (1, 2):
            measured([[1000 * batch]], batch_size=batch, model=model).save(cli.folder / f"runs/{model}{batch}.lprof")
    site(cli, tab).choose("Model", "kept")
    tab.sort("latency_us")
    assert tab.column("source") == ["kept2.lprof", "kept1.lprof"]
    tab.click(tab.page.locator("#theme"))
    tab.grid().get_by_role("link").first.click()
    tab.ready("overview").go("layers").reload().page.get_by_text("All profiles").click()
    assert tab.ready("profiles").column("source") == ["kept2.lprof", "kept1.lprof"]
    assert tab.page.locator("#theme").inner_text() == "Light theme"


def test_each_series_is_named_by_what_differs_everywhere(cli, tab):
    (cli.folder / "m.py").write_text(SWEPT.format(name=LONG_NAME))
    shapes = ["1x3x8x8", "1x3x96x96"]
    options = ["--batch", "1,2", "--threads", 1, "--runs", 2, "--shape", shapes[0], "--shape", shapes[1]]
    cli("sweep", f"m.py:{LONG_NAME}", *options, "-o", "runs")
    rows = [f"{shape}, batch {batch}" for shape in shapes for batch in (1, 2)]
    assert site(cli, tab).column("profile") == rows == tab.go("sweep").column("profile")
    assert tab.figure("Latency").locator(".legend button").all_text_contents() == shapes
    assert [each.split(":")[0] for each in tab.section.locator(".lead p").all_text_contents()] == shapes
    assert set(tab.go("scaling").column("series_name")) == set(shapes)
    keys = "keys => Object.fromEntries(keys.map(key => [key.textContent, key.firstChild.style.color]))"
    small, large = (
        tab.figure(f"Share by type: {each}").locator(".legend button").evaluate_all(keys) for each in shapes
    )
    assert small == large and len(set(small.values())) == 5
    name = tab.column("name")[0]
    tab.grid().get_by_role("link").first.click()
    assert tab.ready("layers").selected() == name and shapes[0] in tab.page.locator(".masthead p").inner_text()


def test_a_diff_names_its_files_and_gives_one_figure_for_one_slowdown(cli, tab):
    random = np.random.default_rng(0)
    before, after = 1000 * random.lognormal(0, 0.01, (2, 5, 8))
    after[:, 2] *= 3.5
    after[:, 5] *= [0.6, 3, 0.7, 2.5, 1]
    measured(before).save(cli.folder / "before.lprof")
    measured(after, unseen_us=500).save(cli.folder / "after.lprof")
    cli("diff", "before.lprof", "after.lprof", "--html", "diff.html", "--fail-on", "layer>20%", status=1)
    tab.open(cli.folder / "diff.html")
    assert tab.page.locator("h1").text_content() == "A: before.lprof → B: after.lprof"
    banner = re.search(r"layer2 is (\d+)% slower", tab.section.locator(".note.warning").first.inner_text())[1]
    assert round(float(tab.column("change_pct")[0])) == int(banner)
    rows = tab.figure("From A's latency").locator("li")
    real, doubtful = (rows.filter(has_text=name) for name in ("layer2", "layer5"))
    assert f"+{banner}%" in real.inner_text() and "unsure" in doubtful.inner_text()
    assert (real.locator(".doubtful").count(), doubtful.locator(".doubtful").count()) == (0, 1)
    # A trimmed mean of the steps is not quite the sum of the layers' trimmed means.
    assert 450 < int(re.search(r"\+(\d+) µs", rows.filter(has_text="Remainder").inner_text())[1]) < 550
    assert "The remainder is that difference" in tab.section.inner_text()
    for width in (1280, 390):
        tab.page.set_viewport_size({"width": width, "height": 800})
        name, value = (real.locator(part).bounding_box() for part in (".name", ".value"))
        assert value["x"] >= name["x"] + name["width"] or value["y"] >= name["y"] + name["height"]


def test_a_diff_of_two_traces_gives_advice_that_can_be_followed(cli, tab, shared):
    sides = [shared / f"traces/tensorrt/a100-resnet-{each}.profile.json" for each in ("fp32", "fp16")]
    said = cli("diff", *sides, "--html", "diff.html").stderr + tab.open(cli.folder / "diff.html").section.inner_text()
    assert "record one side twice" in tab.section.inner_text()
    assert tab.figure("From A").locator("a").filter(has_text="Conv_0 + Relu_1").count() == 2
    said += "".join(cli("diff", *sides, "--fail-on", rule, status=2).stderr for rule in ("layer>5%", "latency>5%"))
    assert "--processes" not in said and "layerprof run" not in said


def test_a_comparison_opens_with_speed_closeness_and_the_layer_to_blame(cli, tab):
    (cli.folder / "m.py").write_text(COMPARED)
    cli("compare", "m.py:build", "m.py:spoilt", "--processes", 1, "--runs", 2, "--threads", 1, "--html", "c.html")
    tab.open(cli.folder / "c.html")
    assert "outputs" in tab.section.locator(".lead").inner_text()
    figures = dict(
        zip(*(tab.section.locator(f".figures {part}").all_text_contents() for part in ("dt", ".value")), strict=True)
    )
    assert figures["To blame"] == "linear3" and "×" in figures["Speed-up"] and "SQNR" in figures["Worst output"]
    blamed = tab.figure("From A").locator("li", has_text="to blame")
    time, error = blamed.locator(".value").all_text_contents()
    assert "linear3" in blamed.inner_text() and re.search(r"[µm]s", time) and error.endswith("dB")
    assert blamed.bounding_box()["y"] < 600
    tab.click(tab.section.locator(".figures a").first)
    assert tab.selected() == "linear3" == tab.section.locator("tr.chosen a").text_content()
    assert float(tab.column("cosine", 1)[0]) == pytest.approx(0.95, abs=0.05)
