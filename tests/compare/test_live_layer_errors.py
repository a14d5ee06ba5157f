"""Layers' errors, their effects on the outputs, and advice that works when it is followed."""

import copy
import json
import math

import numpy as np
import onnx
import onnxruntime as ort
import polars as pl
import pytest
import torch
import transformers
from onnxruntime import quantization
from torch import nn

from layerprof._analysis.diff import compare, conditions, float_advice, layer_errors
from layerprof._api.diffs import compared
from layerprof._measure import dataset
from layerprof._measure.compare.run import Question
from layerprof_probe.runtimes.base import Live

pytestmark = pytest.mark.filterwarnings("ignore")


def export(model, x, file, **options):
    torch.onnx.export(model.eval(), (x,), file, input_names=["x"], dynamo=False, **options)
    return str(file)


def quantise_statically(full, file, x, **options):
    feeds = iter([{"x": x.numpy()}])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)})()
    quantization.quantize_static(full, file, reader, per_channel=True, reduce_range=True, **options)
    return str(file)


def comparison(a, b, x, folder):
    options = {"runs": 1, "warmup": 1, "threads": 1}
    if not isinstance(a, str):
        return compared([Live(a, x), b], options, {}, Question(), "layers", lambda *progress: None)
    (folder / "examples").mkdir(exist_ok=True)
    np.savez(folder / "examples/0.npz", x=x.numpy())
    asked = Question(dataset=dataset.read(folder / "examples"))
    return compared([a, b], options | {"processes": 1}, {}, asked, "layers", lambda *progress: None)


def output(file, x, optimised=""):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(optimised)
    return ort.InferenceSession(file, options).run(None, {"x": x.numpy()})[0]


def sqnr_db(reference, other):
    return 10 * math.log10((reference**2).sum() / ((reference - other) ** 2).sum())


def to_exclude(found):
    return json.loads(float_advice.advice(found).code.removeprefix("nodes_to_exclude="))


class Head(nn.Module):
    """A detector's: boxes in pixels, beside scores that one scale for both rounds to 0."""

    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(16, 4), nn.Linear(16, 8)
        self.boxes.weight.data *= 100
        self.boxes.bias.data += 500

    def forward(self, x):
        return torch.cat([self.boxes(x), self.scores(x).sigmoid()], -1)


def test_a_layer_with_no_weights_is_listed_and_leaving_it_in_float_restores_the_scores(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(1, 50, 16)
    full = export(Head(), x, tmp_path / "full.onnx")
    int8 = quantise_statically(full, tmp_path / "int8.onnx", x)
    listed = to_exclude(comparison(full, int8, x, tmp_path))
    mended = quantise_statically(full, tmp_path / "mended.onnx", x, nodes_to_exclude=listed)
    scores = [output(file, x)[..., 4:] for file in (full, int8, mended)]
    assert listed == ["/Concat"] and not scores[1].any() and sqnr_db(scores[0], scores[2]) > 30


class Branches(nn.Module):
    """The layer with the larger error of its own hardly reaches the output."""

    def __init__(self):
        super().__init__()
        self.faint, self.loud = nn.Linear(32, 32, bias=False), nn.Linear(32, 32, bias=False)
        self.faint.weight.data[0, 0] = 3

    def forward(self, x):
        return 0.001 * self.faint(x).tanh() + self.loud(x).tanh()


@pytest.mark.parametrize("is_live", [False, True])
def test_an_effect_is_what_quantising_that_layer_alone_does_to_the_output(tmp_path, is_live):
    torch.manual_seed(0)
    model, x = Branches().eval(), torch.randn(1, 20, 32)
    full = export(model, x, tmp_path / "full.onnx")

    def quantised(name, **options):
        quantization.quantize_dynamic(full, tmp_path / name, reduce_range=True, **options)
        return str(tmp_path / name)

    found = comparison(model if is_live else full, quantised("int8.onnx"), x, tmp_path)
    rows = found.layers[1].drop_nulls("effect_db").unique("row").sort("local_sqnr_db")
    assert rows["float_nodes"].to_list() == [["/faint/MatMul"], ["/loud/MatMul"]]
    for nodes, effect_db in rows.select("float_nodes", "effect_db").rows():
        alone = quantised("alone.onnx", nodes_to_quantize=[*nodes])
        assert effect_db == pytest.approx(sqnr_db(output(full, x), output(alone, x)), abs=0.1)
    assert to_exclude(found) == ["/loud/MatMul"]


def convolutions():
    torch.manual_seed(0)
    layers = [each for _ in range(4) for each in (nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers).eval(), torch.randn(1, 16, 12, 12)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_convolution_is_paired_after_the_relu_that_the_quantiser_removed(tmp_path, is_live):
    model, x = convolutions()
    full = export(model, x, tmp_path / "full.onnx")
    found = comparison(model if is_live else full, quantise_statically(full, tmp_path / "q.onnx", x), x, tmp_path)
    local = found.by_layers.filter(category="convolution")["local_sqnr_db"]
    assert len(local) == local.is_between(30, 60).sum() == 4


def test_a_convolution_that_is_left_in_float_as_advised_is_not_quantised_again_on_loading(tmp_path):
    model, x = convolutions()
    # Each of its filters loses its other weights to one that only ever meets zeros.
    model[0].weight.data[0], model[0].bias.data[0], model[2].weight.data[:, 0, 0, 0] = 0, -1, 10
    full, unsigned = export(model, x, tmp_path / "full.onnx"), {"activation_type": quantization.QuantType.QUInt8}
    int8 = quantise_statically(full, tmp_path / "int8.onnx", x, **unsigned)
    listed = to_exclude(comparison(full, int8, x, tmp_path))
    mended = quantise_statically(full, tmp_path / "mended.onnx", x, nodes_to_exclude=listed, **unsigned)
    before, after = output(int8, x), output(mended, x, tmp_path / "loaded.onnx")
    assert listed == ["/2/Conv", "/4/Conv"] and sqnr_db(output(full, x), after) > sqnr_db(output(full, x), before) + 10
    assert [node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node].count("QLinearConv") == 2


def test_a_dynamically_quantised_convolution_is_int8_and_is_paired_after_its_bias(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv1d(8, 16, 7), nn.Tanh(), nn.Conv1d(16, 8, 7)), torch.randn(1, 8, 40)
    full = export(model, x, tmp_path / "full.onnx")
    quantization.quantize_dynamic(full, tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    found = comparison(full, str(tmp_path / "int8.onnx"), x, tmp_path)
    assert conditions.labels(*found.sides) == ("float32", "int8")
    assert found.by_layers.filter(category="convolution")["local_sqnr_db"].is_between(35, 60).sum() == 2
    # On a noisy machine, a multiplication by the scale may take longer than its convolution.
    disturbed = found.layers[1].with_columns(weight_us=pl.when(type="Mul").then(9.0).otherwise(1.0))
    rows = compare._rows(found.sides, [found.layers[0], disturbed]).filter(category="convolution")
    assert rows.select("b_category", "b_precision").rows() == [("convolution", "uint8")] * 2


def test_a_model_whose_quantised_layers_have_no_integer_kernel_is_labelled_as_quantised(tmp_path):
    model, x = nn.Sequential(nn.ConvTranspose2d(16, 16, 3)), torch.randn(1, 16, 8, 8)
    full = export(model, x, tmp_path / "full.onnx")
    found = comparison(full, quantise_statically(full, tmp_path / "int8.onnx", x), x, tmp_path)
    assert conditions.labels(*found.sides) == ("float32", "float32 with quantised weights")
    assert to_exclude(found) == ["/0/ConvTranspose"]


class Gate(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.activation = activation

    def forward(self, x):
        return self.activation(x) + x.sin()


@pytest.mark.parametrize("form", ["changed to a function", "changed from one", "live", "the model's own function"])
def test_a_changed_activation_is_blamed_where_the_runtime_inlines_a_function(tmp_path, form):
    torch.manual_seed(0)
    is_own = form == "the model's own function"
    layers = [each for _ in range(4) for each in (nn.Linear(16, 16), Gate(nn.SiLU()) if is_own else nn.SiLU())]
    model, x = nn.Sequential(*layers).eval(), torch.randn(4, 16)
    changed = copy.deepcopy(model)
    changed[3] = Gate(nn.Hardswish()) if is_own else nn.Hardswish()
    options = {"export_modules_as_functions": {Gate}, "opset_version": 17} if is_own else {}
    a, b = (export(each, x, tmp_path / name, **options) for each, name in ((model, "a.onnx"), (changed, "b.onnx")))
    sides = {"changed from one": (b, a), "live": (model, b)}.get(form, (a, b))
    rows = comparison(*sides, x, tmp_path).by_layers
    (blamed,) = layer_errors.blamed(rows)["name"]
    assert blamed.lstrip("/").startswith("3") and rows.filter(category="matmul")["local_sqnr_db"].count() == 4


def test_a_quantised_language_model_generates_with_as_many_flops():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=200, eos_token_id=None, **sizes)).eval()
    prompt = {"input_ids": torch.randint(3, 200, (1, 8))}
    sides = [Live(each, prompt) for each in (model, torch.ao.quantization.quantize_dynamic(model, {nn.Linear}))]
    options = {"runs": 1, "warmup": 1, "threads": 1, "mode": "generate", "new_tokens": 3}
    found = compared(sides, options, {}, Question(), "layers", lambda *progress: None)
    # Each token's query has the same input as the head's, and another weight.
    queries = found.by_layers.filter(pl.col("name").str.ends_with("q_proj"), phase="decode")
    assert queries["b_flops"].to_list() == [2 * 2 * 16 * 16]
    assert found.figures[0]["flops"] == found.figures[1]["flops"]
