"""Models that keep state, route, copy themselves and start threads."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import torch
import transformers as hf
from factories import Calls
from places import FACTORIES
from torch import nn

import layerprof
from layerprof._analysis.tables import summary
from layerprof_probe.protocol.messages import Pattern, Variation
from layerprof_probe.runtimes.pytorch import recorder

WIDTH = 32
PLAIN_CALL = nn.Module.__call__


def linear():
    return nn.Linear(WIDTH, WIDTH, bias=False)


def flops(rows):
    return 2 * rows * WIDTH * WIDTH


def measured(forward, rows=4, options=None, **parts):
    profile = layerprof.profile(Calls(forward, **parts), torch.ones(rows, WIDTH), **(options or {}))
    return profile, {row["name"]: row for row in profile.table().to_dicts()}


def plain_mean_us(profile):
    steps = profile._recording["steps"].filter(~pl.col("warmup"), pl.col("pass") == "latency")
    return steps["duration_ns"].mean() / 1000


@pytest.mark.parametrize(("period", "first"), [(2, 0), (2, 1), (3, 1), (4, 3), (7, 0), (7, 5)])
def test_a_layer_that_runs_now_and_then_is_weighted_by_its_share(period, first):
    def forward(self, x):
        self.count += 1
        return self.light(x) if self.count % period else self.heavy(self.light(x))

    profile, layers = measured(forward, light=linear(), heavy=linear(), count=first)
    summary = profile.table("summary").row(0, named=True)
    assert summary["steps"] == -(-20 // period) * period
    assert summary["latency_us"] == pytest.approx(plain_mean_us(profile))
    assert layers["heavy"]["ran_pct"] == pytest.approx(100 / period)
    assert layers["heavy"]["flops"] == pytest.approx(flops(4) / period)
    assert (layers["heavy"]["output_shapes"], layers["heavy"]["allocated_bytes"]) == ([[4, WIDTH]], 16 * WIDTH)
    said = " ".join(profile.warnings)
    assert f"repeat every {period} calls" in said and "noisy" not in said


def test_a_period_is_seen_in_shapes_alone_and_in_bare_operators():
    def shapes(self, x):
        self.count += 1
        return self.net(x[: 1 + self.count % 3])

    def operators(self, x):
        self.count += 1
        return x.sin() if self.count % 2 else x

    profile, layers = measured(shapes, net=linear(), count=0)
    assert layers["net"]["flops"] == pytest.approx(flops(2)) and "every 3 calls" in profile.warnings[0]
    profile, layers = measured(operators, count=0)
    assert layers["aten::sin"]["ran_pct"] == 50 and "every 2 calls" in profile.warnings[0]


def test_growing_work_has_flops_and_shapes_that_belong_together():
    def forward(self, x):
        self.cache = torch.cat([self.cache, x])
        return self.net(self.cache)

    profile, layers = measured(forward, net=linear(), cache=torch.ones(0, WIDTH))
    [[rows, _]] = layers["net"]["input_shapes"]
    assert layers["net"]["flops"] == flops(rows) and layers["aten::cat"]["output_shapes"] == [[rows, WIDTH]]
    assert "grows from step to step" in profile.warnings[0] and "noisy" not in " ".join(profile.warnings)


def test_each_expert_that_was_timed_has_shapes_and_flops():
    def forward(self, x):
        return self.experts[int(torch.randint(12, ()))](x)

    profile, layers = measured(forward, experts=nn.ModuleList(linear() for _ in range(12)))
    experts = [row for name, row in layers.items() if name.startswith("experts")]
    assert len(experts) > 5 and sum(row["flops"] for row in experts) == pytest.approx(flops(4))
    assert all(row["output_shapes"] == [[4, WIDTH]] for row in experts)
    assert "routing varies" in profile.warnings[0]


def test_a_copy_or_a_pickle_of_a_module_is_a_plain_one():
    copies = []

    def forward(self, x):
        torch.save(self.net, io.BytesIO())
        copies[:] = [copy.deepcopy(self.net), pickle.loads(pickle.dumps(self.net))]
        for twin in copies:
            twin.weight.data.zero_()
            assert not twin(x).any() and not twin.forward(x).any()
        return self.net(x)

    _, layers = measured(forward, net=linear(), options={"runs": 2})
    assert layers["net"]["flops"] == flops(4)
    assert all(vars(twin).keys() == vars(linear()).keys() for twin in copies)
    assert nn.Module.__call__ is PLAIN_CALL


def test_a_forward_that_is_called_directly_is_still_a_layer():
    plain = nn.Linear.forward
    profile, _ = measured(lambda self, x: self.b(self.a.forward(self.a(x))), a=linear(), b=linear())
    assert profile.table().select("name", "flops").rows() == [("a", flops(4)), ("a", flops(4)), ("b", flops(4))]
    assert nn.Linear.forward is plain


def test_a_module_in_another_thread_keeps_its_shapes_and_flops():
    def forward(self, x):
        with ThreadPoolExecutor(1) as pool:
            return self.second(pool.submit(self.first, x[:2]).result())

    profile, layers = measured(forward, first=linear(), second=linear())
    for name in ("first", "second"):
        assert (layers[name]["flops"], layers[name]["output_shapes"]) == (flops(2), [[2, WIDTH]])
    assert (layers["first"]["allocated_bytes"], layers["second"]["allocated_bytes"]) == (None, 8 * WIDTH)
    assert "another thread (first)" in profile.warnings[0]


def test_each_step_gets_fresh_containers():
    def forward(self, batch, seen):
        seen.append(1)
        assert len(seen) == 1
        return self.net(batch.pop("x"))

    batch = {"x": torch.ones(4, WIDTH)}
    assert layerprof.profile(Calls(forward, net=linear()), (batch, []), runs=2).table()["name"].to_list() == ["net"]
    assert "x" in batch


def test_a_factory_may_spawn_workers_that_need_its_classes():
    assert layerprof.profile(f"{FACTORIES}:spawns_workers", runs=1).table()["input_shapes"].to_list() == [[[4, 3]]]


def test_torchscript_modules_have_no_time_and_its_file_is_named(cli):
    model = torch.jit.script(nn.Sequential(linear(), linear()))
    modules = layerprof.profile(model, torch.ones(4, WIDTH), runs=2).table("modules")
    assert modules.filter(type="Linear").select("name", "duration_us").rows() == [("0", None), ("1", None)]
    model.save(cli.folder / "scripted.pt")
    message = cli.refused("run", "scripted.pt")
    assert "TorchScript" in message and "--allow-pickle" in message and "damaged" not in message
    options = {"input": f"4x{WIDTH}", "allow_pickle": True, "runs": 1}
    assert layerprof.profile(cli.folder / "scripted.pt", **options).table("summary")["flops"].item() == 2 * flops(4)


def language_model(**more):
    torch.manual_seed(0)
    config = hf.GPT2Config(n_embd=16, n_head=2, n_layer=1, vocab_size=333, bos_token_id=0, eos_token_id=1, **more)
    return hf.GPT2LMHeadModel(config).eval(), {"input_ids": torch.randint(5, 99, (1, 8))}


@pytest.mark.parametrize("stops_early", [False, True])
def test_generation_adds_no_work_over_the_vocabulary(stops_early):
    model, inputs = language_model()
    if stops_early:
        model.generation_config.eos_token_id = int(model.generate(**inputs, max_new_tokens=1)[0, -1])
    profile = layerprof.profile(model, inputs, mode="generate", new_tokens=5, runs=2)
    layers = profile.table()
    assert "333" not in str(layers.filter(type="aten::isin")["input_shapes"].to_list())
    assert layers.filter(name="lm_head", phase="decode")["flops"].item() == 4 * 2 * 16 * 333
    assert any("end of text" in note.text for note in profile._recording.manifest.notes) == stops_early


def test_a_generation_that_is_recorded_in_pieces_gives_the_same_figures(monkeypatch):
    model, inputs = language_model()

    def profile():
        return layerprof.profile(model, inputs, mode="generate", new_tokens=12, runs=1)

    whole = profile()
    monkeypatch.setattr(recorder, "CALLS_IN_A_PIECE", 50)
    pieces = profile()
    assert pieces.table("kernels").is_empty()
    for table, columns in (
        ("layers", ["name", "phase", "flops", "allocated_bytes", "in_use_bytes"]),
        ("operators", ["name", "calls"]),
    ):
        assert (
            pieces.table(table).select(columns).sort(columns).equals(whole.table(table).select(columns).sort(columns))
        )
    assert pieces.table("summary")["peak_memory_bytes"].item() == whole.table("summary")["peak_memory_bytes"].item()


@pytest.mark.parametrize("period", [None, 3])
def test_few_scattered_runs_give_no_impossible_bound(period):
    recording = measured(lambda self, x: self.net(x), net=linear(), options={"runs": 3})[0]._recording
    recording.manifest.variation = Variation(Pattern.PERIODIC if period else Pattern.SAME, period)
    is_plain = ~pl.col("warmup") & (pl.col("pass") == "latency")
    slow = (
        pl.when(is_plain)
        .then(2 * 10**9 + (is_plain.cum_sum() == 3).cast(pl.Int64) * 4 * 10**9)
        .otherwise("duration_ns")
    )
    recording = recording.replace(steps=recording["steps"].with_columns(duration_ns=slow))
    found = summary.figures(recording)
    assert 1e6 < found.latency_low_us < found.latency_us < found.latency_high_us


PADDED = """
import torch

def net():
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    inputs = {"src": torch.ones(1, 9, 128), "src_key_padding_mask": torch.zeros(1, 9) > 0}
    return torch.nn.TransformerEncoder(layer, 2), inputs
"""


def test_nested_tensors_do_not_crash_the_process(cli):
    (cli.folder / "padded.py").write_text(PADDED)
    cli("run", "padded.py:net", "--runs", 2, "--threads", 1, "--no-report", "-o", "p.lprof")
    assert {"layers.0", "layers.1"} <= {row["name"].partition("/")[0] for row in cli.rows("show", "p.lprof")}
