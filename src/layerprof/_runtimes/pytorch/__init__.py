"""PyTorch."""

from layerprof_probe.runtimes.pytorch import DATA_LOADER, OWN_RANGES

from ..base.runtime import Format, Runtime
from . import advice, key_averages, kineto, live, names, operators, places, script_tuning, serving, snapshot, tuning

RUNTIME = Runtime(
    title="PyTorch",
    separator=".",
    formats=[
        Format("kineto", kineto.recognises, kineto.read),
        Format("snapshot", snapshot.recognises, snapshot.read),
        Format("key-averages", key_averages.recognises, key_averages.read, printed_by="key_averages().table()"),
    ],
    read_run=live.read,
    operation=operators.operation,
    places=places.places,
    passive_modules=("Identity", "Sequential"),
    sparse_operators=("aten::_nnz", "aten::sparse_dim"),
    hook_callers=r"^autograd::engine::",
    attention_products=r"^aten::b(add)?b?mm$",
    waiting_operators=names.WAITS,
    data_ranges=DATA_LOADER,
    data_range_name="DataLoader",
    own_ranges="|".join([OWN_RANGES, *serving.MARKS]),
    advise=advice.advise,
    remedies=advice.REMEDIES,
    script_ideas=script_tuning.ideas,
    tuner=tuning.TUNER,
    how_to_capture=advice.HOW_TO_CAPTURE,
)
