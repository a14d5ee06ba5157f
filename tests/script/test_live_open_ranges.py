"""PyTorch corrupts its heap if a range begins in one run of its profiler and ends in another.

That only now and then crashes, so these scripts watch for the cause: a trace says which ranges were open at its end.
"""

import json
import subprocess
import sys

import pytest

import layerprof

WATCHED = """
import atexit, json, torch
from torch.autograd.profiler import profile, record_function
left_open, crossed, runs = [], [], []
save, start = profile.export_chrome_trace, profile._start_trace

def saving(self, path):
    save(self, path)
    events = [each for each in json.load(open(path))["traceEvents"] if each["ph"] == "X"]
    left_open.extend(each["name"] for each in events if "finished" in each.get("args", {}))

def starting(self):
    runs.append(1)
    crossed.extend(left_open)
    start(self)

profile.export_chrome_trace, profile._start_trace = saving, starting
atexit.register(lambda: print(json.dumps([len(runs), crossed])))
first, second, x = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4), torch.ones(2, 4, requires_grad=True)
"""
# The profiler starts at the first model's call, and starts again as the second's ends the step.
STEPS = {
    "the user's range": """
def step():
    y = first(x)
    with record_function("last"):
        second(y)
""",
    "a range as a decorator": """
@record_function("last")
def last(y):
    second(y)
def step():
    last(first(x))
""",
    "a reentrant checkpoint": """
from torch.utils.checkpoint import checkpoint
def step():
    checkpoint(second, first(x), use_reentrant=True)
""",
    "a custom operator": """
@torch.library.custom_op("mine::last", mutates_args=())
def last(y: torch.Tensor) -> torch.Tensor:
    return second(y)
def step():
    last(first(x).detach())
""",
    "a class that is pickled by value": """
import cloudpickle
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = first
    def forward(self, x):
        return self.inner(x)
net = Net()
def step():
    net.forward(x)
    cloudpickle.loads(cloudpickle.dumps(net)).forward(x)
""",
}


@pytest.mark.parametrize("case", STEPS)
def test_no_range_lasts_from_one_run_of_the_profiler_into_another(cli, case):
    loop = "for _ in range(20):\n    step()\n    left_open.clear()\n"
    (cli.folder / "s.py").write_text(WATCHED + STEPS[case] + loop)
    runs, crossed = json.loads(cli("record", "--no-report", "s.py").stdout.splitlines()[0])
    assert runs >= 2 and not crossed
    assert layerprof.load(cli.folder / "s.lprof").table("layers")["flops"].max() > 0


def test_nor_from_one_piece_of_a_long_generation_into_the_next(tmp_path):
    generation = """
import layerprof, transformers
class Marked(transformers.GPT2LMHeadModel):
    def generate(self, *args, **kwargs):
        with record_function("all tokens"):
            result = super().generate(*args, **kwargs)
        left_open.clear()
        return result
from layerprof_probe.runtimes.pytorch import recorder
recorder.CALLS_IN_A_PIECE = 20
model = Marked(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16)).eval()
layerprof.profile(model, {"input_ids": torch.ones(1, 4, dtype=torch.long)}, mode="generate", new_tokens=6, runs=1)
"""
    (tmp_path / "s.py").write_text(WATCHED + generation)
    done = subprocess.run([sys.executable, "s.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs, crossed = json.loads(done.stdout)
    assert runs >= 6 and not crossed
