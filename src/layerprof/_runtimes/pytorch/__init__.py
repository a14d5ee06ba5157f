"""PyTorch."""

from layerprof_probe.runtimes.pytorch import DATA_LOADER, OWN_RANGES

from ..base.runtime import Format, Runtime
from . import advice, kineto, live, operators, places, serving

RUNTIME = Runtime(
    title="PyTorch",
    separator=".",
    formats=[Format("kineto", kineto.recognises, kineto.read)],
    read_run=live.read,
    operation=operators.operation,
    places=places.places,
    passive_modules=("Identity", "Sequential"),
    sparse_operators=("aten::_nnz", "aten::sparse_dim"),
    attention_products=r"^aten::b(add)?b?mm$",
    data_ranges=DATA_LOADER,
    own_ranges="|".join([OWN_RANGES, *serving.MARKS]),
    advise=advice.advise,
    remedies={
        "too many threads": "Call torch.set_num_threads({cores}), or set OMP_NUM_THREADS={cores}.",
        "ranges": "Use layerprof record on the script, or mark its parts with torch.profiler.record_function.",
        "memory": "Use layerprof run, or torch.profiler's profile_memory=True.",
        "roofline": "Use layerprof run, or record_shapes=True.",
        "graph replay": "For their operators, profile the capture too, with record_shapes=True and with_stack=True, "
        "and run: layerprof import REPLAY CAPTURE -o both.lprof",
        "graph breaks": "Run with TORCH_LOGS=graph_breaks to find the lines, and move prints and .item() out of "
        "forward.",
        "recompiles": "Run with TORCH_LOGS=recompiles to see which guard fails, and keep shapes and Python values "
        "fixed.",
    },
)
