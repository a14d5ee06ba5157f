"""PyTorch's Kineto traces, as a user records them."""

import re
from contextlib import suppress
from typing import Any

import polars as pl

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SCHEMAS, SpanKind
from ..._model.trace import Trace, named, on_device
from . import names
from .kineto_events import COUNTER_CATEGORY, KINDS, MODULE_PREFIX, Events


def recognises(source: Source) -> bool:
    categories = "|".join([*KINDS, "ac2g", "Trace", "cpu_instant_event"])
    signs = rf'"schemaVersion"|"deviceProperties"|"cat":\s*"({categories})"'.encode()
    return chrome.is_trace(source) and re.search(signs, source.head) is not None


def read(source: Source, manifest: Manifest) -> Trace:
    decoded = Events([source], manifest)
    if not decoded.count:
        raise source.broken("has no events: no operator and no kernel. Check that the profiler's active steps ran.")
    events = decoded.take(f"^{MODULE_PREFIX}")
    _describe(manifest, decoded, events)
    modules = events.select(pl.col("name").filter(pl.col("kind") == SpanKind.MODULE).unique()).to_series()
    label = pl.lit(modules).cast(pl.String).str.strip_prefix(MODULE_PREFIX)
    if len(modules):
        subject = pl.col("name").replace_strict(modules, range(len(modules)), default=None, return_dtype=pl.Int32)
        events = events.with_columns(subject=subject)
    return Trace(
        manifest,
        events,
        subjects=pl.select(label=label, type=label.str.replace(r"_\d+$", "")),
        is_nested=True,
        layer_types=names.layer_types(events),
        steps=names.steps(events),
        may_stop_mid_step=True,
        cut_short=decoded.cut_short,
        signatures=decoded.signatures,
        allocations=decoded.take_allocations(manifest.on_accelerator),
        counters=_counters(source) if decoded.has_counters else pl.DataFrame(),
    )


def _describe(manifest: Manifest, decoded: Events, events: pl.DataFrame) -> None:
    header = decoded.header
    manifest.runtime, manifest.separator, manifest.rank = "pytorch", ".", _rank(header)
    manifest.host = host if isinstance(host := header.get("host_name"), str) else None
    launches = events.select(pl.col("name").filter(pl.col("kind") == SpanKind.LAUNCH).unique())

    def has_launch(pattern: str) -> bool:
        return launches.filter(named(launches, pattern)).height > 0

    if used := sorted(events.select(pl.col("device").filter(on_device).unique()).to_series()):
        manifest.device = "rocm" if has_launch("^hip") else "xpu" if has_launch("^(ur|pi|ze)[A-Z]") else "cuda"
        with suppress(LookupError, TypeError, AttributeError):
            # ROCm numbers its devices after the CPUs in events, but from 0 in the header.
            devices = {str(each.get("id")): str(each["name"]) for each in header["deviceProperties"] if each["name"]}
            models = set(devices.values())
            manifest.device_name = models.pop() if len(models) == 1 else devices.get(used[0])
    elif has_launch("Launch"):
        manifest.warn("The trace has launches but no kernels, so its times are the host's alone.")
    elif decoded.cut_short and header.get("deviceProperties"):
        manifest.warn("The file ends before any of the GPU's events, so its times are the host's alone.")
    else:
        manifest.device = "cpu"


def _rank(header: dict[str, Any]) -> int | None:
    with suppress(LookupError, TypeError):
        rank = header["distributedInfo"]["rank"]
        return rank if type(rank) is int and 0 <= rank < 2**31 else None
    return None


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
