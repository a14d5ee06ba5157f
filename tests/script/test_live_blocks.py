"""`layerprof.record` and `layerprof.profile` on code in this process."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
import transformers
from torch import nn

import layerprof

X = torch.ones(2, 8)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))


def step_note(profile):
    return profile._recording.manifest.notes[0].text


def forward(profile):
    return profile.table("layers").filter(pl.col("phase") == "forward")


def switches():
    profiler = torch.autograd.profiler
    patched = [nn.Module.__call__, torch.autograd.backward, torch.autograd.grad, onnxruntime.InferenceSession.run]
    patched += [profiler.record_function.__enter__, profiler.record_function.__exit__, profiler.profile.__exit__]
    patched += [profiler.profile._prepare_trace, transformers.GenerationMixin.generate]
    threads = [each for each in threading.enumerate() if each.name == "layerprof"]
    return patched, list(sys.meta_path), sys.getswitchinterval(), threads, torch.autograd._profiler_enabled()


@pytest.fixture
def session(tmp_path):
    def of(name):
        torch.onnx.export(mlp(), (X,), tmp_path / f"{name}.onnx", input_names=["x"], dynamo=False)
        return onnxruntime.InferenceSession(tmp_path / f"{name}.onnx")

    return of


def test_nothing_stays_switched_on_after_the_recorded_steps():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    before, seen = switches(), []
    with layerprof.record(skip=2, steps=10) as recording:
        for _ in range(15):
            model(X).sum().backward()
            optimizer.step()
            seen.append(switches() == before)
    assert seen == [False] * 11 + [True] * 4
    assert forward(recording.profile)["name"].to_list() == ["0", "1", "2"]


def test_two_optimizers_make_one_step_and_models_go_by_their_names():
    generator, critic = mlp(), mlp()
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.01) for each in (critic, generator)]
    with layerprof.record() as recording:
        for _ in range(20):
            critic(generator(X).detach()).mean().backward()
            optimizers[0].step()
            critic(generator(X)).mean().backward()
            optimizers[1].step()
    assert "2 × call of generator, 2 × call of critic, 2 × backward pass, 2 × SGD.step()" in step_note(
        recording.profile
    )
    assert forward(recording.profile).filter(name="critic.0")["product_flops"].item() == 2 * (2 * 2 * 8 * 16)


def test_transforms_and_losses_that_are_modules_do_not_end_a_step():
    model, transform, loss = mlp().eval(), nn.Sequential(nn.Tanh()), nn.MSELoss()
    with layerprof.record() as recording, torch.no_grad():
        for _ in range(20):
            loss(model(torch.stack([transform(row) for row in X])), X)
    assert "from one call of model to the next" in step_note(recording.profile)
    assert "18 were recorded" in step_note(recording.profile)


def test_a_generation_is_one_step_with_its_phases():
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval()
    with layerprof.record() as recording:
        for _ in range(12):
            model.generate(torch.ones(1, 5, dtype=torch.long), max_new_tokens=4, pad_token_id=0)
    assert "from one call of model.generate to the next" in step_note(recording.profile)
    head = recording.profile.table("layers").filter(name="lm_head")
    assert dict(head.select("phase", "product_flops").rows()) == {"prefill": 2 * 16 * 32, "decode": 3 * 2 * 16 * 32}


def test_sessions_and_a_module_share_a_step(session):
    encoder, decoder, head = session("a"), session("b"), nn.Sequential(nn.Linear(8, 4))
    with layerprof.record() as recording:
        for _ in range(20):
            hidden = encoder.run(None, {"x": X.numpy()})[0]
            for _ in range(3):
                hidden = decoder.run(None, {"x": hidden})[0]
            head(torch.from_numpy(hidden))
    layers = recording.profile.table("layers")
    flops = {
        name: layers.filter(pl.col("name").str.contains(name))["product_flops"].sum()
        for name in ("encoder", "decoder", "^0")
    }
    assert flops == {"encoder": 1024, "decoder": 3 * 1024, "^0": 128}
    assert layers["allocated_bytes"].null_count() == 0


def test_a_session_is_left_with_its_own_results_and_options(session):
    own = session("a")
    expected = own.run(None, {"x": X.numpy()})[0]
    with layerprof.record() as recording:
        results = [own.run(None, {"x": X.numpy()})[0] for _ in range(20)]
    assert all(np.array_equal(each, expected) for each in results)
    assert not own._sess.session_options.enable_profiling
    assert recording.profile.table("summary")["flops"].item() >= 1024


def test_a_session_with_bound_inputs_is_one_layer(session):
    own = session("a")
    binding = own.io_binding()
    binding.bind_cpu_input("x", X.numpy())
    binding.bind_output(own.get_outputs()[0].name)
    with layerprof.record() as recording:
        for _ in range(20):
            own.run_with_iobinding(binding)
    assert recording.profile.table("layers")["name"].to_list() == ["(session)"]
    assert any("is one layer" in each for each in recording.profile.warnings)


@pytest.mark.parametrize("calls", [3, 30])
def test_the_users_own_marks_are_the_steps(calls):
    model = mlp()
    with layerprof.record(steps=10) as recording:
        for _ in range(14):
            for _ in range(calls):
                model(X)
            recording.step()
    assert f"({calls} × call of model)" in step_note(recording.profile)


def test_a_servers_requests_in_other_threads_are_the_steps():
    model = mlp().eval()
    with layerprof.record() as recording, ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            pool.submit(model, X).result()
    assert "in a worker thread" in step_note(recording.profile)
    assert forward(recording.profile)["product_flops"].to_list() == [512, 0, 512]


def test_any_function_that_runs_models_can_be_profiled():
    first, second = mlp(), mlp()

    def both(x, scale):
        return second(first(x * scale))

    profile = layerprof.profile(both, {"x": X, "scale": 2}, runs=5)
    assert profile.table("summary").select("model", "steps").row(0) == ("both", 5)
    assert forward(profile)["name"].to_list() == [
        f"{name}.{place}" for name in ("first", "second") for place in range(3)
    ]
    with pytest.raises(layerprof.InputError, match="model was seen"):
        layerprof.profile(lambda: None)
    with pytest.raises(layerprof.ModelError, match="TypeError"):
        layerprof.profile(both, X)
    with pytest.raises(layerprof.InputError, match="takes no batch"):
        layerprof.profile(both, (X, 1), batch=2)


def test_a_block_with_no_steps_raises_only_when_its_profile_is_asked_for():
    with layerprof.record() as recording, pytest.raises(layerprof.InputError, match="already under way"):
        layerprof.record().__enter__()
    with pytest.raises(layerprof.InputError, match="model was seen"):
        _ = recording.profile


@pytest.mark.parametrize("is_on", [False, True])
def test_anomaly_detection_is_named_once(is_on):
    model = mlp()
    with layerprof.record(skip=1, steps=6) as recording, torch.autograd.set_detect_anomaly(is_on):
        for _ in range(8):
            model(X).sum().backward()
    assert sum("anomaly detection is on" in each for each in recording.profile.warnings) == is_on
