"""The distinct categories, names, processes and threads of a Kineto trace. What follows from those is found once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from layerprof_probe.runtimes.pytorch import STEP_MARK

from ..._decode import chrome, clock
from ..._model.kernel_names import COMMUNICATION, LOADING_CODE
from ..._model.schema import DEVICE_KINDS, SpanKind
from ..._model.trace import EVENTS
from . import names, serving

PYTHON, MODULE_PREFIX, COUNTER_CATEGORY = "python_function", "nn.Module: ", "cuda_profiler_range"
# Categories were capitalised, and named differently, before PyTorch 1.13.
_CATEGORIES = {
    SpanKind.ANNOTATION: "user_annotation",
    SpanKind.MODULE: PYTHON,
    SpanKind.OPERATOR: "cpu_op Operator",
    SpanKind.LAUNCH: "cuda_runtime cuda_driver Runtime runtime xpu_runtime xpu_driver mtia_runtime "
    "privateuse1_runtime privateuse1_driver",
    SpanKind.KERNEL: "kernel Kernel",
    SpanKind.COPY: "gpu_memcpy Memcpy",
    SpanKind.MEMSET: "gpu_memset Memset",
}
KINDS = {category: kind for kind, categories in _CATEGORIES.items() for category in categories.split()}
#: The category of the one event that lasts for as long as the profiler ran.
PROFILER = "Trace"
#: These repeat other events' time, or are no work.
IGNORED = ("gpu_user_annotation", "cuda_sync", "overhead", PROFILER, "external_correlation")
#: The legacy autograd profiler has no categories, and calls its host process this.
LEGACY_HOST = "CPU functions"


class Role:
    """Bits that say what to do with a site's events."""

    WANTED, OPERATOR, COLLECTIVE, UNKNOWN, PROFILER = 1, 2, 4, 8, 16


class Site(NamedTuple):
    """What many events of a trace have in common: all but their times and arguments."""

    category: str
    name: str
    pid: Any
    tid: Any

    @property
    def kind(self) -> SpanKind | None:
        if self.category == PYTHON and not self.name.startswith(MODULE_PREFIX):
            return None
        if self.category == "overhead" and re.search(LOADING_CODE, self.name):
            return SpanKind.LAUNCH
        return SpanKind.OPERATOR if self.pid == LEGACY_HOST else KINDS.get(self.category)

    @property
    def role(self) -> int:
        if self.category == PROFILER:
            return Role.PROFILER
        if self.kind is None:
            return 0 if self.category in (*IGNORED, PYTHON, COUNTER_CATEGORY) else Role.UNKNOWN
        role = Role.WANTED
        if self.kind in (SpanKind.OPERATOR, SpanKind.ANNOTATION):
            role |= Role.OPERATOR
        if self.name == "record_param_comms" or re.search(COMMUNICATION, self.name[:200]):
            role |= Role.COLLECTIVE
        return role


def lane_of(pid: Any, tid: Any) -> str:
    return f"{pid}/{str(tid).removeprefix('stream ')}"


class Sites:
    def __init__(self) -> None:
        self.has_stacks = False
        self._numbers: dict[tuple[str, str, Any, Any], int] = defaultdict(count().__next__)
        self._listed: list[Site] = []
        self._roles = bytearray()

    def numbers(self, events: Sequence[chrome.Fields]) -> Any:
        numbers = self._numbers
        site_numbers = clock.packed("I", [numbers[event.cat, event.name, event.pid, event.tid] for event in events])
        # A dict keeps its order, so the sites that this batch added are at its end.
        newest_first = islice(reversed(numbers), len(numbers) - len(self._listed))
        new = [Site(*key) for key in newest_first]
        new.reverse()
        self._listed += new
        self._roles += bytes(site.role for site in new)
        self.has_stacks |= any(site.category == PYTHON for site in new)
        return site_numbers

    def roles(self, numbers: Any) -> Any:
        return np.frombuffer(self._roles, np.uint8)[numbers]

    def table(self) -> pl.DataFrame:
        lanes = [lane_of(site.pid, site.tid) for site in self._listed]
        rows = [
            (site.kind, site.name, lane, str(site.pid), lane.removeprefix(f"{site.pid}/"))
            for site, lane in zip(self._listed, lanes, strict=True)
        ]
        schema = {name: EVENTS[name] for name in ("kind", "name", "lane", "device", "stream")}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def host_pids(self) -> set[Any]:
        return {
            site.pid
            for site in self._listed
            if (site.kind not in (None, *DEVICE_KINDS) and site.category in KINDS) or site.pid == LEGACY_HOST
        }

    def ranks(self) -> list[str]:
        """The processes that mark steps or, if none does, those that have operators and launches."""
        marks = re.compile("|".join([STEP_MARK, *serving.MARKS]))
        kinds = {(str(site.pid), site.kind) for site in self._listed}
        marking = {str(site.pid) for site in self._listed if site.kind and marks.match(site.name)}
        launching = {pid for pid, kind in kinds if kind == SpanKind.LAUNCH and (pid, SpanKind.OPERATOR) in kinds}
        return sorted(marking or launching, key=lambda pid: (len(pid), pid))

    def old_ranges(self) -> list[str]:
        """Still older operators have no namespace either, and then the two cannot be told apart."""
        filed = {site.name for site in self._listed if site.kind == SpanKind.OPERATOR}
        is_new = any(site.category in ("cpu_op", "user_annotation") for site in self._listed)
        if is_new or not any(name.startswith("aten::") for name in filed):
            return []
        return [name for name in filed if names.is_old_range(name) and f"{name}Backward" not in filed]
