import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import adds_up, measured

import layerprof
from layerprof._analysis.diff.align import align
from layerprof._analysis.diff.layer import Layer


def test_tensorrt_precisions_align_by_name_and_the_quantised_one_by_order(shared):
    fp32, fp16, qat = (
        layerprof.load(shared / f"traces/tensorrt/a100-resnet-{name}.profile.json") for name in ("fp32", "fp16", "qat")
    )
    for a, b, way in ((fp32, fp16, "name"), (fp32, qat, "order"), (fp16, qat, "order")):
        rows = layerprof.diff(a, b)
        adds_up(rows, a, b)
        convolutions = rows.filter(pl.col("name").str.contains(r"Conv_\d"), ~pl.col("name").str.starts_with("Reformat"))
        assert convolutions["matched_by"].to_list() == [way] * 20
        assert convolutions["a_shapes"].to_list() == convolutions["b_shapes"].to_list()


TIMES = np.geomspace(20, 2000, 60)


def noisy(seed, factors=1.0, processes=5, **facts):
    """Each process has its own speed, and in it each layer its own luck."""
    random = np.random.default_rng(seed)
    drift, luck = random.lognormal(0, 0.08, (processes, 1)), random.lognormal(0, 0.03, (processes, len(TIMES)))
    return measured(TIMES * factors * drift * luck, **facts)


def named(rows):
    return rows.filter(pl.col("verdict").is_in(["slower", "faster"])).select("name", "verdict").rows()


PLANTED = np.where(np.arange(len(TIMES)) == 55, 1.3, 1)


def test_drift_raises_no_alarm_and_hides_no_slowdown():
    assert sum(bool(named(layerprof.diff(noisy(seed), noisy(seed + 100)))) for seed in range(20)) <= 1
    assert all(
        named(layerprof.diff(noisy(seed), noisy(seed + 100, PLANTED))) == [("layer55", "slower")] for seed in range(10)
    )


def test_a_change_in_the_whole_is_reported_and_too_few_processes_are_unsure():
    assert set(layerprof.diff(noisy(1), noisy(2, 0.4)).head(10)["verdict"]) == {"faster"}
    assert set(layerprof.diff(noisy(1, processes=2), noisy(2, 3.0))["verdict"]) == {"unsure"}


@given(st.integers(0, 99), st.integers(1, 5))
def test_a_profile_differs_from_itself_in_nothing(seed, processes):
    profile = noisy(seed, processes=processes)
    assert set(layerprof.diff(profile, profile).select("verdict", "delta_us", "matched_by").rows()) == {
        ("same", 0, "name")
    }


def test_rules(cli):
    noisy(1, peak=1000).save(cli.folder / "a")
    noisy(2, PLANTED, peak=1100, threads=2).save(cli.folder / "b")
    noisy(3, 2.0).save(cli.folder / "slow")
    noisy(3, processes=2).save(cli.folder / "few")
    passed = cli(
        "diff",
        "a",
        "b",
        "--fail-on",
        "latency>1%",
        "--fail-on",
        "layer>50%",
        "--fail-on",
        "memory > 10.5 %",
        "--fail-on",
        "layers>0%",
    )
    assert passed.stdout.split()[:2] == ["Matched", "100.0%"] and "threads (1 against 2)" in passed.stderr
    assert max(map(len, passed.stdout.splitlines())) <= 80
    assert "layer55" in cli("diff", "a", "b", "--fail-on", "layer>15%", status=1).stderr
    assert (
        "**Rule broken:** memory"
        in cli("diff", "a", "b", "--fail-on", "memory>5%", "--format", "markdown", status=1).stdout
    )
    cli("diff", "a", "slow", "--fail-on", "latency>20%", status=1)
    cli("diff", "slow", "a", "--fail-on", "latency>20%")
    assert "is not like 'latency>5%'" in cli.refused("diff", "a", "b", "--fail-on", "latency")
    assert "The rules are latency>N%" in cli.refused("diff", "a", "b", "--fail-on", "latncy>5%")
    assert "no flops figure" in cli("diff", "a", "b", "--fail-on", "flops>5%", status=2).stderr
    assert "needs 3 processes" in cli("diff", "a", "few", "--fail-on", "layer>5%", status=2).stderr


def test_a_time_over_the_limit_never_passes_and_a_pass_says_what_it_could_have_missed(cli):
    drift = np.array([[1], [0.6], [1.7], [0.8], [1.3]])
    measured(TIMES * drift).save(cli.folder / "a")
    measured(1.45 * TIMES * drift[::-1]).save(cli.folder / "b")
    measured(TIMES * drift[::-1] * np.where(TIMES[0] == TIMES, 2, 1)).save(cli.folder / "tiny")
    for rule in ("latency>5%", "layer>20%"):
        assert "which may be chance" in " ".join(cli("diff", "a", "b", "--fail-on", rule, status=2).stderr.split())
    # The layer that doubled is under 0.2% of the time.
    said = cli("diff", "a", "tiny", "--fail-on", "latency>5%", "--fail-on", "layer>20%").stderr
    assert " ".join(said.split()).count("could have been missed") == 2


def test_unrelated_models_are_compared_by_category(cli, demo):
    noisy(1).save(cli.folder / "other")
    assert "unrelated" in cli("diff", demo, "other").stderr
    assert {row["matched_by"] for row in cli.rows("diff", demo, "other")} == {"category"}


def test_the_web_page(cli, tab):
    noisy(1).save(cli.folder / "a")
    noisy(2, PLANTED).save(cli.folder / "b")
    first = cli.rows("diff", "a", "b", "--html", "diff.html")[0]["name"]
    tab.open(cli.folder / "diff.html")
    assert "From A's latency to B's" in tab.section.inner_text()
    tab.click(tab.figure("From A").locator("a").first)
    tab.expect(tab.section.locator("tr.chosen")).to_contain_text(first)


@pytest.mark.parametrize("is_compiled_first", [False, True])
def test_a_kernel_with_a_scrap_of_a_product_does_not_chain_layers_together(is_compiled_first):
    def layer(name, kind, category, sources=None):
        return Layer(name, category, kind, "forward", 0, "", category, sources, sources, False, None)

    eager = [layer("up", "module", "matmul"), layer("act", "module", "activation"), layer("down", "module", "matmul")]
    compiled = [
        layer("up/addmm", "compiled", "matmul", ["up"]),
        layer("up/fused", "compiled", "elementwise", ["up", "act"]),
        layer("down/addmm", "compiled", "matmul", ["down"]),
    ]
    groups = align(*((compiled, eager) if is_compiled_first else (eager, compiled)), same_form=True)
    assert [group.sides for group in groups] == [([0], [0]), ([1], [1]), ([2], [2])]
