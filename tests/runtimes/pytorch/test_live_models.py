import copy
import dataclasses
import zipfile

import factories
import polars.testing
import pytest
import torch
from factories import Does
from torch import nn

import layerprof
from layerprof._analysis.measures.work import counted_operators

QUICK = {"runs": 3, "warmup": 1, "threads": 1}


@pytest.fixture(scope="module")
def net():
    return layerprof.profile(*factories.net(), **QUICK)


def row(table, name):
    return table.filter(name=name).row(0, named=True)


def test_layers_have_module_paths_in_order_with_bare_operators_and_reuse(net):
    def block(path):
        return [f"{path}.relu", f"{path}.conv", f"{path}.norm", f"{path}/aten::add", f"{path}.relu"]

    layers = net.table()
    assert layers["name"].to_list() == ["stem", *block("blocks.0"), *block("blocks.1"), "aten::mean", "head"]
    assert layers["estimated"].to_list() == ["aten::" in name for name in layers["name"]]
    add = row(layers, "blocks.0/aten::add")
    assert (add["input_shapes"], add["output_shapes"]) == ([[1, 8, 16, 16]] * 2, [[1, 8, 16, 16]])
    assert (add["output_bytes"], add["category"]) == (8192, "elementwise")
    assert row(layers, "head")["output_shapes"] == [[1, 4]]


def test_the_tables_agree_with_each_other(net):
    summary, layers, modules = net.table("summary").row(0, named=True), net.table(), net.table("modules")
    assert summary["steps"] == 3
    assert layers["duration_us"].sum() == pytest.approx(summary["layer_sum_us"])
    assert net.table("types")["duration_us"].sum() == pytest.approx(summary["layer_sum_us"])
    explained = summary["layer_sum_us"] + summary["framework_us"]
    assert explained + summary["unattributed_us"] == pytest.approx(summary["latency_us"])
    assert modules["self_us"].sum() == pytest.approx(explained) == modules["duration_us"][0]
    assert (layers["raw_us"] >= layers["duration_us"]).all()
    assert row(modules, "blocks.0.relu")["calls"] == 2
    assert row(modules, "blocks")["parameter_bytes"] == 2 * (8 * 8 * 9 + 16) * 4
    assert row(net.table("operators"), "aten::conv2d")["calls"] == 3 * 3


def test_memory_is_exact():
    kept = []

    def with_temporary(x):
        scratch = torch.empty(5000)
        result = torch.empty(100)
        del scratch
        return result

    def caching(x):
        kept.append(torch.empty(10))
        return x

    model = nn.Sequential(Does(lambda x: torch.empty(1000)), nn.ReLU(inplace=True), Does(with_temporary), Does(caching))
    profile = layerprof.profile(model, torch.zeros(1), **QUICK)
    figures = ["output", "allocated", "temp", "peak", "in_use", "persistent"]
    assert profile.table().select(f"{name}_bytes" for name in figures).rows() == [
        (4000, 4000, 0, 4000, 4000, 0),
        (4000, 0, 0, 0, 4000, 0),
        (400, 400, 20000, 20400, 4400, 0),
        (400, 40, 0, 40, 440, 40),
    ]
    assert profile.table("summary")["peak_memory_bytes"].item() == 24400


def operators_run(model, *inputs):
    with torch.no_grad(), torch.profiler.profile() as trace:
        model(*inputs)
    events = sorted(trace.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.name() for event in events if event.name().startswith("aten::")]


@pytest.mark.parametrize("fused", [False, True])
def test_profiling_changes_neither_outputs_nor_operators(fused):
    if fused:
        inner = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2).eval()
        x = torch.randn(1, 32, 64)
    else:
        inner, (x,) = factories.net()
    outputs = []
    model = nn.Sequential(inner, Does(outputs.append)).eval()
    plain = operators_run(model, x)
    profile = layerprof.profile(model, x, runs=1, warmup=1)
    assert len(outputs) > 5 and all(torch.equal(output, outputs[0]) for output in outputs)
    spans = profile._recording["spans"].filter(counted_operators(profile._recording)).sort("start_ns", "span")
    assert spans["name"].to_list() == plain
    assert ("aten::_transformer_encoder_layer_fwd" in plain) == fused


def test_the_model_is_left_as_it_was_found():
    model = nn.Sequential(nn.ReLU(inplace=True), factories.Net())
    model[1].blocks.eval()
    own_forward = model[1].head.forward = lambda x: x
    model.register_buffer("count", torch.zeros(1))
    model.register_forward_hook(lambda module, inputs, output: module.count.add_(1))
    x = torch.randn(1, 3, 16, 16)
    before = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state(), torch.get_num_threads()
    attributes = [(module.training, set(vars(module))) for module in model.modules()]
    layerprof.profile(model, x, **QUICK)
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state(), torch.get_num_threads()), before)
    assert [(module.training, set(vars(module))) for module in model.modules()] == attributes
    assert model[1].head.forward is own_forward and torch.is_grad_enabled()


def test_a_model_that_raises_is_restored_and_keeps_its_own_error():
    calls = iter(range(4, -1, -1))
    model = nn.Sequential(Does(lambda x: 1 / next(calls)))
    with pytest.raises(layerprof.ModelError) as caught:
        layerprof.profile(model, torch.zeros(1), **QUICK)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert model.training and "forward" not in vars(model[0])


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    rest: dict


def test_keyword_and_nested_inputs_and_structured_outputs():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.join = Does(lambda pair: Pair(pair.first + 1, {"cut": pair.rest["a"][0][:, :2], "none": None}))

        def forward(self, *, pair, scale):
            return {"out": self.join(x=pair).first * scale}

    inputs = {"pair": Pair(torch.ones(2, 3), {"a": [torch.ones(2, 5)]}), "scale": 2}
    profile = layerprof.profile(Model(), inputs, **QUICK)
    assert profile.table().select("name", "input_shapes", "output_shapes").rows()[0] == (
        "join",
        [[2, 3], [2, 5]],
        [[2, 3], [2, 2]],
    )
    assert profile.table("summary")["batch_size"].item() == 2


def test_a_model_that_is_one_leaf_or_has_no_modules():
    assert layerprof.profile(nn.Linear(4, 4), torch.ones(1, 4), **QUICK).table()["name"].to_list() == ["Linear"]
    bare = layerprof.profile(Does(lambda x: (x @ x).relu()), torch.ones(4, 4), **QUICK)
    assert bare.table()["name"].to_list() == ["aten::matmul", "aten::relu"]
    assert layerprof.profile(Does(lambda x: x), torch.ones(1), **QUICK).table().is_empty()


def test_a_layer_that_runs_in_only_some_steps_is_kept():
    class Sometimes(nn.Module):
        def __init__(self):
            super().__init__()
            self.always, self.sometimes, self.calls = nn.ReLU(), nn.Tanh(), 0

        def forward(self, x):
            self.calls += 1
            return self.always(self.sometimes(x) if self.calls % 5 < 2 else x)

    layers = layerprof.profile(Sometimes(), torch.ones(4), runs=15).table()
    assert layers["name"].to_list() == ["sometimes", "always"]
    assert 0 < layers["ran_pct"][0] < 100 == layers["ran_pct"][1]


def test_saving_and_loading_changes_nothing(net, tmp_path):
    net.save(tmp_path / "a.lprof")
    again = layerprof.load(tmp_path / "a.lprof")
    for name in ("summary", "layers", "types", "modules", "operators", "xsp-layers", "xsp-types"):
        polars.testing.assert_frame_equal(again.table(name), net.table(name))


def test_an_exported_program_keeps_its_module_paths(cli, net):
    model, inputs = factories.net()
    torch.export.save(torch.export.export(model.eval(), inputs), cli.folder / "net.pt2")
    cli("run", "net.pt2", "--runs", 2)
    layers = cli.rows("show", "net.lprof")
    assert [(each["name"], each["type"]) for each in layers] == net.table().select("name", "type").rows()


def test_an_exported_program_with_a_dynamic_batch_takes_another(tmp_path):
    program = torch.export.export(
        nn.Sequential(nn.Linear(4, 2)), (torch.ones(2, 4),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    torch.export.save(program, tmp_path / "m.pt2")
    assert layerprof.profile(tmp_path / "m.pt2", batch=5, **QUICK).table()["output_shapes"].to_list() == [[[5, 2]]]


@pytest.mark.filterwarnings("ignore")
def test_torchscript_quantised_normalised_and_lazy_modules():
    def profiled(model, **options):
        return layerprof.profile(model, torch.ones(4, 16), **QUICK, **options)

    plain = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
    assert profiled(torch.jit.script(plain)).table()["name"].to_list() == ["aten::linear", "aten::relu"]
    assert profiled(torch.ao.quantization.quantize_dynamic(plain)).table("modules")["parameter_bytes"][0] >= 16 * 32
    normalised = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(16, 32)))
    assert profiled(normalised).table().select("name", "product_flops").rows() == [("0", 2 * 4 * 16 * 32)]
    assert "backward" in profiled(nn.Sequential(nn.LazyLinear(2)), mode="train").table()["phase"]


def test_the_batch_of_a_model_that_takes_the_sequence_first():
    x = torch.ones(5, 2, 16)
    for inputs in (x, nn.utils.rnn.pack_padded_sequence(x, [5, 2])):
        assert layerprof.profile(nn.GRU(16, 8), inputs, **QUICK).table("summary")["batch_size"].item() == 2


class Planted:
    def __reduce__(self):
        return (open, ("ran", "w"))


def test_pickles_are_not_opened_without_the_flag(cli):
    torch.save(Planted(), cli.folder / "model.pt")
    assert "--allow-pickle" in cli.refused("run", "model.pt")
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(1),)), cli.folder / "clean.pt2")
    with zipfile.ZipFile(cli.folder / "clean.pt2") as clean, zipfile.ZipFile(cli.folder / "bad.pt2", "w") as bad:
        for name in clean.namelist():
            bad.writestr(name, (cli.folder / "model.pt").read_bytes() if "_inputs" in name else clean.read(name))
    assert "--allow-pickle" in cli.refused("run", "bad.pt2")
    assert not (cli.folder / "ran").exists()
    torch.save(nn.Sequential(nn.Linear(4, 2)), cli.folder / "whole.pt")
    cli("run", "whole.pt", "--allow-pickle", "--input", "3x4", "--runs", 2)
    assert cli.rows("show", "whole.lprof")[0]["output_shapes"] == [[3, 2]]


def test_an_embedding_that_rewrites_its_weights_is_restored():
    model = nn.Sequential(nn.Embedding(4, 8, max_norm=0.1))
    before = model[0].weight.clone()
    layerprof.profile(model, torch.tensor([[0, 1]]), device=torch.device("cpu"), **QUICK)
    assert torch.equal(model[0].weight, before)


def test_batch_resizes_only_the_inputs_that_were_exported_dynamic(tmp_path):
    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop = nn.Dropout()

        def forward(self, x, fixed, scale):
            return (self.drop(x) + fixed) * scale[:, None, None]

    batch, examples = {0: torch.export.Dim("batch", max=64)}, (torch.ones(4, 6, 8), torch.ones(6, 8), torch.ones(4))
    torch.export.save(torch.export.export(Offset(), examples, dynamic_shapes=(batch, None, batch)), tmp_path / "m.pt2")
    manifest = layerprof.profile(tmp_path / "m.pt2", batch=2, **QUICK)._recording.manifest
    assert manifest.inputs == ["x=2x6x8:float32", "fixed=6x8:float32", "scale=2:float32"]
    assert any("exported in training mode" in note.text for note in manifest.notes)
