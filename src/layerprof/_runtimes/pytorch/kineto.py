"""PyTorch's Kineto traces, as a user records them."""

import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import polars as pl

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.kernel_names import BEGIN_CAPTURE
from ..._model.manifest import Manifest
from ..._model.schema import SCHEMAS, SpanKind
from ..._model.trace import CAPTURED, Trace, named, on_device
from . import names, notes, stacks
from .kineto_events import Events
from .processes import with_processes
from .sites import COUNTER_CATEGORY, KINDS, LEGACY_HOST, MODULE_PREFIX


def recognises(source: Source) -> bool:
    categories = "|".join([*KINDS, "ac2g", "Trace", "cpu_instant_event"])
    signs = rf'"schemaVersion"|"deviceProperties"|"cat":\s*"({categories}|async_npu)"|"{LEGACY_HOST}"'.encode()
    return chrome.is_trace(source) and re.search(signs, source.head) is not None


def read(source: Source, manifest: Manifest) -> Trace:
    decoded = Events([source], manifest)
    if not decoded.count:
        raise source.broken("has no events: no operator and no kernel. Check that the profiler's active steps ran.")
    events = decoded.take(f"^{MODULE_PREFIX}")
    _describe(manifest, decoded, events)
    if pause := stacks.longest_pause(decoded.long_calls, events):
        manifest.notes.append(notes.stacks_name_a_pause(pause[0], pause[1] / 1000))
    if len(ranks := decoded.ranks()) > 1:
        events, manifest.rank = with_processes(events, ranks), None
        manifest.notes.append(notes.processes_read_as_ranks(len(ranks)))
    modules = events.select(pl.col("name").filter(pl.col("kind") == SpanKind.MODULE).unique()).to_series()
    label = pl.lit(modules).cast(pl.String).str.strip_prefix(MODULE_PREFIX)
    if len(modules):
        subject = pl.col("name").replace_strict(modules, range(len(modules)), default=None, return_dtype=pl.Int32)
        events = events.with_columns(subject=subject)
    return Trace(
        manifest,
        events,
        # A compiler's graph is a module that says nothing, so its operators are the layers.
        subjects=pl.select(
            label=label, type=label.str.replace(r"_\d+$", ""), is_layer=~label.str.starts_with("GraphModule")
        ),
        is_nested=True,
        layer_types=names.layer_types(events),
        start_up_causes=names.START_UP,
        steps=names.steps(events),
        may_stop_mid_step=True,
        cut_short=decoded.cut_short,
        stopped_ns=None if decoded.cut_short or len(ranks) > 1 else decoded.stopped_ns(),
        messages=decoded.messages(),
        captured=_captured(source) if events.select(named(events, BEGIN_CAPTURE).any()).item() else pl.DataFrame(),
        signatures=decoded.signatures,
        allocations=decoded.take_allocations(manifest.on_accelerator),
        counters=_counters(source) if decoded.has_counters else pl.DataFrame(),
    )


def _describe(manifest: Manifest, decoded: Events, events: pl.DataFrame) -> None:
    header = decoded.header
    manifest.runtime, manifest.separator, manifest.rank = "pytorch", ".", _of_job(header, "rank")
    manifest.world_size = _of_job(header, "world_size")
    manifest.host = host if isinstance(host := header.get("host_name"), str) else None
    launches = events.select(pl.col("name").filter(pl.col("kind") == SpanKind.LAUNCH).unique())

    def has_launch(pattern: str) -> bool:
        return launches.filter(named(launches, pattern)).height > 0

    def device_of_launches() -> str:
        if has_launch("^hip"):
            return "rocm"
        return "xpu" if has_launch("^(ur|pi|ze)[A-Z]") else "cuda"

    if used := sorted(events.select(pl.col("device").filter(on_device).unique()).to_series()):
        manifest.device = manifest.device or device_of_launches()
        with suppress(LookupError, TypeError, AttributeError):
            # ROCm numbers its devices after the CPUs in events, but from 0 in the header.
            devices = {str(each.get("id")): str(each["name"]) for each in header["deviceProperties"] if each["name"]}
            models = set(devices.values())
            manifest.device_name = models.pop() if len(models) == 1 else devices.get(used[0])
    elif has_launch("Launch"):
        manifest.device, manifest.launch_times = device_of_launches(), True
    elif decoded.cut_short and header.get("deviceProperties"):
        manifest.launch_times = True
        manifest.notes.append(notes.file_ends_before_gpu_events())
    else:
        manifest.device = _device_of_operators(events)
        manifest.launch_times = manifest.device != "cpu"


def _device_of_operators(events: pl.DataFrame) -> str:
    names_used = events.select(pl.col("name").unique())
    found = (
        device for device, pattern in names.ONLY_ON.items() if names_used.filter(named(names_used, pattern)).height
    )
    return next(found, "cpu")


def _of_job(header: dict[str, Any], key: str) -> int | None:
    with suppress(LookupError, TypeError):
        number = header["distributedInfo"][key]
        return number if type(number) is int and 0 <= number < 2**31 else None
    return None


class _LaunchArgs(msgspec.Struct):
    correlation: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] = -1
    kernel: str | None = None


class _Launch(chrome.Event):
    args: _LaunchArgs | None = None


def _captured(source: Source) -> pl.DataFrame:
    """ROCm's launches name their kernels. Only a capture needs that, so only it is read a second time."""
    launches = (event.args for batch in chrome.Decoder(source, _Launch).batches() for event in batch)
    rows = [(args.correlation, args.kernel) for args in launches if args and args.kernel]
    return pl.DataFrame(rows, schema=CAPTURED, orient="row")


def _counters(source: Source) -> pl.DataFrame:
    """CUPTI's ranges, one for each kernel in order. Their own times are those of replaying it, and are not used."""
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    ranges = [event for batch in decoder.batches() for event in batch if event.cat == COUNTER_CATEGORY]
    rows = [
        (number, event.name, name, float(value))
        for number, event in enumerate(chrome.in_order(decoder.timed(ranges)))
        for name, value in (event.args or {}).items()
        if isinstance(value, int | float) and abs(value) < 1e30
    ]
    return pl.DataFrame(
        rows, schema={name: SCHEMAS["counters"][name] for name in ("launch", "kernel", "name", "value")}, orient="row"
    )
