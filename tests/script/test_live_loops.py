"""Loops of less usual shapes: what is taken as a step, and whose time is whose."""

import sys
import traceback

import onnxruntime
import polars as pl
import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerprof
from layerprof_probe.script.functions import Functions
from layerprof_probe.script.sampler import Sample, stack_of

X = torch.ones(2, 8)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))


def step_note(profile):
    return profile._recording.manifest.notes[0].text


def names(profile, phase):
    return set(profile.table("layers").filter(pl.col("phase") == phase)["name"])


@pytest.mark.parametrize("by_keyword", [False, True])
def test_an_optimizers_closure_is_the_users_code(by_keyword):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def closure():
        with torch.profiler.record_function("augment"):
            inputs = X.flip(0)
        loss = model(inputs).sum()
        loss.backward()
        return loss

    with layerprof.record() as recording:
        for _ in range(15):
            loss = optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)
    profile = recording.profile
    assert loss.requires_grad and not optimizer._optimizer_step_pre_hooks
    assert "(1 × SGD.step(), 1 × call of model, 1 × backward pass)" in step_note(profile)
    assert names(profile, "forward") == {"0", "1", "2"} and names(profile, "optimizer") == {"aten::add_"}
    augment = profile.table("ranges").filter(name="augment")
    assert augment["self_us"].item() == augment["duration_us"].item() > 0


def test_training_with_no_optimizer_has_its_backward_pass_by_layer():
    model = mlp()
    with layerprof.record() as recording:
        for _ in range(15):
            model(X).sum().backward()
            model.zero_grad()
    assert "from one backward pass to the next" in step_note(recording.profile)
    assert {"0", "1", "2"} <= names(recording.profile, "backward")


def test_the_note_gives_the_range_of_calls_where_steps_differ():
    policy = mlp()
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for episode in range(15):
            sum(policy(X).sum() for _ in range(2 + episode % 4)).backward()
            optimizer.step()
    assert "(2 to 5 × call of policy, 1 × backward pass, 1 × SGD.step())" in step_note(recording.profile)


def test_a_single_generation_says_that_its_steps_are_tokens():
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval()
    with layerprof.record() as recording:
        model.generate(torch.ones(1, 5, dtype=torch.long), max_new_tokens=12, pad_token_id=0)
    assert "from one call of model for a token to the next" in step_note(recording.profile)


def test_generations_between_training_steps_are_whole_calls_from_the_first():
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=None)
    model, ids = transformers.GPT2LMHeadModel(config), torch.ones(1, 5, dtype=torch.long)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for step in range(1, 31):
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            if step % 10 == 5:
                model.generate(ids, max_new_tokens=12, pad_token_id=0)
    assert recording.profile.table("loop").filter(kind="calls")["calls"].item() in (2, 3)


def test_one_late_run_of_many_calls_makes_no_inner_loop():
    policy = mlp()
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for step in range(30):
            with torch.no_grad():
                [policy(X) for _ in range(9 if step == 15 else 4)]
            policy(X).sum().backward()
            optimizer.step()
    assert "inner calls" not in recording.profile.table("loop")["kind"]


def test_a_rollout_of_two_models_says_that_it_counts_both():
    actor, critic = mlp(), mlp()
    optimizer = torch.optim.SGD(actor.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for step in range(30):
            for _ in range(10 if step % 10 == 5 else 0):
                with torch.no_grad():
                    actor(X), critic(X)
            actor(X).sum().backward()
            optimizer.step()
    name = recording.profile.table("loop").filter(kind="calls")["name"].item()
    assert name == "calls of actor, and of 1 other model"


@pytest.mark.parametrize("has_module", [False, True])
def test_a_forward_pass_that_cannot_be_seen_gets_a_warning(has_module):
    layer = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for _ in range(10):
            (layer(X) if has_module else X @ layer.weight).sum().backward()
            optimizer.step()
    assert any("No model's call was seen" in each for each in recording.profile.warnings) != has_module


@pytest.mark.parametrize(("from_bytes", "second"), [(False, "wide"), (True, "session#1")])
def test_sessions_that_go_by_one_name_keep_their_own_layers(tmp_path, from_bytes, second):
    class Stage:
        def __init__(self, name, width):
            file = tmp_path / f"{name}.onnx"
            torch.onnx.export(nn.Linear(8, width), (X,), file, input_names=["x"], dynamo=False)
            self.session = onnxruntime.InferenceSession(file.read_bytes() if from_bytes else file)

        def run(self):
            self.session.run(None, {"x": X.numpy()})

    narrow, wide = Stage("narrow", 4), Stage("wide", 16)
    with layerprof.record() as recording:
        for _ in range(15):
            narrow.run()
            wide.run()
    flops = dict(recording.profile.table("layers").select("name", "product_flops").rows())
    assert flops == {"/session/Gemm": 2 * 2 * 8 * 4, f"/{second}/Gemm": 2 * 2 * 8 * 16}


def test_a_direct_call_of_forward_is_the_models_call():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))

        def forward(net, x):
            for block in net.blocks:
                x = block(x)
            return x

    model = Net()
    with layerprof.record() as recording:
        for _ in range(15):
            model.forward(X)
    assert "(1 × call of model)" in step_note(recording.profile)


def test_what_wraps_a_data_loader_is_not_given_its_time():
    def stack():
        return stack_of(frame for frame, _ in traceback.walk_stack(sys._getframe(1)))

    def decode(batch):
        return stack()

    def progress(batches):
        yield from batches

    sampled = next(progress(torch.utils.data.DataLoader([0], collate_fn=decode)))
    waiting = sampled[: [frame.code.co_name for frame in sampled].index("fetch")]
    samples = [Sample(sampled, "DataLoader", 0, 5), Sample(waiting, "DataLoader", 0, 7)]
    rows = Functions({frame.code for frame in stack()}, samples).times(samples)
    assert [(row.name.split(".")[-1], row.duration_ns) for row in rows] == [("decode", 5)]


JOINS_THE_STEPS = """\
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(60):
    if step >= 10:
        with torch.no_grad():
            model(torch.ones(1, 4))
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
"""


def test_a_call_that_later_comes_in_every_step_has_no_row_for_its_first_time(cli):
    (cli.folder / "s.py").write_text(JOINS_THE_STEPS)
    cli("record", "--no-report", "s.py")
    assert "calls" not in layerprof.load(cli.folder / "s.lprof").table("loop")["kind"]


def trained(model, between=lambda step: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with layerprof.record() as recording:
        for step in range(25):
            model(X).sum().backward()
            optimizer.step()
            between(step)
    return recording.profile


def test_a_module_that_a_rarely_called_model_shares_is_named_by_the_one_in_the_step():
    model = nn.Sequential(mlp(), nn.Linear(8, 8))
    other = nn.Sequential(nn.ReLU(), model[0])
    profile = trained(model, torch.no_grad()(lambda step: step == 12 and other(X)))
    assert {"0.0", "0.1", "0.2", "1"} <= names(profile, "forward")


def test_a_parametrized_weight_is_part_of_its_layer_though_it_is_read_outside_the_model():
    with layerprof.record() as recording:
        model = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), nn.ReLU())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(25):
            (model(X).sum() + model[0].weight.sum()).backward()
            optimizer.step()
    assert {each for each in names(recording.profile, "forward") if not each.startswith("aten::")} == {"0", "1"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_layer_has_the_line_of_its_forward_call(reentrant):
    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    layers = trained(Net(nn.Linear(8, 8), mlp())).table("layers").filter(name="1.0")
    assert layers.height == 3
    assert {each.rpartition(":")[2] for each in layers["location"]} == {str(Net.forward.__code__.co_firstlineno + 1)}
