"""Runs a script's inputs again in a profiled twin of its session. The script's own session gives all its results."""

from __future__ import annotations

import copy
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ...protocol.amounts import size
from ...protocol.errors import first_line
from ...protocol.messages import Pass
from ...script.lock_wait import is_alone
from ..base import Context, Recorder
from ..shared.onnx_files import size_bytes
from . import CALIBRATION_GRAPH, CPU_PROVIDER, OPTIMISED_GRAPH, TRACE, Recorded, private_api
from .notes import session_is_one_layer
from .recorder import calibrate
from .sessions import WEIGHTS, set_outputs
from .settings import Settings

#: Inputs wait until there are this many steps or bytes of them, since each replay begins with an uncounted run.
WAITING_STEPS, WAITING_BYTES = 4, 256 * 2**20
#: A larger model is not loaded a second time into the user's process.
MOST_TWIN_BYTES = 256 * 2**20
#: How often, and how many times, to look whether the process has gone idle.
IDLE_SECONDS, IDLE_TRIES = 0.005, 40


def _wait_until_idle() -> None:
    """A session's threads spin for a while after each run, and would take the cores from the twin's.

    A process whose other threads are serving requests never goes idle, and this one's request would only be held up.
    """
    for _ in range(IDLE_TRIES):
        if not is_alone():
            return
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 4:
            return


def _size_bytes(session: Any) -> int:
    source = private_api.model_source(session)
    return size_bytes(source) if isinstance(source, Path) else len(source)


class Replayer(Recorder):
    def __init__(self, context: Context, name: str, session: Any, can_replay: bool) -> None:
        self.is_in_step = False
        self._context, self._name = context, name
        self._steps = 0
        self._waiting: list[tuple[int, Any, dict[str, Any]]] = []
        self._replayed: list[int | None] = []
        self._timed: list[tuple[int, int, int]] = []
        self._on_cpu = session.get_providers() == [CPU_PROVIDER]
        self._graph, self._twin = context.folder / "model.onnx", None
        if not can_replay:
            self._give_up("its inputs are not passed to run()")
            return
        try:
            if (weights := _size_bytes(session)) > MOST_TWIN_BYTES:
                self._give_up(f"timing its layers needs a second session, which would take {size(weights)} more")
                return
            self._twin = self._open_twin(session)
        except Exception as error:
            self._give_up(f"a second session of it could not be opened: {first_line(error)}")

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        yield
        waiting_bytes = sum(getattr(each, "nbytes", 0) for _, _, feed in self._waiting for each in feed.values())
        if len({step for step, _, _ in self._waiting}) >= WAITING_STEPS or waiting_bytes > WAITING_BYTES:
            self._replay()

    @contextmanager
    def marking_step(self) -> Iterator[None]:
        self.is_in_step = True
        yield
        self.is_in_step, self._steps = False, self._steps + 1

    def keep(self, outputs: Any, feed: Mapping[str, Any]) -> None:
        """Arrays are copied, since the script may fill them again."""
        if self._twin and not feed:
            self._give_up("its inputs are not passed to run()")
        if self._twin:
            copies = {name: copy.copy(each) if isinstance(each, np.ndarray) else each for name, each in feed.items()}
            self._waiting.append((self._steps, outputs, copies))

    def timed(self, call: Callable[[], Any]) -> Any:
        start = time.perf_counter_ns()
        result = call()
        self._timed.append((self._steps, start, time.perf_counter_ns() - start))
        return result

    def forget(self) -> None:
        self._steps -= 1
        self._waiting = [each for each in self._waiting if each[0] < self._steps]
        self._timed = [each for each in self._timed if each[0] < self._steps]

    def finish(self) -> Recorded:
        self._replay()
        twin, self._twin = self._twin, None
        if twin is None or not self._replayed:
            return Recorded(str(self._graph), None, timed=self._timed)
        folder = self._context.folder
        shutil.move(twin.end_profiling(), folder / TRACE)
        alone = Settings(CPU_PROVIDER, 1, {"intra_op_num_threads": 1})
        plain_ns = calibrate(folder.parent / CALIBRATION_GRAPH, alone, folder) if self._on_cpu else None
        return Recorded(str(self._graph), plain_ns, replayed=self._replayed[1:])

    def _open_twin(self, session: Any) -> Any:
        folder = self._context.folder
        source = private_api.model_source(session)
        if isinstance(source, Path):
            self._graph = source
        else:
            self._graph.write_bytes(source)
        options = private_api.copy_of_options(session)
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        set_outputs(options, folder / "trace", folder / OPTIMISED_GRAPH if self._on_cpu else None)
        providers = [(name, session.get_provider_options().get(name, {})) for name in session.get_providers()]
        twin = ort.InferenceSession(str(self._graph), options, providers=providers, enable_fallback=False)
        (folder / WEIGHTS).unlink(missing_ok=True)
        return twin

    def _replay(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting or self._twin is None:
            return
        _wait_until_idle()
        # The twin's caches are cold. Its very first run is the memory's, and one more settles its arena.
        uncounted = [(None, *waiting[-1][1:])] * (1 if self._replayed else 2)
        try:
            for step, outputs, feed in [*uncounted, *waiting]:
                private_api.run_unwatched(self._twin, outputs or [each.name for each in self._twin.get_outputs()], feed)
                self._replayed.append(step)
        except Exception as error:
            self._give_up(f"its inputs could not be run again: {first_line(error)}")

    def _give_up(self, why: str) -> None:
        self._twin = None
        self._context.notes.append(session_is_one_layer(self._name, why))
