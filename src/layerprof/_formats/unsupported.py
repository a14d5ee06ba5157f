"""Files that people bring, but that have no layers. Each is named, with the way to one that can be read."""

import re
from typing import NamedTuple

from .._decode.source import Source

_PYTORCH = 'Save the trace with profiler.export_chrome_trace("trace.json"), or use layerprof record.'
_NSYS = "Give the whole recording, from: nsys export --type sqlite FILE.nsys-rep"
_ON_ROCM = 'Record with torch.profiler, which works on ROCm, and save it with export_chrome_trace("trace.json").'
_ON_NVIDIA = "Record with nsys profile -t cuda,nvtx, and convert that with nsys export --type sqlite."
_SQLITE = rb"\ASQLite format 3\0"
_ZIP = rb"\APK\x03\x04"


class Kind(NamedTuple):
    what: str
    remedy: str
    #: Patterns that must all be in the start of the file. Nothing is parsed.
    signs: list[bytes]


#: The first that fits names the file.
_KINDS = [
    Kind("a Git LFS pointer, not the file itself", "Fetch it with: git lfs pull", [rb"\Aversion https://git-lfs"]),
    Kind("a database of AMD's rocpd or rocprof, which has no layers", _ON_ROCM, [_SQLITE, rb"rocpd_"]),
    Kind(
        "a recording of nvprof or NVIDIA's Visual Profiler, which has no layers",
        _ON_NVIDIA,
        [_SQLITE, rb"CUPTI_ACTIVITY_KIND_"],
    ),
    Kind("an SQLite database, but not an export of Nsight Systems", _ON_NVIDIA, [_SQLITE]),
    Kind(
        "a spreadsheet", "Save the sheet as CSV.", [_ZIP, rb"xl/(workbook|worksheets|_rels)|opendocument\.spreadsheet"]
    ),
    Kind(
        "a saved model or its weights, not a trace",
        "To profile a model, use layerprof run.",
        [_ZIP, rb"(?s)\A.{30,330}?(/data\.pkl|keras_version)"],
    ),
    Kind("an archive in an archive", "Unpack the outer one.", [rb"(?s)\A(PK\x03\x04|.{257}ustar)"]),
    Kind("an old Excel workbook, or another Office file", "Save the sheet as CSV.", [rb"\A\xd0\xcf\x11\xe0"]),
    Kind("a 7z, RAR or LZ4 file", "Unpack it first.", [rb"\A(7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18)"]),
    Kind(
        "a TensorBoard event file, which has no profile in it",
        "Give the .xplane.pb file under plugins/profile, or PyTorch's .pt.trace.json.",
        [rb"(?s)\A.{20,30}brain\.Event:"],
    ),
    Kind(
        "the statistics of Python's cProfile, which have functions but no layers",
        "Run the script under layerprof record.",
        [rb"\A[\xfb{][\xa9)]\x03", rb"<built-in method|<module>|<method '"],
    ),
    Kind(
        "a trace in Perfetto's protobuf format, which has no layers",
        "Give the framework's own trace: PyTorch's JSON, or the .xplane.pb of JAX or TensorFlow.",
        # A packet that begins with a clock snapshot, a timestamp, a sequence, a descriptor or a configuration.
        [
            rb"(?s)\A\n[\x80-\xff]{0,3}[\x00-\x7f](\x32.{1,4}\n.{1,4}\x08|[\x40\x50\x18].{0,40}[\x00-\x08]|\xe2\x03|\x8a\x02)"
        ],
    ),
    Kind("a web page", "If a download gave it, fetch the raw file instead.", [rb"(?i)\A\s*<(!doctype html|html)"]),
    Kind(
        "a report of nsys stats, but no summary of kernels or of NVTX ranges",
        _NSYS,
        [rb"Total Time \(\w+\)|Start \(ns\)|Start\(sec\)", rb"Instances|Num Calls|Operations|Count|CorrId|StdDev"],
    ),
    Kind(
        "the output of nvprof, which has no layers", _ON_NVIDIA, [rb"==\d+== (NVPROF|Profiling result)|GPU activities"]
    ),
    Kind(
        "a table of AMD's rocprof, which has kernels but no layers",
        _ON_ROCM,
        [rb"TotalDurationNs|BeginNs|Start_Timestamp", rb"Calls|KernelName|Kernel_Name|Correlation_Id"],
    ),
    Kind(
        "a table of Ascend's profiler, which has kernels but no layers",
        "Give the trace_view.json that torch_npu.profiler writes beside it.",
        [rb"Accelerator Core|[,;\t]AI_(VECTOR_)?CORE[,;\t]"],
    ),
    Kind(
        "the output of trtexec --exportTimes, which has whole runs but no layers",
        "Run trtexec with --dumpProfile --exportProfile=X.profile.json.",
        [rb'"startComputeMs"'],
    ),
    Kind(
        "a JSON report of OpenVINO's benchmark_app, which may lack most layers",
        "Run benchmark_app with -report_type average_counters and without -json_stats, and give the CSV report.",
        [rb'"(avg|detailed)_performance"\s*:|"configuration_setup"\s*:'],
    ),
    Kind(
        "a PyTorch execution trace, which has no times",
        _PYTORCH,
        [rb'"nodes"\s*:', rb"\[pytorch\|profiler\|execution_"],
    ),
    Kind(
        "a table that layerprof printed, which lacks the samples",
        "Give the profile itself. Of its tables, only xsp-layers and xsp-types can be read back.",
        [rb"\A[^\n]{0,2000}\b(share_pct|explained_pct|step_pct|self_us)\b"],
    ),
]


def is_zipped_document(source: Source) -> bool:
    return any(_fits(kind, source.magic) for kind in _KINDS if _ZIP in kind.signs)


def _fits(kind: Kind, start: bytes) -> bool:
    return all(re.search(sign, start) for sign in kind.signs)


def describe(source: Source) -> str | None:
    """The rest of a sentence that begins with the file's name."""
    if source.path.suffix == ".ncu-rep":
        return "is in Nsight Compute's own format. Convert it with: ncu --import FILE --csv"
    for kind in _KINDS:
        # The head is the same bytes, unless they are text in UTF-16.
        if _fits(kind, source.magic) or _fits(kind, source.head):
            return f"is {kind.what}. {kind.remedy}"
    return None
