"""Names the user's functions, by sampling the loop's stack from another thread."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from ..protocol.messages import RangeKind, RangeTime
from ..runtimes import specs
from .calls import site_of
from .frames import is_library
from .step_timer import REST, StepTimer

INTERVAL_SECONDS = 0.001
#: Python's own 5 ms would let a short loop run whole between two samples.
SWITCH_SECONDS = 0.0002
#: Frames that only pass a call on.
_PLUMBING = {"wrapper", "wrapped", "inner", *(name for spec in specs() for name in spec.wrapper_functions)}
_LOADER_FILES = tuple(str(Path(file)) for spec in specs() for file in spec.data_loader_files)


@dataclass(frozen=True)
class Sample:
    #: The outermost function comes first.
    stack: tuple[CodeType, ...]
    #: The innermost range that was open.
    within: str | None
    end_ns: int
    duration_ns: int


class Sampler:
    def __init__(self, timer: StepTimer) -> None:
        self._timer = timer
        self._samples: list[Sample] = []
        self._is_on = False

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Of the thread that calls this. A timer's signal would cut the script's sleeps short."""
        thread = threading.Thread(target=self._run, args=(threading.get_ident(),), name="layerprof", daemon=True)
        switch, self._is_on = sys.getswitchinterval(), True
        sys.setswitchinterval(min(switch, SWITCH_SECONDS))
        thread.start()
        try:
            yield
        finally:
            self._is_on = False
            thread.join()
            sys.setswitchinterval(switch)

    def collect(self) -> list[Sample]:
        samples, self._samples = self._samples, []
        return samples

    def _run(self, thread: int) -> None:
        """A sample stands for its range's own time since the last, so a late one gets none of a model's time."""
        timer, given = self._timer, self._timer.own_ns()
        while self._is_on:
            time.sleep(INTERVAL_SECONDS)
            if timer.is_running and not timer.models:
                range_, frame = timer.innermost, sys._current_frames().get(thread)
                stack, total = tuple(code for code, _ in reversed(site_of(frame))), timer.own_ns()[range_]
                within = None if range_ is REST else range_[0]
                self._samples.append(Sample(stack, within, timer.clock(), max(0, total - given[range_])))
                given[range_] = total
                # It would keep the script's tensors alive.
                del frame


def functions(samples: Sequence[Sample], loop: Collection[CodeType]) -> list[RangeTime]:
    """`loop` has the functions that lead to the models. Time within a range is that range's own, and not theirs."""
    times: dict[tuple[CodeType, str | None], RangeTime] = {}
    totals: Counter[tuple[tuple[CodeType, ...], str | None]] = Counter()
    for sample in samples:
        totals[sample.stack, sample.within] += sample.duration_ns
    for (stack, within), elapsed in totals.items():
        named = _named(stack, loop)
        for code in dict.fromkeys(named):
            if code not in loop or (code is named[-1] and within is None):
                time = times.setdefault((code, within), _function(code, within))
                time.duration_ns += elapsed
                time.self_ns += elapsed if code is named[-1] and within is None else 0
    return list(times.values())


def _named(stack: tuple[CodeType, ...], loop: Collection[CodeType]) -> list[CodeType]:
    """The user's own functions. Where the loop calls a library itself, the function that it calls there."""
    stack = tuple(code for code in _within_loader(stack) if not _is_plumbing(code))
    own = [code for code in stack if not is_library(code)]
    if own and own[-1] not in loop:
        return own
    return [*own, next((code for code in stack if code not in loop), stack[-1])] if stack else []


def _within_loader(stack: tuple[CodeType, ...]) -> tuple[CodeType, ...]:
    """What a DataLoader runs. A progress bar around it, and its own wait for workers, would only repeat its time."""
    places = {
        code.co_name: place
        for place, code in enumerate(stack)
        if code.co_filename.endswith(_LOADER_FILES) and code.co_name in ("__next__", "fetch")
    }
    if "fetch" in places:
        return stack[places["fetch"] + 1 :]
    return tuple(code for code in stack[places["__next__"] :] if not is_library(code)) if places else stack


def _is_plumbing(code: CodeType) -> bool:
    is_expression = code.co_name.endswith("comp>") or code.co_name == "<genexpr>"
    return is_expression or (
        is_library(code)
        and (
            code.co_name in _PLUMBING or code.co_name.endswith("_wrapper") or code.co_filename.endswith("contextlib.py")
        )
    )


def _function(code: CodeType, within: str | None) -> RangeTime:
    file = Path(code.co_filename).name
    # Python 3.11 added the qualified name.
    name = getattr(code, "co_qualname", code.co_name).replace("<locals>.", "")
    if name == "<module>":
        return RangeTime(file, RangeKind.FUNCTION, within=within)
    return RangeTime(name, RangeKind.FUNCTION, location=f"{file}:{code.co_firstlineno}", within=within)
