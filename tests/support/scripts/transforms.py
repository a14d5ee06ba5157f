"""Saves, copies, scripts, traces, exports and compiles its model in the middle of training, under every pass."""

import copy
import io

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        with torch.autograd.profiler.record_function("inner"):
            return self.down(self.up(x).relu())


def reloaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def compiled(model):
    def count(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph

    torch.compiler.reset()
    return torch.compile(model, backend=count, fullgraph=True)


torch.manual_seed(0)
model, x, graphs, results = Net(), torch.randn(4, 8), [], []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
forms = [
    copy.deepcopy,
    reloaded,
    torch.jit.script,
    lambda model: torch.jit.trace(model, x),
    lambda model: torch.export.export(model, (x,)).module(),
    compiled,
]
for step in range(40):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    if step in range(2, 32):
        other = forms[step % len(forms)](model)
    optimizer.step()
    if step in range(2, 32):
        results.append(round(other(x).sum().item(), 5))
print(graphs, results)
