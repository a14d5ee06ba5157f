import json
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect

import layerprof
from layerprof._model.columns import XSP_LAYERS, XSP_TYPES

HOSTILE = ["</script><img src=x onerror=alert(1)>", "=cmd()", "<b>a</b>|`b` \x1b[31m%{x}", "constructor"]


def table_of(path, rows):
    pl.DataFrame(rows, schema=XSP_LAYERS[:5], orient="row").write_csv(path)
    return path


@pytest.fixture
def report(demo):
    return demo.with_suffix(".html")


def test_every_page_opens_in_both_themes_and_fits_a_phone(tab, report):
    tab.page.set_viewport_size({"width": 375, "height": 700})
    tab.open(report)
    for name in tab.visit_all():
        tab.go(name)
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 375
    tab.page.click("#theme")
    assert {"overview", "layers", "types", "modules", "memory", "operators", "timeline"} <= set(tab.visit_all())
    assert tab.page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 27)"
    assert report.stat().st_size < 3e6


def test_search_sort_and_download(tab, report, demo, tmp_path):
    layers = layerprof.load(demo).table()
    tab.open(report, "page=layers")
    assert tab.info() == f"Showing 1 to {layers.height} of {layers.height} entries"
    tab.search("POINTWISE/conv")
    tab.sort("layer_duration (us)")
    wanted = layers.filter(pl.col("name").str.contains("pointwise")).sort(
        "duration_us", descending=True, maintain_order=True
    )
    expect(tab.section.locator("tbody tr").first).to_contain_text(wanted["name"][0])
    assert tab.column("layer_name") == wanted["name"].to_list()
    saved = tab.download(tmp_path / "saved.csv")
    assert pl.read_csv(saved).columns[:5] == XSP_LAYERS[:5] and set(XSP_LAYERS) <= set(pl.read_csv(saved).columns)
    assert pl.read_csv(saved)["layer_duration (us)"].to_list() == wanted["duration_us"].to_list()
    assert layerprof.load(saved).table().height == 13
    assert tab.reload().info().startswith("Showing 1 to 13 of 13 entries")
    tab.go("types")
    assert pl.read_csv(tab.download(saved)).columns[:7] == XSP_TYPES
    tab.back("layers")
    expect(tab.section.locator("input[type=search]")).to_have_value("POINTWISE/conv")


def test_a_ranked_name_leads_to_its_row(tab, report, demo):
    slowest = layerprof.load(demo).table().sort("duration_us", descending=True, maintain_order=True)["name"][0]
    tab.open(report)
    tab.click(tab.figure("Slowest layers").locator("a").first)
    expect(tab.section.locator("tr.chosen")).to_contain_text(slowest)
    expect(tab.page.locator("#panel")).to_contain_text(slowest.replace("conv", "relu6"))


def test_keyboard_columns_and_meanings(tab, report):
    tab.open(report, "page=layers")
    tab.page.keyboard.press("/")
    tab.page.keyboard.type("head/")
    tab.ready().section.locator("tbody tr").first.focus()
    tab.press("ArrowDown", "Enter")
    assert tab.selected() == tab.column("layer_name")[1]
    tab.press("Escape")
    tab.section.get_by_text("Columns", exact=True).click()
    assert "temp" not in tab.section.locator(".chooser").inner_text().lower()
    tab.section.get_by_label("Category").check()
    assert "matmul" in tab.reload().column("category")
    assert "all runtimes" in tab.section.locator("th[data-column=category]").get_attribute("title")


def test_hostile_names_stay_text_everywhere(tab, cli):
    table_of(cli.folder / "<img src=x>.csv", [[n, name, name, None, 10 + n] for n, name in enumerate(HOSTILE)])
    cli("report", "<img src=x>.csv", "-o", "r.html")
    tab.open(cli.folder / "r.html")
    assert HOSTILE[0] in tab.page.locator("[aria-label='Slowest layers']").inner_text()
    assert "No page for Memory" in tab.section.inner_text() and "memory" not in tab.visit_all()
    tab.go("layers")
    assert tab.column("layer_name") == HOSTILE and tab.page.locator("img").count() == 0
    for row, name in enumerate(HOSTILE):
        assert tab.click(tab.section.locator("tbody tr").nth(row)).selected() == name
        tab.visit_all()
        assert tab.page.locator("img").count() == 0 and tab.go("layers").selected() == name
    saved = tab.download(cli.folder / "saved.csv")
    assert ",'=cmd()," in saved.read_text() and layerprof.load(saved).table()["name"].to_list() == HOSTILE
    assert "\x1b" not in cli("show", saved).stdout
    markdown = cli("show", saved, "--format", "markdown").stdout
    assert "<" not in markdown and r"\|\`b\`" in markdown


def test_a_large_table_is_paged_and_its_chart_says_that_it_is_thinned(tab, tmp_path):
    table_of(tmp_path / "big.csv", [[n, f"layer{n}", "Add", None, 9000 if n == 4321 else n % 7] for n in range(5000)])
    layerprof.load(tmp_path / "big.csv").report(tmp_path / "big.html")
    tab.open(tmp_path / "big.html")
    tab.click(tab.figure("Slowest layers").locator("a").first)
    expect(tab.section.locator("tr.chosen")).to_contain_text("layer4321")
    assert tab.info() == "Showing 4,301 to 4,400 of 5,000 entries" and "Thinned" in tab.section.inner_text()
    assert pl.read_csv(tab.download(tmp_path / "all.csv")).height == 5000
    scroller = tab.grid().locator(".scroller")
    for change, first in (
        (lambda: tab.click(tab.grid().get_by_text("Next")), "layer4400"),
        (lambda: tab.sort("layer_duration (us)"), "layer4321"),
        (lambda: tab.search("layer1"), "layer13"),
    ):
        scroller.evaluate("node => node.scrollTop = 900")
        change()
        assert (tab.column("layer_name")[0], scroller.evaluate("node => node.scrollTop")) == (first, 0)


def test_a_site_lists_what_it_could_not_read_and_reports_the_rest(tab, cli, demo):
    (cli.folder / "runs").mkdir()
    shutil.copy(demo, cli.folder / "runs/index.lprof")
    (cli.folder / "runs/cut.lprof").write_bytes(demo.read_bytes()[:3000])
    table_of(cli.folder / "runs/page #1.csv", [[0, "a", "Add", None, 5]])
    assert "cut.lprof is a damaged profile" in " ".join(cli("report", "runs", "-o", "site").stderr.split())
    assert all(page.stat().st_size < 2e5 for page in (cli.folder / "site").glob("*.html"))
    assert [row["source"] for row in cli.rows("show", "runs", "--table", "summary")] == ["index.lprof", "page #1.csv"]
    tab.open(cli.folder / "site/index.html")
    assert "cut.lprof is a damaged profile" in tab.section.inner_text()
    tab.search("onnxruntime")
    assert tab.column("source") == ["index.lprof"]
    tab.section.get_by_role("link").click()
    tab.page.wait_for_selector("body[data-ready=overview]")
    tab.go("layers")
    assert tab.column("layer_name")[0] == "stem/conv"


def test_the_notebook_view_works_inside_its_frame(tab, demo, tmp_path):
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{layerprof.load(demo)._repr_html_()}")
    tab.page.goto((tmp_path / "notebook.html").as_uri())
    frame = tab.page.frame_locator("iframe")
    frame.get_by_role("link", name="Layer Information").click()
    expect(frame.locator("section:not([hidden]) tbody tr").first).to_contain_text("stem/conv", timeout=30000)


def test_export_has_each_layer_in_each_step(cli, demo):
    cli("export", demo, "-o", "trace.json")
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "layer"]
    assert names == layerprof.load(demo).table()["name"].to_list() * 5
    assert "an export of layerprof" in cli.refused("show", "trace.json")
    assert "being read" in cli.refused("export", demo, "-o", demo)
