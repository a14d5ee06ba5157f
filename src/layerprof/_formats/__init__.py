"""Tells a file's format from its content, and reads it. The tools here are not runtimes, but may record any."""

from .._decode import chrome
from .._decode.source import Source
from .._model.errors import InputError
from .._model.manifest import Manifest
from .._model.trace import Trace
from .._runtimes import all_runtimes, runtime
from .._runtimes.base.runtime import Format
from . import notes, unsupported
from .nsight import compute, report, stats, systems
from .xsp import jaeger, tables

#: Two runtimes may share a format.
_OF_RUNTIMES = list(dict.fromkeys(each for known in all_runtimes() for each in known.formats))
#: A log is searched to its end, and another tool's file may quote one, so these are tried after all the others.
_LOGS = [
    *(each for each in _OF_RUNTIMES if each.printed_by),
    Format("nsight-stats", stats.recognises, stats.read, printed_by="nsys stats"),
]
#: The first to recognise a file reads it, so loose text comes last.
FORMATS = [
    Format("nsight-systems", systems.recognises, systems.read),
    Format("nsight-systems", report.recognises, report.read),
    *(each for each in _OF_RUNTIMES if each not in _LOGS),
    Format("xsp-jaeger", jaeger.recognises, jaeger.read),
    Format("nsight-compute", compute.recognises, compute.read),
    Format("xsp-table", tables.recognises, tables.read),
    *_LOGS,
]


def is_known(source: Source) -> bool:
    """Whether a reader claims the file, though it may yet find it broken."""
    return any(each.recognises(source) for each in FORMATS)


def read(source: Source) -> Trace:
    for each in FORMATS:
        if each.recognises(source):
            return _read_log(source) if each in _LOGS else _read_as(each, source)
    raise source.broken(_why_not(source))


def _read_as(chosen: Format, source: Source) -> Trace:
    return chosen.read(source, Manifest(origin=chosen.name, model=source.name))


def _read_log(source: Source) -> Trace:
    """A CI job may have run several tools. That is ambiguous only if more than one printed its table."""
    traces, errors = [], []
    for each in _LOGS:
        try:
            if each.recognises(source):
                traces.append(_read_as(each, source))
        except InputError as error:
            errors.append(str(error))
    if not traces:
        raise InputError(" ".join(dict.fromkeys(errors)))
    if len(traces) > 1:
        titles = " and ".join(runtime(trace.manifest.runtime).title or "nsys" for trace in traces)
        raise source.broken(f"holds tables from {titles}. Save each tool's output in a file of its own.")
    for reason in errors:
        traces[0].manifest.notes.append(notes.other_tools_output_left_out(reason))
    return traces[0]


def is_companion(source: Source) -> bool:
    """Whether a file is read along with another, and not by itself."""
    return any(each.is_companion(source) for each in FORMATS)


def _why_not(source: Source) -> str:
    head = source.head.lstrip()
    if not head:
        again = source.again()
        if not any(again.unpacked()) and again.cut_short:
            return "is a compressed file that is cut short or damaged. Copy it again."
        return "is empty. Check that whatever wrote it had finished."
    if what := unsupported.describe(source):
        return what
    if chrome.is_trace(source):
        titles = ", ".join(each.title for each in all_runtimes() if set(each.formats) - set(_LOGS))
        return f"is a Chrome trace with no events of a known runtime ({titles}). Give the framework's own trace."
    what = "JSON, but not" if head[:1] in b"[{" else "not"
    return f"is {what} a profile, trace or table that layerprof reads. To profile a model, use layerprof run."
