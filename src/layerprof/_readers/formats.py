"""Tells a file's format from its content, and reads it. A new reader is one line here."""

from collections.abc import Callable
from typing import NamedTuple

from .._model.manifest import Manifest
from .._model.recording import Recording
from . import (
    chrome,
    jaeger,
    kineto,
    mxnet,
    nsight_compute,
    nsight_systems,
    onnxruntime,
    run_metadata,
    tensorrt,
    timeline,
    xsp,
    xspace,
)
from .source import Source


class Format(NamedTuple):
    name: str
    #: Whether the file is of this format. If it is, and is broken, `read` says how.
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Manifest], Recording]


FORMATS = [
    Format("nsight-systems", nsight_systems.recognises, nsight_systems.read),
    Format("xspace", xspace.recognises, xspace.read),
    Format("run-metadata", run_metadata.recognises, run_metadata.read),
    Format("onnxruntime", onnxruntime.recognises, onnxruntime.build),
    Format("kineto", kineto.recognises, kineto.read),
    Format("tensorflow-timeline", timeline.recognises, timeline.read),
    Format("xspace-json", xspace.recognises_json, xspace.read_json),
    Format("mxnet", mxnet.recognises, mxnet.read),
    Format("tensorrt", tensorrt.recognises, tensorrt.read),
    Format("xsp-jaeger", jaeger.recognises, jaeger.read),
    Format("nsight-compute", nsight_compute.recognises, nsight_compute.read),
    Format("xsp-table", xsp.recognises, xsp.read),
]


def read(source: Source) -> Recording:
    if b'"writer":"layerprof"' in source.head[:100]:
        raise source.broken("is an export of layerprof's, for Perfetto. Open the profile that it was made from.")
    for each in FORMATS:
        if each.recognises(source):
            return each.read(source, Manifest(origin=each.name, model=source.path.name))
    raise source.broken(_why_not(source))


def _why_not(source: Source) -> str:
    head = source.head.lstrip()
    if not head:
        return "is empty. Check that whatever wrote it had finished."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"
    if tensorrt.is_graph(source):
        return "is TensorRT's layer information, which has no times. Give the X.profile.json that goes with it."
    if source.magic.startswith(b"NVIDIA Tegra Profiler") or source.path.suffix in (".nsys-rep", ".ncu-rep"):
        return "is in Nsight's own format. Convert it with nsys export --type sqlite, or ncu --import FILE --csv."
    if source.magic.startswith(b"PK"):
        return "is a ZIP archive, but not a profile. Unpack it, and give the files inside."
    if chrome.is_trace(source):
        return (
            "is a Chrome trace with no events of PyTorch, ONNX Runtime, TensorFlow or MXNet. Give the framework's own."
        )
    what = "JSON, but not" if head[:1] in b"[{" else "not"
    return f"is {what} a profile, trace or table that layerprof reads. To profile a model, use layerprof run."
