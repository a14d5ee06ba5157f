"""Tells the observer of a script's calls of sessions."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ... import machine
from ...inputs import described
from ...loading.frames import callers, name_of
from ...protocol.messages import Facts
from ...script.calls import Call, ModelGroup, Priority, Signal, site_of
from ...script.observer import Observer
from ...script.patching import Function, patched
from ..base import Context, Recorder
from . import CPU_PROVIDER, device_of
from .replay import Replayer

#: Only the inputs of the first can be kept, to run again.
METHODS = ("run", "run_with_ort_values", "run_with_iobinding")


class OnnxSubject(ModelGroup):
    runtime = "onnxruntime"

    def __init__(self, session: Any, can_replay: bool, taken: Collection[str | None]) -> None:
        """`taken` has the names of the other sessions that are alive."""
        file = getattr(session, "_model_path", None)
        stem = Path(file).stem if file else None
        names = [name for name in (name_of(session, callers(sys._getframe())), stem) if name] or ["session"]
        # Layers of the same name would be summed, as those of one model are.
        numbered = (f"{names[0]}#{number}" for number in itertools.count(1))
        self.name = next(name for name in itertools.chain(names, numbered) if name not in taken)
        self.replayers: list[Replayer] = []
        self._session, self._can_replay = weakref.ref(session), can_replay
        provider, options = session.get_providers()[0], session.get_session_options()
        self._facts = Facts(
            ort.__version__,
            device=device_of(provider),
            provider=None if provider == CPU_PROVIDER else provider,
            threads=options.intra_op_num_threads or machine.physical_cores(),
        )

    def recorder(self, context: Context) -> Recorder:
        self.replayers.append(Replayer(context, str(self.name), self._session(), self._can_replay))
        return self.replayers[-1]

    def facts(self) -> Facts:
        return self._facts


def watch(observer: Observer) -> None:
    subjects: weakref.WeakKeyDictionary[Any, OnnxSubject] = weakref.WeakKeyDictionary()

    def wrap(method: str, original: Function) -> Function:
        def run(session: Any, *args: Any, **kwargs: Any) -> Any:
            given = dict(zip(("output_names", "input_feed"), args), **kwargs) if method == "run" else {}
            feed = given.get("input_feed") or {}

            def describe() -> Call | None:
                if observer.is_in_model or observer.is_loading_data:
                    return None
                if session not in subjects:
                    taken = {each.name for each in subjects.values()}
                    subjects[session] = OnnxSubject(session, method == "run", taken)
                subject, site = subjects[session], site_of(sys._getframe())
                signal = Signal((subject, site), Priority.MODEL, f"call of {subject.name}")
                arrays = {name: each for name, each in feed.items() if hasattr(each, "dtype")}
                shapes, inputs = (
                    tuple(each.shape for each in arrays.values()),
                    functools.partial(described.describe, arrays),
                )
                return Call(subject, "forward", signal, site, shapes, is_evaluation=True, describe_inputs=inputs)

            def work(is_followed: bool) -> Any:
                for replayer in subjects[session].replayers if is_followed else ():
                    if replayer.is_in_step:
                        observer.do(functools.partial(replayer.keep, given.get("output_names"), feed))
                        return replayer.timed(lambda: original(session, *args, **kwargs))
                return original(session, *args, **kwargs)

            return observer.around(describe, work)

        return run

    for method in METHODS:
        observer.cleanup.enter_context(patched(ort.InferenceSession, method, functools.partial(wrap, method)))
