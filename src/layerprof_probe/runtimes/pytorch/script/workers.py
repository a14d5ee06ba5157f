"""Has a DataLoader's processes sample their own batches, however they are started."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ....script.patching import Function, called_when_unpickled, patched
from ....script.worker_sampling import InWorker, WorkersSamples
from .. import private_api


@contextmanager
def workers_sampled(shared: WorkersSamples) -> Iterator[None]:
    """For the workers that are started within this."""
    module, name = private_api.WORKER_LOOP
    original = getattr(module, name)
    setattr(module, name, WorkerLoop(str(shared.folder), original))
    try:
        yield
    finally:
        setattr(module, name, original)


class WorkerLoop:
    def __init__(self, folder: str, original: Function | None = None) -> None:
        self._folder, self._original = folder, original or getattr(*private_api.WORKER_LOOP)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        worker = InWorker(WorkersSamples(Path(self._folder)))

        def wrap(fetch: Function) -> Function:
            return lambda *given: worker.fetch(lambda: fetch(*given))

        with ExitStack() as stack:
            for kind in private_api.fetchers():
                stack.enter_context(patched(kind, "fetch", wrap))
            return self._original(*args, **kwargs)

    def __reduce__(self) -> Any:
        return called_when_unpickled(WorkerLoop, self._folder).__reduce__()
