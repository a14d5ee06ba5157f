"""From a MODEL string or a live object to the adapter that can run it."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .adapter import Adapter
from .request import REMEDIES, Refusal, Request, first_line, require

#: Each runtime's package, and the module here whose `open_adapter` drives it.
ADAPTERS = {"torch": "pytorch.adapter", "onnxruntime": "ort", "tensorflow": "tf.adapter", "mxnet": "mx.adapter"}
PREFIXES = {"hf": "torch", "keras": "tensorflow", "gluoncv": "mxnet"}
SUFFIXES = {
    "onnxruntime": (".onnx",),
    "torch": (".pt2", ".pt", ".pth", ".bin", ".ckpt", ".pkl"),
    "tensorflow": (".keras", ".h5", ".hdf5", ".pb", ".pbtxt"),
    "mxnet": ("-symbol.json",),
}
FOLDER_MARKERS = {"saved_model.pb": "tensorflow", "saved_model.pbtxt": "tensorflow", "config.json": "torch"}
#: The top-level packages that a live model's classes come from.
CLASSES = {"torch": "torch", "tensorflow": "tensorflow", "keras": "tensorflow", "mxnet": "mxnet"}
#: MXNet reads these once, so they are set before a factory can import it. With them it runs each of the graph's
#: operators by itself and in order, which is what lets its trace be joined to the graph.
SERIAL_MXNET = {
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "MXNET_EXEC_BULK_EXEC_INFERENCE": "0",
    "MXNET_ELIMINATE_COMMON_EXPR": "0",
}

DEMO = "demo"
KINDS = (
    "a .onnx, .pt2, .keras, .h5, .pb or -symbol.json file, a SavedModel, hf:ORG/NAME, keras:NAME, gluoncv:NAME, "
    "FILE.py:FUNCTION or demo"
)
WEIGHTS_ONLY = (
    "holds weights (a state dict) but not the model that uses them. Write a function that builds the model, loads the "
    "weights and returns (model, inputs), and run it as FILE.py:FUNCTION."
)


@dataclass(frozen=True)
class Live:
    """A model in memory, with a tuple or dict of inputs, or None where the request describes them."""

    model: Any
    inputs: Any = None
    #: The batch size that the inputs were made for, where the maker said so.
    batch: int | None = None
    #: For training: a function of the model's output, and a torch.optim.Optimizer.
    loss: Any = None
    optimizer: Any = None


def open_adapter(request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> Adapter:
    if live is None and (file := factory_file(request.model)):
        live = _from_factory(file, request.model.rpartition(":")[2], request)
    package = _runtime_of_name(request.model) if live is None else _runtime_of_object(live.model)
    _check_options(request, package)
    require(package)
    return importlib.import_module(f"{__package__}.{ADAPTERS[package]}").open_adapter(request, live, folder, cleanup)


def factory_file(model: str) -> Path | None:
    """The file of a MODEL that is FILE.py:FUNCTION."""
    file = model.rpartition(":")[0]
    return Path(file) if file.lower().endswith(".py") else None


def check_without_loading(request: Request) -> None:
    """Refuse what is known from the MODEL string alone to be bad usage."""
    if not factory_file(request.model):
        _check_options(request, "onnxruntime" if request.model == DEMO else _runtime_of_name(request.model))


def _check_options(request: Request, package: str) -> None:
    only_torch = {
        f"--mode {request.mode}": request.mode != "infer",
        "--compile": request.compile,
        "--dtype": request.dtype,
    }
    for option, is_given in only_torch.items():
        if is_given and package != "torch":
            raise Refusal(f"{option} is for PyTorch models, and this one runs on {package}. Leave it out.")


def _runtime_of_name(model: str) -> str:
    prefix, colon, _ = model.partition(":")
    path = Path(model)
    suffix = path.suffix.lower()
    if colon and prefix in PREFIXES:
        return "onnxruntime" if suffix == ".onnx" else PREFIXES[prefix]
    if not path.exists():
        raise Refusal(f"There is no file or folder {model}. MODEL is {KINDS}.")
    if path.is_dir():
        package = next((package for name, package in FOLDER_MARKERS.items() if (path / name).exists()), None)
    else:
        package = next((package for package, ends in SUFFIXES.items() if model.lower().endswith(ends)), None)
    if package:
        return package
    if suffix == ".py":
        raise Refusal(f"Name the function that returns (model, inputs), as {model}:FUNCTION.")
    if suffix == ".safetensors":
        raise Refusal(f"{model} {WEIGHTS_ONLY}")
    raise Refusal(f"{model} is not a model that layerprof can run. MODEL is {KINDS}. For a trace, use layerprof show.")


def _runtime_of_object(model: Any) -> str:
    if isinstance(model, Mapping):
        raise Refusal(f"What was given as the model {WEIGHTS_ONLY}")
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    for name, package in CLASSES.items():
        if name in packages:
            return package
    raise Refusal(
        f"A {type(model).__name__} is not a model that layerprof can run. Give a torch.nn.Module, a Keras model, "
        "a tf.function, a Gluon block, or the path of an ONNX file."
    )


def _from_factory(file: Path, name: str, request: Request) -> Live:
    if not file.is_file():
        raise Refusal(f"There is no file {file}. Check the path before the colon.")
    sys.path.insert(0, str(file.resolve().parent))
    # Under its own name the file could hide a package: transformers imports one called `kernels`.
    spec = importlib.util.spec_from_file_location("layerprof_factory", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return _call_factory(module, file, name, request)
    except ModuleNotFoundError as error:
        if error.name in REMEDIES:
            require(error.name)
        raise


def _call_factory(module: Any, file: Path, name: str, request: Request) -> Live:
    factory = getattr(module, name, None)
    if not callable(factory):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise Refusal(f"{file} has no function {name}. It defines: {', '.join(own) or 'nothing'}.")
    signature = inspect.signature(factory)
    arguments = {"batch_size": request.batch or 1} if "batch_size" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise Refusal(f"{name} is passed only batch_size ({first_line(error)}). Give the rest defaults.") from None
    made = factory(**arguments)
    if isinstance(made, Mapping):
        raise Refusal(f"What {name} returned {WEIGHTS_ONLY}")
    if not isinstance(made, (tuple, list)) or not 2 <= len(made) <= 4:
        raise Refusal(
            f"{name} returned a {type(made).__name__}. It must return (model, inputs), and for training may add a "
            "loss and an optimizer."
        )
    return Live(made[0], made[1], arguments.get("batch_size"), *made[2:])
