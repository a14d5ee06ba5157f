"""Every page and panel of each kind of report: figures agree with the terminal, links land, and Back undoes a move."""

import re

import polars as pl
import pytest

import layerprof
from layerprof._analysis.measures import device
from layerprof._analysis.measures.intervals import Intervals
from layerprof._analysis.tables import timeline
from layerprof._analysis.text import headline
from layerprof._render.web import span_pages

REPORTS = [
    "train",
    "gpt2-generate",
    "traces/kineto/dlrm-ranks",
    "traces/kineto/vllm-graph-replay.json.gz",
    "traces/summaries/nsys-stats.txt",
    "traces/memory/inference.pickle.gz",
]
#: In the page: opens the first row of each table, follows each of its panel's links, and lists what went wrong.
TOUR = """async () => {
  const faults = [];
  const settle = async () => { await drawing; while (waiting) await new Promise((next) => setTimeout(next, 5)); };
  const isInView = (node) => node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  for (const table of [...tables.values()].filter((each) => each.rows && !each.addresses)) {
    const open = () => view.go(table.page, { select: `${table.name}:0` }, { reveals: true }).then(settle);
    await open();
    const title = () => panel.node.querySelector("h3").textContent;
    if (title() !== rowName(tables.get(table.selects), 0)) faults.push(`${table.name}: title`);
    const links = [...panel.node.querySelectorAll(".places a, li:first-child a")];
    for (const link of links) {
      await follow(link);
      await settle();
      const { spans, grids } = widgetsOf(sections.get(view.page));
      const marks = [...grids.map((grid) => grid.chosen), ...spans.map((each) => each.chosen.length && each.marker)];
      const shown = [sections.get(view.page).querySelector(".chart.leads"), ...marks].filter(Boolean);
      if (!shown.some(isInView)) faults.push(`${table.name} to ${link.hash}: not in view`);
      const isNamed = link.closest(".places") || title() === link.textContent;
      if (!isNamed) faults.push(`${table.name} to ${link.hash}: another row`);
      await open();
    }
  }
  return faults;
}"""


@pytest.mark.parametrize("source", REPORTS)
def test_every_page_and_panel(tab, report_of, shared, source):
    profile = layerprof.load(shared / (source if "/" in source else f"released/75e8b8d/{source}.lprof"))
    tab.open(report_of(source))
    shown = " ".join(tab.section.inner_text().split())
    assert [each.label for each in headline.figures(profile._recording) if each.value not in shown] == []
    if not profile._recording.manifest.has_only_memory:
        tab.go("types")
        times = [float(each.replace(",", "")) for each in tab.column("duration (us)")]
        assert sorted(times) == pytest.approx(sorted(profile.table("types")["duration_us"]), abs=0.051)
    assert tab.page.evaluate(TOUR) == []


def blank_and_idle_us(recording):
    """For each view of the timeline."""
    views = span_pages.timeline_page(recording, {}).blocks[0].views
    for view, step in zip(views, sorted_like(views, timeline.typical_steps(recording)), strict=True):
        own = view.spans.select(pl.col("start_us").min(), end=(pl.col("start_us") + pl.col("duration_us")).max())
        drawn = view.spans.filter(pl.col("track").str.starts_with("Device"))
        blank = own["end"][0] - own["start_us"][0] - Intervals.of(drawn).length / 1000
        yield blank, device.device_steps(recording).filter(step=step.step)["idle_us"].item()


def sorted_like(views, steps):
    by_key = {(each.rank, each.phase): each for each in steps}
    return [
        next(step for (rank, phase), step in by_key.items() if view.rank in (None, rank) and view.phase == phase)
        for view in views
    ]


@pytest.mark.parametrize(
    "name", ["v100-ddp-train.json.gz", "dlrm-ranks", "h100-qwen.json.gz", "vllm-graph-replay.json.gz"]
)
def test_the_timeline_is_blank_only_where_the_device_was_idle(public, name):
    for blank, idle in blank_and_idle_us(public(f"kineto/{name}")._recording):
        assert blank == pytest.approx(idle, rel=0.02)


def test_ranks_share_an_axis(public):
    views = span_pages.timeline_page(public("kineto/dlrm-ranks")._recording, {}).blocks[0].views
    starts = {view.rank: view.spans["start_us"].min() for view in views}
    assert starts[2] - starts[1] == pytest.approx(6900, rel=0.02) and len({view.length_us for view in views}) == 1


def test_back_undoes_each_move(tab, report_of):
    tab.open(report_of("train"), "page=layers&select=layers:3")
    views = [tab.view]
    for move in (
        lambda: tab.click(tab.grid().locator("[data-row='5'] td").nth(3)),
        lambda: tab.grid().locator("input[type=search]").press_sequentially("conv"),
        lambda: tab.sort("layer_duration (us)"),
        lambda: tab.click(tab.section.locator(".legend button").first),
        lambda: tab.drag(tab.section.locator(".chart"), 0.3, 0.6) or tab.page.wait_for_url(re.compile("range=")),
    ):
        move()
        views.append(tab.ready().view)
    zoom = "document.querySelector('section:not([hidden]) .chart').layout.xaxis.range"
    zoomed = tab.page.evaluate(zoom)
    assert tab.reload().page.evaluate(zoom) == pytest.approx(zoomed, rel=1e-4)
    assert tab.section.locator(".legend button").first.get_attribute("aria-pressed") == "false"
    for before in reversed(views[:-1]):
        url = tab.url
        tab.page.evaluate("history.back()")
        tab.page.wait_for_function("url => location.href !== url", arg=url)
        assert tab.ready().view == before


def test_back_returns_to_where_a_page_was_scrolled(tab, report_of):
    tab.open(report_of("train"))
    link = tab.figure("Slowest layers").locator("a").last
    link.scroll_into_view_if_needed()
    top = tab.page.evaluate("scrollY")
    tab.click(link).back("overview")
    assert tab.page.evaluate("scrollY") == top > 0


def test_search_matches_what_is_on_screen_and_a_double_click_keeps_its_row(tab, report_of):
    tab.open(report_of("train"), "page=layers")
    time = tab.column("layer_duration (us)")[0]
    tab.search(time)
    assert time in tab.column("layer_duration (us)")
    tab.search("normalization")
    assert tab.info().startswith("Showing 0")
    tab.search("")
    tab.grid().locator("[data-row='9'] td").nth(2).dblclick(delay=150)
    assert tab.ready().view["select"] == "layers:9"


def test_a_kernels_panel_has_its_own_time_in_each_layer(tab, report_of, public):
    kernels = public("kineto/h100-bert.json.gz").table("kernels")
    tab.open(report_of("traces/kineto/h100-bert.json.gz"), "page=kernels&select=kernels:0")
    name = tab.related("Launched by these layers").first.text_content()
    own = kernels.filter(short_name=tab.selected(), layer=name)["duration_us"].max()
    shown = tab.panel.locator('ul[aria-label="Launched by these layers"] .value').first.text_content()
    assert float(shown.removesuffix(" µs")) == pytest.approx(own, rel=0.01)
