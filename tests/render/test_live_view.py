"""The URL, the selection, zooming, the keyboard and narrow screens."""

import browser
import pytest

QWEN = "traces/kineto/h100-qwen.json.gz"
TIME = "layer_duration (us)"
PEAK_LAYER = "resnet.encoder.stages.3.layers.0.layer.1.convolution"
X_RANGE = "chart => chart.layout.xaxis.range.map(Math.round)"


def seen(tab):
    chosen = tab.section.locator("tr.chosen").all_text_contents()
    search = tab.grid().locator("input[type=search]").input_value()
    return search, tab.column("layer_name"), tab.info(), tab.selected(), chosen


def test_a_reload_a_pasted_link_and_back_restore_the_view(tab, report_of):
    tab.open(report_of("train"), "page=layers")
    tab.search("conv")
    tab.choose("Phase", "backward")
    tab.sort(TIME)
    tab.click(tab.section.locator("tbody tr").nth(2))
    before, times = seen(tab), [float(each.replace(",", "")) for each in tab.column(TIME)]
    assert times == sorted(times, reverse=True) and set(tab.column("phase")) == {"backward"} and len(before[4]) == 1
    assert seen(tab.reload()) == before and seen(tab.paste(tab.url)) == before
    tab.click(tab.related("Module"))
    assert tab.view["page"] == "modules" and seen(tab.back("layers")) == before
    tab.go("memory")
    assert tab.selected() == before[3] and before[3] in tab.section.locator("tr.chosen").text_content()
    assert seen(tab.go("layers")) == before


def test_released_links_work_and_nonsense_is_ignored(tab, report_of):
    tab.open(report_of("resnet50"), "page=layers&search=pooler")
    assert tab.column("layer_name") == ["resnet.embedder.pooler", "resnet.pooler"]
    assert set(tab.open(report_of("resnet50"), "page=kernels&search2=sgemm").column("short_name", 1)) == {"MKL SGEMM"}
    tab.open(report_of("resnet50"), "page=layers&sort=no:desc&select=layers:9999&filter=x&start=-5&rank=7&columns=,")
    assert tab.info() == "Showing 1 to 203 of 203 entries" and tab.panel.is_hidden()
    assert tab.open(report_of("resnet50"), "page=constructor&select=__proto__:0").ready("overview").panel.is_hidden()
    assert tab.open(report_of("resnet50"), "page=timeline&zoom=9e99,x").section.locator(".inside").count() > 5


def test_the_theme_is_remembered(tab, report_of):
    tab.open(report_of("xsp-layers")).click(tab.page.locator("#theme"))
    assert tab.reload().page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 27)"


@pytest.mark.parametrize("shape", ["1x64x56x56", "1×64×56×56", "[1 64 56 56]", "(1, 64, 56, 56)"])
def test_search_finds_an_index_and_a_shape(tab, report_of, shape):
    tab.open(report_of("resnet50"), "page=layers&search=166")
    assert tab.column("layer_name") == [PEAK_LAYER]
    tab.search(shape)
    assert tab.column("layer_shape") == ["[[1 64 56 56]]"] * 19
    tab.search("1x64x56x5")
    assert tab.column("layer_shape") == [] and "No row matches" in tab.section.inner_text()


def test_a_layers_panel_says_why_and_leads_to_its_module_kernels_and_timeline(tab, report_of):
    tab.open(report_of("resnet50"), "page=layers&search=166").click(tab.section.locator("tbody tr a").first)
    why = tab.panel.locator(".why").inner_text()
    assert tab.selected() == PEAK_LAYER and why.startswith("Compute-bound") and "37%" in why
    assert "aten::conv2d" in tab.related("Operators").all_text_contents()
    tab.click(tab.related("Findings").get_by_text("hidden reorders"))
    assert "reorders" in tab.section.locator("article.chosen").inner_text()
    assert PEAK_LAYER in tab.related("Layers").all_text_contents()
    tab.back("layers").click(tab.related("Module"))
    assert tab.selected() == PEAK_LAYER.rpartition(".")[0] and tab.section.locator("tr.chosen").count() == 1
    assert PEAK_LAYER in tab.related("Its parts").all_text_contents()
    kernel = tab.back("layers").related("Kernels").first.text_content()
    tab.click(tab.related("Kernels").first)
    assert (tab.view["page"], tab.selected()) == ("kernels", kernel)
    tab.click(tab.panel.get_by_role("button", name="Show more"))
    tab.click(tab.related("Launched by these layers").filter(has_text=PEAK_LAYER))
    tab.click(tab.panel.get_by_role("link", name="Timeline"))
    start, end = map(float, tab.view["zoom"].split(","))
    assert tab.selected() == PEAK_LAYER and 0 < start < end < start + 30_000
    assert "layer.1.convolution" in tab.section.locator(".inside").all_text_contents()


def test_a_link_clears_only_a_search_that_hides_its_row(tab, report_of):
    tab.open(report_of("resnet50"), "page=memory&search=pooler&sort=peak_bytes:desc")
    tab.click(tab.section.locator(".lead a"))
    assert (tab.view["page"], tab.view["sort"], "search" in tab.view) == ("memory", "peak_bytes:desc", False)
    assert tab.is_in_sight(tab.section.locator("tr.chosen a"))


def test_a_charts_zoom_and_the_tabs_outlast_a_selection(tab, report_of):
    chart = tab.open(report_of("resnet50"), "page=layers").section.locator(".chart")
    whole = chart.evaluate(X_RANGE)
    tab.drag(chart, 0.3, 0.5)
    tab.page.wait_for_function("document.querySelector('.js-plotly-plot').layout.xaxis.range[0] > 10")
    zoomed = chart.evaluate(X_RANGE)
    tab.click(tab.section.locator("tbody tr").first)
    assert chart.evaluate(X_RANGE) == zoomed != whole
    tab.page.evaluate("scrollTo(0, 0)")
    assert all(map(tab.is_in_sight, tab.page.locator("nav a").all()))
    assert chart.bounding_box()["x"] + chart.bounding_box()["width"] < tab.panel.bounding_box()["x"]
    tab.click(tab.page.locator("#theme"))
    assert chart.evaluate(X_RANGE) == zoomed


def test_a_mark_selects_its_row(tab, report_of):
    tab.open(report_of("xsp-layers"), "page=layers&search=relu")
    bars = tab.section.locator(".chart .point path").all()
    tab.click_mark(max(bars, key=lambda bar: bar.bounding_box()["height"]))
    assert "fc6" in tab.selected() and tab.selected() in tab.section.locator("tr.chosen").text_content()


def test_the_keyboard_reaches_every_mark_and_the_focus_returns(tab, report_of):
    chart = tab.open(report_of("xsp-layers"), "page=layers").section.locator(".chart")
    names, reached = tab.column("layer_name"), []
    chart.focus()
    for _ in names:
        tab.page.keyboard.press("ArrowRight")
        reached.append(tab.section.locator(".readout").inner_text().split(" · ")[0])
    assert reached == names
    tab.press("Enter")
    assert tab.selected() == names[-1] and tab.has_focus(tab.panel)
    tab.press("Escape")
    assert tab.panel.is_hidden() and tab.has_focus(chart)
    tab.search("pool")
    row = tab.section.locator("tbody tr").first
    row.focus()
    tab.press("Enter", "Tab")
    assert tab.has_focus(tab.panel.get_by_label("Close"))
    tab.press("Escape")
    assert tab.has_focus(row)
    tab.press("Enter", "/", "Escape")
    assert tab.panel.is_hidden() and tab.view["search"] == "pool" == tab.grid().get_by_role("searchbox").input_value()


def test_the_timeline_is_labelled_and_zooms_and_resets_in_place(tab, report_of):
    stage = tab.open(report_of(QWEN), "page=timeline").section.locator(".stage")
    tracks = stage.locator(".track").all_text_contents()
    assert tracks == [
        "Modules on the host",
        "Layers on the host",
        "The step on the device",
        "Device 0, stream 7",
        "Idle, by cause",
    ]
    assert stage.locator(".inside, .callout").count() > 20
    tab.drag(stage, 0.5, 0.52)
    zoom = tab.view["zoom"]
    tab.click_mark(stage.locator(".inside", has_text="Qwen2DecoderLayer").first)
    assert tab.view["select"].startswith("modules:") and "Qwen2DecoderLayer" in tab.selected()
    assert tab.reload().view["zoom"] == zoom
    if browser.IS_FIREFOX:
        pytest.skip("Firefox's driver makes two single clicks of a double click")
    selected = tab.view["select"]
    tab.page.mouse.dblclick(*tab.middle(stage.locator(".inside").last))
    tab.page.wait_for_timeout(600)
    assert tab.view == {"page": "timeline", "select": selected}


def test_the_keyboard_moves_through_the_timeline_to_a_kernel_and_back_to_its_layer(tab, report_of):
    stage = tab.open(report_of(QWEN), "page=timeline").section.locator(".stage")
    stage.focus()
    tab.press("ArrowRight", *["ArrowDown"] * 9, "ArrowUp", "ArrowRight", "+")
    words = tab.section.locator(".readout").inner_text()
    tab.press("Enter")
    assert "stream 7" in words and words.startswith(tab.selected()) and "zoom" in tab.view
    tab.click(tab.panel.locator("dt:text-is('Layer') + dd a"))
    assert f"launched by {tab.selected()}" in words


def test_the_rank_is_said_chosen_and_kept(tab, report_of):
    tab.open(report_of("ranks"), "page=timeline")
    assert "Rank 2, the straggler" in tab.section.inner_text()
    tab.choose("Rank", "1")
    assert "Rank 1:" in tab.reload().section.inner_text() and "Device 1, stream" in tab.section.inner_text()
    assert set(tab.go("collectives").column("rank")) == set("0123")
    assert set(tab.go("device").column("rank")) == {"1"} == set(tab.column("rank", 1))
    tab.go("overview").click(tab.figure("Each rank").get_by_role("link", name="rank 3"))
    assert "Rank 3:" in tab.section.inner_text()


@pytest.mark.parametrize("source", ["resnet50", QWEN])
def test_a_phone_shows_each_name_whole_with_its_time(phone, report_of, source):
    phone.open(report_of(source))
    for name in phone.visit_all():
        assert phone.go(name).page.evaluate("document.documentElement.scrollWidth") <= 390
        for grid in phone.section.locator(".grid:has(tbody td)").all():
            box = grid.locator("tbody tr").first.locator("td").nth(1).bounding_box()
            assert box["x"] + box["width"] <= 390, name
    assert phone.go("layers").headers()[:2] == ["layer_name", TIME]
    names = phone.go("overview").figure("Slowest layers").locator("a").all_text_contents()
    assert len(set(names)) == 10 and not any("…" in name for name in names)
    for part in phone.go("findings").section.locator("article p").all():
        assert part.evaluate("node => node.scrollWidth <= node.clientWidth && node.getBoundingClientRect().right < 390")


def test_a_phones_panel_leaves_its_row_in_sight(phone, report_of):
    row = phone.open(report_of("resnet50"), "page=layers").section.locator("tbody tr").nth(2)
    phone.click(row.locator("a").first)
    assert phone.panel.is_visible() and phone.is_in_sight(row.locator("a").first)
    assert phone.reload().is_in_sight(phone.section.locator("tr.chosen a").first)


@pytest.mark.skipif(browser.IS_FIREFOX, reason="only Chromium's driver makes touches")
@pytest.mark.parametrize(("page", "target"), [("layers", ".chart"), ("modules", ".stage")])
def test_a_swipe_on_a_chart_scrolls_the_page(phone, report_of, page, target):
    x, y = phone.middle(phone.open(report_of("resnet50"), f"page={page}").section.locator(target))
    before, driver = phone.page.evaluate("scrollY"), phone.page.context.new_cdp_session(phone.page)
    for step in range(8):
        points = [{"x": x, "y": y - 20 * step}]
        driver.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
    driver.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    phone.page.wait_for_function("before => scrollY > before + 50", arg=before)
    assert "zoom" not in phone.view


@pytest.mark.skipif(browser.IS_FIREFOX, reason="only Chromium's driver makes touches")
def test_a_tap_selects_a_mark(phone, report_of):
    bars = phone.open(report_of("xsp-layers"), "page=layers").section.locator(".chart .point path").all()
    phone.page.touchscreen.tap(*phone.middle(max(bars, key=lambda bar: bar.bounding_box()["height"])))
    phone.expect(phone.panel.locator("h3")).to_contain_text("fc6")
