import copy
import time

import factories
import numpy as np
import polars as pl
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.quantization import quantize_dynamic
from playwright.sync_api import expect
from synthetic import measured
from test_pytorch import Does
from torch import nn

import layerprof

QUICK = {"runs": 2, "warmup": 1, "threads": 1}
pytestmark = pytest.mark.filterwarnings("ignore")


def adds_up(rows, a, b):
    for letter, side in (("a", a), ("b", b)):
        assert rows[f"{letter}_us"].sum() == pytest.approx(side.table()["duration_us"].sum())
        assert sorted(rows[f"{letter}_layers"].explode().drop_nulls()) == sorted(side.table()["name"])


def exported(model, x, path, dynamo):
    torch.onnx.export(model.eval(), (x,), path, dynamo=dynamo)
    return layerprof.profile(path, **QUICK)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        result = self.inner(x)
        return result if torch.is_tensor(result) else result[0]


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_aligns_by_module_with_folded_norms_and_inserted_reorders(tmp_path, dynamo):
    model, x = factories.Net(32), torch.randn(1, 3, 16, 16)
    a, b = layerprof.profile(model, x, **QUICK), exported(Wrapper(model), x, tmp_path / "m.onnx", dynamo)
    rows = layerprof.diff(a, b)
    adds_up(rows, a, b)
    assert set(rows["matched_by"]) <= {"sources", "inserted"}
    assert all("Reorder" in name for name in rows.filter(matched_by="inserted")["name"])
    groups = rows["a_layers"].to_list()
    block = next(group for group in groups if "blocks.1.conv" in group)
    assert block[:2] == ["blocks.1.conv", "blocks.1.norm"] and "blocks.0.conv" not in block
    assert ["stem"] in groups and ["head"] in groups
    assert sorted(layerprof.diff(b, a)["b_layers"].to_list()) == sorted(groups)
    for by in ("modules", "categories"):
        adds_up(layerprof.diff(a, b, by), a, b)


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_encoder_aligns_with_its_export_and_that_with_its_int8_form(tmp_path, dynamo):
    config = transformers.BertConfig(
        vocab_size=99, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    model, x = Wrapper(transformers.BertModel(config, add_pooling_layer=False)), torch.randint(99, (1, 32))
    eager, full = layerprof.profile(model, x, **QUICK), exported(model, x, tmp_path / "m.onnx", dynamo)
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx")
    for a, b in ((eager, full), (full, layerprof.profile(tmp_path / "q.onnx", **QUICK))):
        rows = layerprof.diff(a, b)
        adds_up(rows, a, b)
        products = rows.filter(pl.col("a_flops") >= 2 * 32 * 64 * 64)
        assert products.height >= 12 and set(products["matched_by"]) <= {"name", "sources"}
    assert "precision" in rows["changes"].explode()


def test_changes_in_shape_memory_and_layers():
    before = nn.Sequential()
    before.add_module("up", nn.Linear(8, 16))
    before.add_module("squash", nn.Tanh())
    after = copy.deepcopy(before)
    after.up = nn.Linear(8, 32)
    del after.squash
    after.add_module("norm", nn.LayerNorm(32))
    rows = layerprof.diff(*(layerprof.profile(each, torch.ones(1, 8), **QUICK) for each in (before, after))).sort(
        "name"
    )
    assert rows.select("name", "verdict").rows() == [("norm", "added"), ("squash", "removed"), ("up", "unsure")]
    assert rows.select("changes", "delta_bytes", "delta_flops").row(2) == (["memory", "flops", "shapes"], 64, 16 * 17)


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
    for other, rule, message in [
        ("b", "latency", "not METRIC>N%"),
        ("b", "latncy>5%", "Did you mean latency"),
        ("b", "flops>5%", "no flops figure"),
        ("few", "layer>5%", "needs 3 processes"),
    ]:
        assert message in cli.refused("diff", "a", other, "--fail-on", rule)


def test_a_part_of_the_flops_is_not_judged_as_the_whole(cli):
    model = nn.Sequential(nn.Linear(4, 4), Does(lambda x: time.sleep(0.002)))
    layerprof.profile(model, torch.ones(1, 4), **QUICK).save(cli.folder / "a")
    assert "has known FLOPs" in cli.refused("diff", "a", "a", "--fail-on", "flops>1%")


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
    tab.click_mark(tab.page.locator(".chart .point path").nth(1))
    expect(tab.section.locator("tr.chosen")).to_contain_text(first)


def test_a_batch_norm_that_was_added_is_not_blamed_on_its_convolution():
    conv, x = nn.Conv2d(3, 8, 3), torch.randn(1, 3, 8, 8)
    plain, normed = (layerprof.profile(nn.Sequential(conv, *more), x, **QUICK) for more in ([], [nn.BatchNorm2d(8)]))
    assert layerprof.diff(plain, normed).filter(verdict="added")["name"].to_list() == ["1"]
    assert layerprof.diff(normed, plain)["a_layers"].to_list() == [["0", "1"]]
    with pytest.warns(UserWarning, match=r"inputs \(1x3x8x8 against 1x3x9x9\)"):
        layerprof.diff(plain, layerprof.profile(nn.Sequential(conv), torch.randn(1, 3, 9, 9), **QUICK))
