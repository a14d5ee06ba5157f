"""Tells a file's format from its content, and reads it. The tools here are not runtimes, but may record any."""

from pathlib import Path

from .._decode import chrome
from .._decode.source import Source
from .._model.manifest import Manifest
from .._model.trace import Trace
from .._runtimes import all_runtimes
from .._runtimes.base.runtime import Format
from .nsight import compute, systems
from .xsp import jaeger, tables
from .xspace import reader as xspace

#: The first to recognise a file reads it, so binary formats come first and loose text last.
FORMATS = [
    Format("nsight-systems", systems.recognises, systems.read),
    Format("xspace", xspace.recognises, xspace.read),
    *(each for runtime in all_runtimes() for each in runtime.formats),
    Format("xspace-json", xspace.recognises_json, xspace.read_json),
    Format("xsp-jaeger", jaeger.recognises, jaeger.read),
    Format("nsight-compute", compute.recognises, compute.read),
    Format("xsp-table", tables.recognises, tables.read),
]


def read(source: Source) -> Trace:
    if b'"writer":"layerprof"' in source.head[:100]:
        raise source.broken("is an export of layerprof's, for Perfetto. Open the profile that it was made from.")
    for each in FORMATS:
        if each.recognises(source):
            return each.read(source, Manifest(origin=each.name, model=source.path.name))
    raise source.broken(_why_not(source))


def is_companion(file: Path) -> bool:
    """Whether a file is read along with another, and not by itself."""
    return any(each.is_companion(file) for each in FORMATS)


def _why_not(source: Source) -> str:
    head = source.head.lstrip()
    if not head:
        return "is empty. Check that whatever wrote it had finished."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"
    if source.magic.startswith(b"NVIDIA Tegra Profiler") or source.path.suffix in (".nsys-rep", ".ncu-rep"):
        return "is in Nsight's own format. Convert it with nsys export --type sqlite, or ncu --import FILE --csv."
    if source.magic.startswith(b"PK"):
        return "is a ZIP archive, but not a profile. Unpack it, and give the files inside."
    if chrome.is_trace(source):
        titles = ", ".join(runtime.title for runtime in all_runtimes() if runtime.formats)
        return f"is a Chrome trace with no events of a known runtime ({titles}). Give the framework's own trace."
    what = "JSON, but not" if head[:1] in b"[{" else "not"
    return f"is {what} a profile, trace or table that layerprof reads. To profile a model, use layerprof run."
