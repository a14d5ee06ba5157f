"""Loops of less usual shapes: what is taken as a step, and whose time is whose."""

import time

import polars as pl
import pytest
import torch
from torch import nn

import layerprof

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
