"""`compare` on real models, with faults planted in them."""

import copy
import json

import numpy as np
import onnx
import polars as pl
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import layerprof
from layerprof._analysis.diff import answer, float_advice, gates, rules
from layerprof._analysis.diff.accuracy import Closeness
from layerprof._api.diffs import compared, question
from layerprof_probe.runtimes.base import Live

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {"runs": 1, "warmup": 1, "threads": 1}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.act, self.down = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.scale = width**-0.5

    def forward(self, x):
        query, key, value = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + self.out((query @ key.transpose(1, 2) * self.scale).softmax(-1) @ value)
        return x + self.down(self.act(self.up(x)))


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.relu(y)


def transformer(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(*(Block(32) for _ in range(3)), nn.Linear(32, 10)).eval(), torch.randn(2, 12, 32)


def cnn():
    """24 channels are not a whole number of blocks on every CPU."""
    torch.manual_seed(0)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10)]
    model = nn.Sequential(nn.Conv2d(3, 24, 3), *(Residual(24) for _ in range(3)), *head)
    return model.eval(), torch.randn(2, 3, 26, 26)


def export(model, x, file, dynamo=False):
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=dynamo, verbose=False)
    return str(file)


def comparison(a, b, x=None, dataset=None):
    sides = [each if isinstance(each, str) else Live(each, x) for each in (a, b)]
    options = QUICK | ({"processes": 1} if all(isinstance(each, str) for each in sides) else {})
    return compared(sides, options, {}, question(dataset, None, None, None, None), "layers", lambda *progress: None)


def by_local_error(found):
    return found.table.frame.drop_nulls("local_sqnr_db").sort("local_sqnr_db")


def is_broken(rule, found):
    return gates.judge(rules.parse(rule), found).status is not gates.Status.KEPT


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("build", [transformer, cnn])
def test_a_faithful_export_is_the_same_in_every_weighted_layer(tmp_path, build, dynamo):
    model, x = build()
    found = comparison(model, export(model, x, tmp_path / "m.onnx", dynamo), x)
    assert not is_broken("sqnr<90", found) and "outputs are the same" in answer.sentence(found)
    weighted = {name for name, each in model.named_modules() if isinstance(each, nn.Linear | nn.Conv2d)}
    rows = by_local_error(found)
    assert set(rows["a_layers"].explode()) >= weighted and rows["local_sqnr_db"].min() > 100
    assert not [note for note in found.accuracy.layers.notes if note.warning]


FAULTS = {
    "1.norm": (transformer, lambda model: setattr(model[1].norm, "eps", 1e-3)),
    "0.act": (transformer, lambda model: setattr(model[0], "act", nn.GELU("tanh"))),
    "2.out": (transformer, lambda model: model[2].out.weight.data.copy_(model[2].out.weight.data.T.clone())),
    "1/aten::matmul": (transformer, lambda model: setattr(model[1], "scale", 0.25)),
    "2.norm": (cnn, lambda model: setattr(model[2].norm, "eps", 1e-3)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_comes_first(tmp_path, name):
    build, plant = FAULTS[name]
    model, x = build()
    plant(broken := copy.deepcopy(model))
    rows = by_local_error(comparison(model, export(broken, x, tmp_path / "m.onnx"), x))
    assert name in rows["a_layers"][0] and rows["local_sqnr_db"][1] > 100


@pytest.mark.parametrize("forms", ["live and live", "file and file", "file and live"])
def test_two_faults_both_lead_in_any_pair_and_the_models_are_left_alone(tmp_path, forms):
    model, x = transformer()
    broken, before = copy.deepcopy(model), model(x)
    broken[0].act, broken[2].norm.eps = nn.ReLU(), 1e-2
    sides = [
        each if form == "live" else export(each, x, tmp_path / f"{place}.onnx")
        for place, (each, form) in enumerate(zip((model, broken), forms.split(" and "), strict=True))
    ]
    rows = by_local_error(comparison(*sides, x))
    leading = " ".join(rows.head(2)["b_layers"].explode()).replace("/", ".")
    assert "0.act" in leading and "2.norm" in leading and rows["local_sqnr_db"][2] > 100
    assert rows["sqnr_db"].max() > 100 > rows["sqnr_db"].min() and torch.equal(model(x), before)


@pytest.mark.parametrize("static", [False, True])
def test_the_node_with_an_outlier_weight_is_listed_as_the_worst_in_a_form_that_the_quantiser_takes(tmp_path, static):
    model, x = transformer()
    model[1].down.weight.data[3, 5] = 40
    full = export(model, x, tmp_path / "full.onnx")

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.feeds = iter([{"x": x.numpy()}])

        def get_next(self):
            return next(self.feeds, None)

    def quantised(name, **options):
        if static:
            quantization.quantize_static(full, tmp_path / name, Reader(), op_types_to_quantize=["MatMul"], **options)
        else:
            quantization.quantize_dynamic(full, tmp_path / name, **options)
        return str(tmp_path / name)

    (tmp_path / "examples").mkdir()
    np.savez(tmp_path / "examples/0.npz", x=x.numpy())
    found = comparison(full, quantised("int8.onnx"), dataset=tmp_path / "examples")
    advice = float_advice.advice(found)
    # The list's own order depends on the layers' times too.
    listed = advice.table.frame.sort("effect_db")["name"].to_list()
    assert listed[0] in json.loads(advice.code.removeprefix("nodes_to_exclude="))
    assert listed[0] == "/1/down/MatMul" and not [note for note in found.accuracy.layers.notes if note.warning]
    mended = comparison(full, quantised("mended.onnx", nodes_to_exclude=listed[:1]), dataset=tmp_path / "examples")
    assert mended.accuracy.outputs[0].sqnr_db > found.accuracy.outputs[0].sqnr_db + 3


def test_a_statically_quantised_cnn_has_local_errors(tmp_path):
    model, x = cnn()
    full, feeds = export(model, x, tmp_path / "full.onnx"), iter([{"x": x.numpy()}])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)})()
    quantization.quantize_static(full, tmp_path / "int8.onnx", reader)
    rows = comparison(model, str(tmp_path / "int8.onnx"), x).table.frame
    rows = rows.filter(pl.col("a_layers").list.eval(pl.element().str.contains("^0$|conv")).list.any())
    assert rows.height == 4 and rows["local_sqnr_db"].is_between(15, 70).sum() == 4


def test_a_quantised_model_passes_a_rule_on_real_inputs_but_not_on_random_ones(cli):
    model, x = transformer()
    quantization.quantize_dynamic(export(model, x, cli.folder / "full.onnx"), cli.folder / "int8.onnx")
    np.save(cli.folder / "x.npy", x.numpy())
    asked = ["--only", "outputs", "--input", "x=2x12x32", "--fail-on"]
    assert "random inputs" in cli("compare", "full.onnx", "int8.onnx", *asked, "cosine<0.9", status=2).stdout
    cli("compare", "full.onnx", "int8.onnx", *asked, "sqnr<90", status=1)
    cli("compare", "full.onnx", "full.onnx", *asked, "cosine<0.9")
    cli("compare", "full.onnx", "int8.onnx", "--only", "outputs", "--input", "x=x.npy", "--fail-on", "cosine<0.9")


class Wrapped(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return self.change(x)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda x: x.log(), "B gives NaN or infinity in “output”. The first layer seen to have it is 1."),
        (lambda x: x + torch.rand_like(x), "B differs from itself from run to run"),
        (lambda x: x[:1], "The outputs differ in shape: for “output”, A gives 4×3, and B gives 1×3."),
    ],
)
def test_a_broken_side_is_said_to_be_and_passes_no_rule(change, said):
    first, last, x = nn.Linear(8, 8), nn.Linear(8, 3), torch.randn(4, 8)
    found = comparison(nn.Sequential(first, Wrapped(torch.tanh), last), nn.Sequential(first, Wrapped(change), last), x)
    assert said in answer.sentence(found) and is_broken("cosine<-1", found) and is_broken("sqnr<-100", found)
    if "itself" in said:
        assert "Random numbers are drawn in 1." in answer.sentence(found)


def test_outputs_that_differ_in_number_pass_no_rule():
    found = comparison(Wrapped(lambda x: (x + 1, x)), Wrapped(lambda x: x + 1), torch.randn(4, 8))
    assert "A gives 2 outputs (0, 1), and B gives 1 output" in answer.sentence(found) and is_broken("sqnr<1", found)


def test_one_wrong_example_is_not_hidden_by_the_others(tmp_path):
    for number in range(4):
        np.savez(tmp_path / f"{number}.npz", x=np.full((2, 8), 100 if number != 2 else -1, np.float32))
    found = comparison(nn.Sequential(nn.LeakyReLU(0.5)), nn.Sequential(nn.ReLU()), torch.ones(2, 8), tmp_path)
    assert "close overall" in answer.sentence(found) and "not on 1 of 4 examples" in answer.sentence(found)
    assert ("Worst example", "SQNR 0.0 dB", "2.npz: cosine 0.000") in list(answer.figures(found))


def test_other_random_weights_are_called_that():
    assert "different weights" in answer.sentence(comparison(transformer(0)[0], *transformer(1)))


def test_outputs_have_their_figures_and_live_models_their_reason():
    x = torch.tensor([[1.0, 2.0], [4.0, 3.0]])
    with pytest.warns(UserWarning) as caught:
        table = layerprof.compare(Wrapped(torch.abs), Wrapped(lambda x: x.clamp(max=2.5)), x, by="outputs", **QUICK)
    # The SQNR is that of the second row, which is the worst part.
    cosine, sqnr = 22.5 / np.sqrt(30 * 17.5), 10 * np.log10(25 / 2.5)
    assert table.row(0)[:5] == ("output", pytest.approx(cosine), pytest.approx(sqnr), 1.5, 100)
    said = " ".join(str(each.message) for each in caught)
    assert "outputs differ" in said and "Live models share one process" in said


def test_a_compiled_side_and_a_quantised_one_are_compared():
    model, x = transformer()
    assert comparison(model, torch.compile(model, backend="eager"), x).accuracy.closeness is Closeness.SAME
    found = comparison(model, torch.ao.quantization.quantize_dynamic(model), x)
    assert 15 < by_local_error(found)["local_sqnr_db"][0] < 60 and float_advice.advice(found).code is None


def test_the_command_gates_labels_and_keeps_its_results(cli, tab):
    (cli.folder / "m.py").write_text(
        "import torch\nfrom torch import nn\n"
        "def build():\n    return nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 8)), torch.randn(4, 32)\n"
    )
    common = ["compare", "m.py:build", "--with", "dtype=bfloat16", "--processes", 1, "--runs", 2, "--threads", 1]
    done = cli(
        *common, "--fail-on", "cosine<0.99", "--fail-on", "sqnr<80", "--format", "markdown", "-o", "out", status=1
    )
    assert done.stdout.count("Rule broken") == 1 and "A (float32) against B (bfloat16)" in done.stdout.replace("\\", "")
    assert "outputs are close" in done.stdout and "#### Outputs" in done.stdout
    assert cli.rows("diff", "out/a.lprof", "out/b.lprof")[0]["b_precision"] == "bfloat16"
    assert "outputs are close" in tab.open(cli.folder / "out/compare.html").page.inner_text("body")


def test_inputs_are_matched_by_name_then_by_order_and_shape(cli):
    def graph(name, first, second):
        inputs = [onnx.helper.make_tensor_value_info(*each) for each in (first, second)]
        result = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, 3])
        wide, narrow = sorted((first, second), key=lambda each: -each[2][1])
        body = onnx.helper.make_graph(
            [onnx.helper.make_node("Sub", [wide[0], narrow[0]], ["y"])], "g", inputs, [result]
        )
        onnx.save(
            onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8),
            cli.folder / name,
        )

    graph("a.onnx", ("p", 1, [2, 3]), ("q", 1, [2, 1]))
    graph("b.onnx", ("u", 1, [2, 1]), ("v", 1, [2, 3]))
    graph("c.onnx", ("u", 1, [5, 1]), ("v", 1, [5, 3]))
    quick = ["--processes", 1, "--runs", 1]
    done = cli("compare", "a.onnx", "b.onnx", *quick, "--by", "outputs", "--format", "json")
    assert json.loads(done.stdout)[0]["max_abs_error"] == 0 and "The inputs were random" in done.stderr
    assert "B: The model takes u as 5x1" in cli.refused("compare", "a.onnx", "c.onnx", *quick)


def test_bad_usage_is_refused(cli, demo):
    assert "layerprof diff" in cli.refused("compare", demo, "demo")
    (cli.folder / "t.json").write_text('{"schemaVersion": 1, "traceEvents": []}')
    assert "layerprof diff" in cli.refused("compare", "demo", "t.json")
    assert "nothing to compare" in cli.refused("compare", "demo")
    assert "threads" in cli.refused("compare", "demo", "--with", "treads=1")
    assert "no .npz file" in cli.refused("compare", "demo", "demo", "--dataset", ".")
    assert "cosine<0.99" in cli.refused("compare", "demo", "demo", "--fail-on", "cosine>0.99")
    assert "layerprof compare" in cli("diff", demo, demo, "--fail-on", "sqnr<40", status=2).stderr
    assert pl.DataFrame(cli.rows("diff", demo, demo))["a_calls"].is_null().all()


class Joined(nn.Module):
    def __init__(self, join):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.join = nn.Linear(8, 8), nn.Linear(8, 8), join

    def forward(self, x):
        return self.last(torch.relu(self.join(x, self.first(x))))


def test_an_untapped_operator_shares_the_blame_and_shows_its_new_type():
    found = comparison(Joined(torch.add), Joined(torch.sub), torch.randn(4, 8))
    _, name, detail = next(each for each in answer.figures(found) if each[0] == "To blame")
    assert name == "aten::relu" and "includes any error of aten::add" in detail
    assert found.table.frame.filter(name="aten::add")["changes"].to_list() == [["type"]]
