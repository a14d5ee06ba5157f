"""Runs cells on dask.distributed. Files travel with each task, so no file system is shared."""

import logging
import platform
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from layerprof_probe.protocol.commands import Environment

from ..._model.errors import InputError
from ..._model.manifest import Manifest
from ..._model.recording import Recording
from ..._model.schema import SCHEMAS
from ..scratch import scratch_folder
from ..variant import Variant
from .cells import Job, environment_of, machine_alone

CONNECT_SECONDS, POLL_SECONDS = 4, 0.2


def run_remotely(job: Job, files: dict[str, bytes]) -> tuple[Manifest, dict[str, Any]]:
    """On a worker."""
    try:
        with scratch_folder() as folder, machine_alone():
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            recording = job.run(lambda *state: None, folder)
    except InputError as error:
        recording = job.unmeasured("failed", str(error))
    return recording.manifest, {name: recording[name] for name in SCHEMAS}


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self._names: dict[str, str] = {}
        #: At most one for each machine.
        self.running: dict[str, tuple[Job, Any]] = {}

    def machines(self) -> dict[str, list[str]]:
        """The network hosts of each machine's workers, as they are now."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        if new := [address for address in workers if address not in self._names]:
            answers = self.client.run(platform.node, workers=new, on_error="ignore")
            self._names |= {address: name for address, name in answers.items() if isinstance(name, str)}
        found: dict[str, list[str]] = {}
        for address in workers.keys() & self._names.keys():
            found.setdefault(self._names[address], []).append(workers[address]["host"])
        return found

    def environments(self, variant: Variant, machine: str | None) -> list[Environment | None]:
        """That of one worker on each machine, or on the named one."""
        self.machines()
        alive = self.client.scheduler_info(n_workers=-1)["workers"]
        chosen = {
            name: address for address, name in self._names.items() if address in alive and machine in (None, name)
        }
        tasks = [self.client.submit(environment_of, variant, pure=False, workers=[each]) for each in chosen.values()]
        return self.client.gather(tasks)

    def start(self, job: Job, machine: str, hosts: list[str]) -> None:
        """If its worker dies, Dask runs it again: on that machine if it must, else on any."""
        files = {name: path.read_bytes() for name, path in job.files.items()}
        with warnings.catch_warnings(action="ignore"):  # that the task is large
            future = self.client.submit(
                run_remotely, job, files, pure=False, workers=hosts, allow_other_workers=job.host is None
            )
        self.running[machine] = (job, future)

    def finished(self) -> Iterator[tuple[Job, Recording]]:
        from distributed import KilledWorker

        time.sleep(POLL_SECONDS)
        for machine, (job, future) in list(self.running.items()):
            if not future.done():
                continue
            del self.running[machine]
            try:
                manifest, tables = future.result()
                yield job, Recording(manifest, **tables)
            except KilledWorker:
                yield job, job.unmeasured("failed", "Each worker that tried this cell died.")
            except BaseException as error:
                raise _lost(error) from None


def _lost(error: BaseException) -> BaseException:
    if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
        return error
    return InputError(
        f"The cluster failed: {type(error).__name__}: {str(error).partition(chr(10))[0][:200]}. Check that it is "
        "up and that "
        "its scheduler and workers have this version of layerprof, then run the sweep again: finished cells are kept."
    )


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask: pip install distributed (the extra layerprof[cluster]).") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        why = str(error).partition("\n")[0][:200]
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({why}). Start one with: dask scheduler"
        ) from None
    with client:
        try:
            yield Cluster(client)
        except (OSError, RuntimeError) as error:
            raise _lost(error) from None
