"""Recording a block of the user's own code."""

import sys
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

from layerprof_probe.protocol.messages import ScriptRequest
from layerprof_probe.script.observer import MARK

from .._measure.options import check_whole_number
from .._measure.script import in_process
from .._model.errors import InputError
from .profiles import Profile
from .sources import Sources


class Recorder:
    """What `with layerprof.record()` gives."""

    def __init__(self, request: ScriptRequest, title: str) -> None:
        self._request, self._title = request, title
        self._stack = ExitStack()
        self._is_open = self._has_marks = False
        self._outcome: Profile | InputError = InputError("Nothing was recorded. Use: with layerprof.record() as ...")

    def __enter__(self) -> "Recorder":
        self._observer = self._stack.enter_context(in_process.observing(self._request))
        self._is_open, self._has_marks = True, False
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close()

    def step(self) -> None:
        """Marks the end of a step. Without it, steps are found as `layerprof record` finds them."""
        if not self._is_open:
            return
        if not self._has_marks and not self._observer.is_on:
            # The first step was so long that the calls within it were taken for the steps.
            self._stack.close()
            self.__enter__()
        self._has_marks = True
        self._observer.signal(MARK)

    @property
    def profile(self) -> Profile:
        """Asking for it within the block ends the recording."""
        self._close()
        if isinstance(self._outcome, InputError):
            raise self._outcome
        return self._outcome

    def _close(self) -> None:
        """Too few steps are no reason to stop the user's code, so that is raised only when the profile is asked for."""
        if self._is_open:
            self._is_open = False
            with self._stack:
                try:
                    self._outcome = Profile(Sources.of(in_process.finished(self._observer, self._title)))
                except InputError as error:
                    self._outcome = error


def record(skip: int | None = None, steps: int | None = None) -> Recorder:
    """Profile the models, data loading and other code of the loop in a `with` block.

    It leaves out the first `skip` steps, records `steps` in all, and then switches itself off.
    """
    check_whole_number("skip", skip, 0)
    check_whole_number("steps", steps, 1)
    caller = sys._getframe(1).f_code
    is_script = caller.co_name == "<module>" and "__file__" in sys._getframe(1).f_globals
    title = Path(caller.co_filename).name if is_script else caller.co_name.replace("<module>", "recording")
    return Recorder(ScriptRequest(skip, steps), title)
