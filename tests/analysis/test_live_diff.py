import copy
import time

import factories
import polars as pl
import pytest
import torch
import transformers
from factories import Does
from onnxruntime.quantization import quantize_dynamic
from synthetic import adds_up
from torch import nn

import layerprof

QUICK = {"runs": 2, "warmup": 1, "threads": 1}
pytestmark = pytest.mark.filterwarnings("ignore")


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
        vocab_size=99, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=2048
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


def test_a_part_of_the_flops_is_not_judged_as_the_whole(cli):
    model = nn.Sequential(nn.Linear(4, 4), Does(lambda x: time.sleep(0.002)))
    layerprof.profile(model, torch.ones(1, 4), **QUICK).save(cli.folder / "a")
    assert "has known FLOPs" in cli("diff", "a", "a", "--fail-on", "flops>1%", status=2).stderr


def test_a_batch_norm_that_was_added_is_not_blamed_on_its_convolution():
    conv, x = nn.Conv2d(3, 8, 3), torch.randn(1, 3, 8, 8)
    plain, normed = (layerprof.profile(nn.Sequential(conv, *more), x, **QUICK) for more in ([], [nn.BatchNorm2d(8)]))
    assert layerprof.diff(plain, normed).filter(verdict="added")["name"].to_list() == ["1"]
    assert layerprof.diff(normed, plain)["a_layers"].to_list() == [["0", "1"]]
    with pytest.warns(UserWarning, match=r"inputs \(1x3x8x8 against 1x3x9x9\)"):
        layerprof.diff(plain, layerprof.profile(nn.Sequential(conv), torch.randn(1, 3, 9, 9), **QUICK))
