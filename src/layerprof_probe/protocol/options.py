"""Each option of a measurement, declared once. Flags, keywords, plan keys, checks and the request come from here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Declaration:
    default: Any
    help: str
    #: How --help writes its value.
    metavar: str = "N"
    least: int | None = None
    choices: tuple[str, ...] = ()
    #: Earlier names, which still work and are not shown.
    other_flags: tuple[str, ...] = ()
    #: A sweep may list several values.
    is_axis: bool = False
    #: It changes how well a model is measured, but not what is measured.
    is_effort: bool = False
    #: It sets a series of a sweep apart, and has no column of its own.
    labels_series: bool = False
    #: Only the runtimes whose spec lists it can follow it.
    needs_support: bool = False


def _option(default: Any, help: str, metavar: str = "N", **more: Any) -> Any:
    return field(default=default, metadata={"declaration": Declaration(default, help, metavar, **more)})


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the probe, which reports what it chose."""

    input: Sequence[str] = _option(
        (),
        "An input: 1x3x224x224:float32, or a .npy file. Repeat it for each input.",
        "[NAME=]SHAPE|FILE",
        labels_series=True,
    )
    example: str | None = _option(
        None,
        "A sentence, or a text, image or sound file. The model's own processor makes the inputs from it.",
        "TEXT|FILE",
        labels_series=True,
        needs_support=True,
    )
    arg: Sequence[str] = _option(
        (),
        "A keyword for the model's function or class: a Python literal, else text. Repeat it for each.",
        "NAME=VALUE",
        labels_series=True,
    )
    weights: str | None = _option(
        None,
        "A checkpoint to load into the model: safetensors or a state dict. No code in it is run.",
        "FILE",
        labels_series=True,
        needs_support=True,
    )
    fetch: Sequence[str] = _option((), "An output of a frozen graph. Default: those that nothing reads.", "NODE")
    seed: int = _option(0, "The seed of random inputs and weights. Default: 0.", least=0, is_effort=True)
    batch: int | None = _option(
        None, "The batch size. It overrides the first axis of --input. Default: 1.", least=1, is_axis=True
    )
    sequence_length: int = _option(
        128,
        "Tokens in a made-up text input or prompt. Default: 128.",
        least=1,
        other_flags=("--prompt-length",),
        is_axis=True,
        labels_series=True,
    )
    device: str | None = _option(
        None,
        "Where the model runs: cpu, cuda, cuda:1, mps, xpu or a plug-in's. Default: where it already is, or cpu.",
        "DEVICE",
        is_axis=True,
    )
    threads: int | None = _option(
        None, "Threads within an operator. Default: the runtime's choice.", least=1, is_axis=True
    )
    runs: int | None = _option(
        None, "Steps measured in each pass. Default: 20, or fewer for a slow model.", least=1, is_effort=True
    )
    warmup: int | None = _option(None, "Steps run before measuring. Default: 3.", least=0, is_effort=True)
    processes: int = _option(1, "Repeat the measurement in N fresh processes. Default: 1.", least=1, is_effort=True)
    python: str | None = _option(None, "Another Python that has the framework. It does not need layerprof.", "PATH")
    timeout: float | None = _option(
        None, "Stop a process that takes longer, loading included.", "SECONDS", is_effort=True
    )
    mode: str = _option(
        "infer",
        "What a step is. Default: infer.",
        "infer|train|generate",
        choices=("infer", "train", "generate"),
        labels_series=True,
        needs_support=True,
    )
    dtype: str | None = _option(
        None,
        "The type to compute in. The model and its inputs are converted.",
        "float16|bfloat16|float32",
        choices=("float32", "float16", "bfloat16", "half"),
        is_axis=True,
        labels_series=True,
        needs_support=True,
    )
    runtime: str | None = _option(
        None,
        "What runs the model, where several can: onnxruntime (the default) or openvino for an ONNX model.",
        "NAME",
        is_axis=True,
        labels_series=True,
        needs_support=True,
    )
    provider: str | None = _option(
        None,
        "The runtime's execution provider, such as tensorrt or coreml.",
        "NAME",
        is_axis=True,
        labels_series=True,
        needs_support=True,
    )
    option: Sequence[str] = _option(
        (),
        "An option of the runtime or its provider. Repeat it for each.",
        "KEY=VALUE",
        labels_series=True,
        needs_support=True,
    )
    compile: bool = _option(False, "Compile the model, and profile the result.", labels_series=True, needs_support=True)
    new_tokens: int = _option(16, "Tokens to generate in a step. Default: 16.", least=2, labels_series=True)
    trust_remote_code: bool = _option(False, "Run code that comes with a model.", is_effort=True)
    allow_pickle: bool = _option(False, "Open pickled models and weights, which can run code.", is_effort=True)

    def __post_init__(self) -> None:
        if self.dtype == "half":
            object.__setattr__(self, "dtype", "float16")

    @property
    def device_type(self) -> str | None:
        return self.device and self.device.partition(":")[0]

    @property
    def device_index(self) -> int:
        return int((self.device or "").partition(":")[2] or 0)

    def settings(self) -> dict[str, Any]:
        """Those that differ from the defaults, as JSON values."""
        changed = {}
        for name, declared in DECLARED.items():
            value = getattr(self, name)
            if declared.default == ():
                if value:
                    changed[name] = list(value)
            elif value != declared.default:
                changed[name] = value
        return changed


DECLARED: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Options)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
