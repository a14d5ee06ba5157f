"""Who holds memory at its peak, when it runs out, and in a snapshot."""

import pickle
import sys

import pytest

import layerprof

RUNS_OUT = """\
import torch
from torch import nn

class Huge(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: torch.empty(2**46) if step == 2 else gradient)

class Wide(nn.Linear):
    def forward(self, x):
        if step == 0 and {phase!r} == "forward":
            torch.empty(2**46)
        return Huge.apply(super().forward(x))

model = nn.Sequential(nn.Linear(512, 512), Wide(512, 512))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(5):
    model(torch.ones(8, 512)).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_failed_allocation_has_its_phase_layer_and_size(cli, phase):
    (cli.folder / "large.py").write_text(RUNS_OUT.format(phase=phase))
    said = cli("record", "--no-report", "-o", "large.lprof", "large.py", status=1).stderr
    first = cli.rows("show", "large.lprof", "--table", "findings")[0]
    assert "RuntimeError" in said and first["finding"] == "out of memory"
    assert f"the {phase} pass" in first["evidence"] and "256 TiB was asked for" in first["evidence"]
    assert "weights 2.00 MiB" in first["evidence"] and (phase == "backward" or "in layer 1" in first["evidence"])


@pytest.mark.parametrize(
    ("name", "peak", "allocated"),
    [("training", 7_021_691_392, 6_816_891_392), ("inference", 1_738_928_128, 1_703_276_544)],
)
def test_a_public_snapshot(public, name, peak, allocated):
    levels = public(f"memory/{name}.pickle.gz")._recording.manifest.memory.levels
    assert (levels.peak_bytes, levels.allocated_bytes) == (peak, allocated)


@pytest.mark.parametrize("content", [pickle.dumps({"segments": [{}]})[:-9], pickle.dumps({"segments": sys.exit})])
def test_a_damaged_or_active_pickle_is_refused(cli, content):
    (cli.folder / "snapshot.pickle").write_bytes(content)
    assert "pickle" in cli.refused("show", "snapshot.pickle")


SEARCHES = """
import torch
model, index = torch.nn.Linear(16, 16), torch.ones(4096, 16)
with torch.no_grad():
    for _ in range(20):
        best = (model(torch.ones(256, 16)) @ index.T).max()
"""


def test_the_peak_has_what_an_inference_loop_makes_of_its_outputs(cli):
    (cli.folder / "s.py").write_text(SEARCHES)
    cli("record", "--no-report", "s.py")
    peak = layerprof.load(cli.folder / "s.lprof").table("summary")["peak_memory_bytes"].item()
    assert peak == pytest.approx(4 * 256 * 4096, rel=0.02)


CLEARS_AFTER_FORWARD = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Linear(256, 256), torch.nn.Linear(256, 4))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(20):
    loss = model(torch.ones(2, 64)).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def test_gradients_that_are_cleared_before_the_backward_pass_are_held_once(cli):
    (cli.folder / "s.py").write_text(CLEARS_AFTER_FORWARD)
    cli("record", "--no-report", "s.py")
    holders = layerprof.load(cli.folder / "s.lprof").table("holders")
    assert holders.filter(kind="gradients")["bytes"].sum() == holders.filter(kind="weights")["bytes"].sum()
