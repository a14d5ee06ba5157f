"""Opens a SOURCE: a profile, a trace, a table, or a folder of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from layerprof_probe import models

from .._analysis import sweep, tables
from .._correlate import combine, replay
from .._correlate.correlate import correlate
from .._correlate.merge import from_zero
from .._costs import peaks
from .._decode.source import Progress, Source
from .._model.errors import InputError, MissingData
from .._model.recording import Recording
from .._model.table import Table
from .._model.trace import Trace
from .._storage import lprof


@dataclass
class Sources:
    """One profile, or a collection of them by the names of their files."""

    title: str
    recordings: dict[str, Recording]
    is_collection: bool = False
    #: Why each of a collection's other files could not be read.
    failures: dict[str, str] = field(default_factory=dict)
    #: The latency within which the sweep table picks the best batch size.
    budget_us: float | None = None

    @staticmethod
    def of(recording: Recording) -> "Sources":
        return Sources(recording.manifest.model, {recording.manifest.model: recording})

    @property
    def single(self) -> Recording:
        if len(self.recordings) != 1:
            raise InputError(
                f"{self.title} holds {len(self.recordings)} profiles, and this needs one. Name one of its files."
            )
        return next(iter(self.recordings.values()))

    def with_peaks(self, gpu: str | None, tflops: float | None, gbps: float | None) -> "Sources":
        for recording in self.recordings.values() if (gpu, tflops, gbps) != (None, None, None) else ():
            recording.manifest.peaks = peaks.stated(recording.manifest, gpu, tflops, gbps)
        return self

    def with_budget(self, milliseconds: float | None) -> "Sources":
        self.budget_us = milliseconds and 1000 * milliseconds
        return self

    def table(self, name: str | None) -> Table:
        if name == "sweep":
            return sweep.sweep(self.recordings, self.budget_us)
        if not self.is_collection:
            return tables.table(self.single, name or tables.default(self.single))
        name = name or "layers"
        tables.check(name)
        found = {}
        for source, recording in self.recordings.items():
            try:
                found[source] = tables.table(recording, name)
            except InputError as error:
                self.failures[source] = f"{source}: {error}" if isinstance(error, MissingData) else str(error)
        if not found:
            raise InputError(self.failures[next(iter(self.recordings))])
        frame = pl.concat(each.frame.select(pl.lit(source).alias("source"), pl.all()) for source, each in found.items())
        return Table(name, frame, ["source", *next(iter(found.values())).brief])


def open_sources(paths: Sequence[Path], progress: Progress | None = None, joining: bool = False) -> Sources:
    """With `joining`, a file of counters or a graph's capture among the paths is joined to the timed trace."""
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
    if len(paths) == 1 and not paths[0].is_dir():
        return Sources.of(_finished(_correlated(_read(paths[0], progress))))
    title = ", ".join(path.resolve().name for path in paths[:3]) + (", …" if len(paths) > 3 else "")
    found, failures, graphs = {}, {}, {}
    for name, file in _files(paths).items():
        try:
            read = _read(file, progress)
            if joining and isinstance(read, Trace) and (replay.has_capture(read) or replay.has_replay(read)):
                graphs[name] = read
            else:
                found[name] = _correlated(read)
        except InputError as error:
            if file in paths:
                raise
            failures[name] = str(error)
    found |= _with_captures(graphs)
    if not found:
        why = next(iter(failures.values()), "It is empty.")
        raise InputError(f"{title} holds no profile, trace or table that can be read. {why}")
    if joining and len(found) == 1 and not failures:
        return Sources.of(_finished(*found.values()))
    if joining and (whole := combine.with_counters(list(found.values()))):
        return Sources.of(_finished(whole))
    if whole := combine.as_ranks(list(found.values())):
        whole.manifest.model = title
        for reason in failures.values():
            whole.manifest.warn(f"Left out: {reason}")
        return Sources.of(from_zero(whole))
    return Sources(title, {name: _finished(each) for name, each in found.items()}, True, failures)


def import_sources(paths: Sequence[Path], progress: Progress | None = None) -> Sources:
    """The one profile that the files make together."""
    files = [path for path in paths if not (path.is_file() and _is_companion(path))] or paths
    opened = open_sources(files, progress, joining=True)
    if len(sizes := combine.job_sizes(list(opened.recordings.values()))) > 1:
        raise InputError(
            f"These are ranks of different jobs, of {' and '.join(map(str, sizes))} ranks. Import each job apart."
        )
    if len(opened.recordings) > 1:
        raise InputError(
            "These files are not one profile: they are neither traces with distinct ranks, nor a timed trace with its "
            "counters or its graph's capture. Import each by itself, or give them all to layerprof report."
        )
    for reason in opened.failures.values():
        opened.single.manifest.warn(f"Left out: {reason}")
    return Sources.of(opened.single)


def is_source(path: Path) -> bool:
    """Whether a path is a profile or a trace, or a folder of profiles, and so no model."""
    from .. import _formats

    if path.is_dir():
        return any(path.glob("*.lprof")) and not any(path.glob("*config.json"))
    if not path.is_file() or models.has_model_suffix(path.name):
        return False
    return lprof.is_lprof(path) or any(each.recognises(Source(path)) for each in _formats.FORMATS)


def _files(paths: Sequence[Path]) -> dict[str, Path]:
    """By a name that tells them apart. Hidden files, reports and a trace's companions are not sources."""
    files = {}
    for path in paths:
        listed = (file for file in sorted(path.rglob("*")) if not _is_ours_or_hidden(file.relative_to(path)))
        for file in listed if path.is_dir() else [path]:
            if file.is_file() and not _is_companion(file):
                files[file.relative_to(path).as_posix() if len(paths) == 1 else str(file)] = file
    return files


def _is_ours_or_hidden(file: Path) -> bool:
    return file.suffix == ".html" or any(part.startswith(".") or part == "assets" for part in file.parts)


def _read(path: Path, progress: Progress | None) -> Recording | Trace:
    if lprof.is_lprof(path):
        return lprof.load(path)
    # The readers take a tenth of a second to import, which opening a saved profile should not wait for.
    from .. import _formats

    return _formats.read(Source(path, progress))


def _correlated(read: Recording | Trace) -> Recording:
    return correlate(read) if isinstance(read, Trace) else read


def _with_captures(traces: dict[str, Trace]) -> dict[str, Recording]:
    """Each replay takes the capture of its own rank, or else the only one. A capture is then no profile itself."""
    replays = {name: trace for name, trace in traces.items() if not replay.has_capture(trace)}
    captures = {name: trace for name, trace in traces.items() if name not in replays} if replays else {}
    for name, trace in replays.items() if captures else ():
        own = [each for each in captures if captures[each].manifest.rank == trace.manifest.rank] or list(captures)
        reasons = []
        for each in own:
            try:
                replay.add_capture(trace, captures[each])
            except replay.Mismatch as error:
                reasons.append(f"{each} is not the capture of {name}: {error}.")
        if len(reasons) == len(own):
            raise InputError(f"{reasons[0]} Record the capture of the same model, settings and batch size.")
    return {name: correlate(trace) for name, trace in traces.items() if name not in captures}


def _is_companion(file: Path) -> bool:
    if lprof.is_lprof(file):
        return False
    from .. import _formats

    return _formats.is_companion(file)


def _finished(recording: Recording) -> Recording:
    """A trace keeps its own clock until any others that share it have been joined to it."""
    return recording if recording.saved else from_zero(recording)
