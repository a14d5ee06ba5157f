"""PyTorch."""

from ..base.runtime import Format, Runtime
from . import kineto, live, operators

RUNTIME = Runtime(
    title="PyTorch",
    separator=".",
    formats=[Format("kineto", kineto.recognises, kineto.read)],
    read_run=live.read,
    operation=operators.operation,
    passive_modules=("Identity", "Sequential"),
    sparse_operators=("aten::_nnz", "aten::sparse_dim"),
    remedies={
        "memory": "Use layerprof run, or torch.profiler's profile_memory=True.",
        "roofline": "Use layerprof run, or record_shapes=True.",
        "host-bound": "Use a larger batch, CUDA graphs or torch.compile, and keep data loading and .item() out of the "
        "step.",
        "graph breaks": "Run with TORCH_LOGS=graph_breaks to find the lines, and move prints and .item() out of "
        "forward.",
        "recompiles": "Run with TORCH_LOGS=recompiles to see which guard fails, and keep shapes and Python values "
        "fixed.",
    },
)
