"""How a recorded script ends before its time: by a scheduler's SIGTERM, or by --stop."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
from typing import Any

from ..protocol.messages import TERMINATED
from .observer import Observer

#: Python runs a handler only between its own instructions. After this long, the script is in a native call.
HANDLER_SECONDS = 0.3
#: Threads that go on for this long after the main one has ended would go on for ever.
THREADS_SECONDS = 3


class Endings:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._log: Any = None
        self._arrived_at: float | None = None
        self._is_being_handled = False

    def prepare(self) -> None:
        self._observer.when_complete = self._complete
        if self._observer.request.stop and hasattr(signal, "SIGURG"):
            # Nothing else uses it, and its default is to be ignored.
            signal.signal(signal.SIGURG, lambda number, frame: self._observer.is_on or sys.exit(0))
        if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
            return
        signal.signal(signal.SIGTERM, self._terminated)
        if hasattr(faulthandler, "register"):
            # It writes from the signal's own handler, whatever the script is doing, until the script sets its own.
            self._log = (self._observer.folder / TERMINATED).open("wb")
            faulthandler.register(signal.SIGTERM, self._log, all_threads=False, chain=True)
            self._observer.lookout.others.append(self._look_for_signal)
            os.register_at_fork(after_in_child=self._restore)

    @property
    def _is_ours(self) -> bool:
        return bool(signal.getsignal(signal.SIGTERM) == self._terminated)

    def _restore(self) -> None:
        if self._is_ours and threading.current_thread() is threading.main_thread():
            if self._log:
                faulthandler.unregister(signal.SIGTERM)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _terminated(self, number: int, frame: Any) -> None:
        """A library's own handler may pass the signal on to the one that it found, which would have been none."""
        if self._is_ours:
            self._is_being_handled = True
            self._restore()
            self._observer.finish()
            os.kill(os.getpid(), number)

    def _look_for_signal(self) -> None:
        """In the lookout's thread. Where this cannot save the steps, layerprof's process ends the script."""
        if self._is_being_handled or not os.fstat(self._log.fileno()).st_size:
            return
        self._arrived_at = self._arrived_at or time.monotonic()
        recording = self._observer.recording
        # A profiler can be stopped only in its own thread.
        if time.monotonic() - self._arrived_at > HANDLER_SECONDS and not (recording and recording.is_profiling):
            self._observer.finish_now()
            os.kill(os.getpid(), signal.SIGKILL)

    def _complete(self) -> None:
        self._restore()
        if not self._observer.request.stop:
            return
        if threading.current_thread() is not threading.main_thread():
            self._stop_main_thread()
            main = self._observer.loops.main
            # A pool would hand the exception to the main thread a second time.
            if main and main.signal.is_request:
                return
        raise SystemExit(0)

    def _stop_main_thread(self) -> None:
        main = threading.main_thread()
        if not hasattr(signal, "SIGURG"):
            _exit_now()
        if main.is_alive():
            signal.pthread_kill(main.ident or 0, signal.SIGURG)

        def end_the_rest() -> None:
            main.join()
            time.sleep(THREADS_SECONDS)
            _exit_now()

        threading.Thread(target=end_the_rest, daemon=True).start()


def _exit_now() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
