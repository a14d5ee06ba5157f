"""The roof of a profile's device: measured, stated by the user, or looked up by the GPU's name."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

from .._model.errors import InputError, unknown
from .._model.manifest import ANY_PRECISION, Manifest, Peaks

#: A slice of a GPU, or a virtual one, has some unknown part of its peaks.
_SHARE = re.compile(r"(?i)\bMIG\b|\bGRID\b|-\d+[QCAB]$")


@functools.cache
def _gpus() -> list[dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("gpus.toml").read_text(encoding="utf-8"))["gpu"]


def of_gpu(name: str) -> Peaks | None:
    if _SHARE.search(name):
        return None
    exact = [gpu for gpu in _gpus() if gpu["name"].lower() == name.lower()]
    gpu = next(iter(exact or [gpu for gpu in _gpus() if re.search(gpu["match"], name, re.IGNORECASE)]), None)
    if gpu is None:
        return None
    flops = {precision: tflops * 1e12 for precision, tflops in gpu["tflops"].items()}
    return Peaks(f"{gpu['name']} ({gpu['source']})", flops, [(0, gpu["gbps"] * 1e9)])


def of(manifest: Manifest) -> Peaks | None:
    return manifest.peaks or (of_gpu(manifest.device_name) if manifest.device_name else None)


def stated(manifest: Manifest, gpu: str | None, tflops: float | None, gbps: float | None) -> Peaks | None:
    """The user's figures, over those of the GPU that they name or that the profile does."""
    base = of(manifest) if gpu is None else of_gpu(gpu)
    if gpu is not None and base is None:
        raise unknown("GPU", gpu, (each["name"] for each in _gpus()))
    if tflops is None and gbps is None:
        return base
    if any(value is not None and not 0 < value < 1e9 for value in (tflops, gbps)):
        raise InputError("--peak-tflops and --peak-gbps must be numbers above 0.")
    flops = {ANY_PRECISION: tflops * 1e12} if tflops else base and base.flops_per_s
    bandwidth = [(0, gbps * 1e9)] if gbps else base and base.bytes_per_s
    if not flops or not bandwidth:
        raise InputError("This device's peaks are unknown, so give both --peak-tflops and --peak-gbps, or --gpu NAME.")
    return Peaks("as given in the options", flops, bandwidth)
