"""Fills a folder with the cells of a sweep that it lacks, here or on a cluster."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from layerprof_probe.protocol.commands import Environment

from .._decode.source import Progress, Source
from .._measure import keys
from .._measure.sweep import cluster
from .._measure.sweep.cells import Job, environment_of, machine_alone
from .._measure.variant import Variant
from .._model.errors import InputError
from .._model.manifest import Cell, Manifest
from .._model.recording import Recording
from .._storage import guard, lprof


class Sweep:
    """The folder is the only state, so a sweep that is stopped, or run twice at once, loses and doubles nothing."""

    def __init__(self, folder: Path, retry: bool, progress: Progress, announce: Callable[[Manifest], None]) -> None:
        guard.check_folder(folder, folder)
        self.folder, self.retry, self.progress, self.announce = folder, retry, progress, announce
        self.files: list[Path] = []
        self.measured = 0
        #: For each series, the smallest batch that ran out of memory.
        self._too_large: dict[str, int] = {}
        #: Where cells would be measured now, given a variant and the machine that it must run on.
        self._find_environments: Callable[[Variant, str | None], list[Environment | None]] = _environment_here
        self._environments: dict[tuple[str | None, ...], list[Environment | None]] = {}

    def run_here(self, jobs: list[Job]) -> None:
        for done, job in enumerate(jobs):
            label = f"Cell {done + 1} of {len(jobs)}"
            if self._is_settled(job):
                continue
            self.progress(f"{label}: waiting for the machine", 0, 0)
            with machine_alone():
                # Another sweep may have measured it in the meantime.
                if not self._is_settled(job):
                    self._save(
                        job, job.run(lambda stage, *state, label=label: self.progress(f"{label}: {stage}", *state))
                    )

    def run_on(self, address: str, jobs: list[Job], each_machine: bool) -> None:
        with cluster.connected(address) as workers:
            self._find_environments = workers.environments
            while not workers.machines():
                self.progress("Waiting for a worker", 0, 0)
                list(workers.finished())
            pending = (
                [replace(job, host=host) for host in sorted(workers.machines()) for job in jobs]
                if each_machine
                else list(jobs)
            )
            total = len(pending)
            pending = [job for job in pending if not self._is_settled(job)]
            while pending or workers.running:
                machines = workers.machines()
                for machine in machines.keys() - workers.running.keys():
                    busy = {job.series for job, _ in workers.running.values()}
                    # A series that nothing is running goes first, since its next batch may yet be skipped.
                    for job in sorted(
                        (job for job in pending if job.host in (None, machine)), key=lambda job: job.series in busy
                    ):
                        pending.remove(job)
                        if not self._is_settled(job):
                            workers.start(job, machine, machines[machine])
                            break
                left = [*pending, *(job for job, _ in workers.running.values())]
                self.progress(_stage(left, machines.keys()), len(self.files), total)
                for job, recording in workers.finished():
                    self._save(job, recording)

    def _is_settled(self, job: Job) -> bool:
        """Whether the folder has the cell, or has it now that it is known to be too large to try.

        A skipped cell has no conditions, so it is decided afresh each time.
        """
        cell = _stored_cell(self.folder / job.file)
        is_current = cell is not None and cell.fingerprint == job.cell.fingerprint and self._still_holds(job, cell)
        limit = self._too_large.get(job.series)
        too_large = limit is not None and (job.options.batch or 0) > limit
        if cell and is_current and (cell.status == "ok" or not self.retry):
            self._note(job, cell.status)
        elif too_large:
            self._save(job, job.unmeasured("skipped", f"Batch {limit} ran out of memory."))
        else:
            return False
        return True

    def _still_holds(self, job: Job, cell: Cell) -> bool:
        """Whether it was measured with the files, the software and a machine that it would have now."""
        variant = job.variant_for_environment
        where = (variant.title, variant.options.python, job.host)
        if where not in self._environments:
            self._environments[where] = self._find_environments(variant, job.host)
        return any(each and keys.still_hold(cell.conditions, each, job.home()) for each in self._environments[where])

    def _version(self, job: Job, cell: Cell) -> str | None:
        """Cells of a series are one version if their conditions hold together, though one may have imported less."""
        for file in sorted(self.folder.glob(f"*-{job.series[:8]}*.lprof")):
            other = _stored_cell(file)
            if other and other.content and other.content.endswith(str(cell.content)) and self._still_holds(job, other):
                return other.content
        return f"{keys.digest(cell.content, cell.conditions)}-{cell.content}"

    def _save(self, job: Job, recording: Recording) -> None:
        cell = recording.manifest.cell
        assert cell
        recording.manifest.cell = msgspec.structs.replace(cell, content=self._version(job, cell))
        lprof.save(recording, self.folder / job.file)
        self._note(job, recording.manifest.cell.status)
        self.measured += recording.manifest.cell.status != "skipped"
        self.announce(recording.manifest)

    def _note(self, job: Job, status: str) -> None:
        self.files.append(self.folder / job.file)
        if status == "out-of-memory" and job.options.batch:
            self._too_large[job.series] = min(job.options.batch, self._too_large.get(job.series, job.options.batch))


def _environment_here(variant: Variant, machine: str | None) -> list[Environment | None]:
    return [environment_of(variant)]


def _stored_cell(file: Path) -> Cell | None:
    with suppress(InputError):
        return lprof.load(Source(file)).manifest.cell
    return None


def _stage(left: list[Job], machines: Collection[str]) -> str:
    """A cell that must run on one machine waits for it, however long it is gone."""
    if gone := sorted({job.host for job in left if job.host and job.host not in machines}):
        return f"Waiting for a worker on {', '.join(gone)}"
    return "Measuring" if machines else "Waiting for a worker"
