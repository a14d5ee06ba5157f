"""A site is rebuilt in place, and never replaces or removes a file of the user's."""

import json
from pathlib import Path

import pytest
from traces import contents, one_operator

import layerprof
from layerprof._storage import site as sites


@pytest.fixture
def runs(tmp_path):
    for name, operator in (("a b.json", "aten::mm"), ("a-b.json", "aten::add"), ("c.json", "aten::relu")):
        one_operator(tmp_path / "runs" / name, operator)
    return tmp_path / "runs"


def build(sources, site):
    """The source that each page is of."""
    layerprof.load(sources).report(site)
    titles = {page.name: page.read_text().partition("<title>")[2].partition(" · ")[0] for page in site.glob("*.html")}
    return {name: title for name, title in titles.items() if name != "index.html"}


@pytest.mark.parametrize("name", ["index.html", "assets/report.css"])
def test_a_file_of_the_users_stops_the_site(cli, runs, name):
    (runs / name).parent.mkdir(exist_ok=True)
    (runs / name).write_text("mine")
    before = contents(runs)
    assert f"would replace {Path('runs', name)}" in cli.refused("report", "runs", "-o", "runs")
    assert contents(runs) == before


def test_a_site_beside_its_sources_keeps_the_users_pages_and_reports(runs):
    (runs / "c.html").write_text("<title>mine · page")
    layerprof.load(runs / "a b.json").report(runs / "a-b.html")
    before = contents(runs)
    pages = build(runs, runs)
    assert pages["c-2.html"] == "c.json" and len(pages) == 5
    assert build(runs, runs) == pages and layerprof.load(runs).warnings == []
    assert contents(runs).items() >= before.items()


def test_a_removed_source_loses_its_page_and_no_other_takes_its_address(runs, tmp_path):
    site = tmp_path / "site"
    assert build(runs, site) == {"a-b.html": "a b.json", "a-b-2.html": "a-b.json", "c.html": "c.json"}
    (runs / "a b.json").rename(tmp_path / "away")
    assert build(runs, site) == {"a-b-2.html": "a-b.json", "c.html": "c.json"}
    one_operator(runs / "a+b.json")
    assert build(runs, site)["a-b-3.html"] == "a+b.json"
    (tmp_path / "away").rename(runs / "a b.json")
    assert build(runs, site)["a-b.html"] == "a b.json"


def test_a_page_that_the_user_replaced_is_theirs(runs, tmp_path):
    site = tmp_path / "site"
    build(runs, site)
    for name in ("c.html", "a-b.html"):
        (site / name).write_text("<title>mine · page")
    (runs / "c.json").unlink()
    assert build(runs, site) == {
        "c.html": "mine",
        "a-b.html": "mine",
        "a-b-2.html": "a-b.json",
        "a-b-3.html": "a b.json",
    }


def test_a_site_with_no_list_of_its_files_is_kept_whole(cli, runs, tmp_path):
    site = tmp_path / "site"
    build(runs, site)
    (site / sites.INVENTORY).unlink()
    before = contents(site)
    assert "holds an earlier site" in " ".join(cli.refused("report", "runs", "-o", "site").split())
    assert contents(site) == before


def test_a_build_that_was_stopped_can_be_run_again(runs, tmp_path, monkeypatch):
    def stopped(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sites.Site, "remove_the_rest", stopped)
        build(runs, tmp_path / "site")
    assert len(build(runs, tmp_path / "site")) == 3


def test_a_changed_inventory_removes_nothing_outside_the_site(runs, tmp_path):
    build(runs, tmp_path / "site")
    before = contents(runs)
    (tmp_path / "site" / sites.INVENTORY).write_text(
        json.dumps({"files": ["../runs/c.json", "assets/../../runs/c.json"]})
    )
    with pytest.raises(layerprof.InputError, match="missing or damaged"):
        build(runs, tmp_path / "site")
    assert contents(runs) == before


def test_profiles_under_assets_are_listed_and_a_jobs_ranks_are_one(tmp_path):
    runs = tmp_path / "runs"
    layerprof.load(one_operator(runs / "t.json")).save(runs / "assets/p.lprof")
    for rank in (0, 1):
        one_operator(runs / f"job/rank{rank}.json", duration=10 + 20 * rank, distributedInfo={"rank": rank})
    rows = layerprof.load(runs).table().select("source", "duration_us").rows()
    assert rows == [("assets/p.lprof", 10), ("job", 20), ("t.json", 10)]
    assert sorted(build(runs, tmp_path / "site")) == ["assets-p.html", "job.html", "t.html"]
