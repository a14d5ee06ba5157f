"""Opens a SOURCE: a profile, a trace, a table, or a folder or an archive of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from layerprof_probe.loading import models

from .._analysis.tables import catalogue, sweep
from .._analysis.tuning.result import Tuning
from .._analysis.tuning.result import table as tuning_table
from .._correlate import combine, replay
from .._correlate.correlate import correlate
from .._correlate.merge import from_zero
from .._costs import peaks
from .._decode.source import Progress, Source
from .._formats.notes import source_left_out
from .._model.errors import InputError, MissingData, readable
from .._model.recording import Recording
from .._model.table import Table
from .._model.trace import Trace
from .._storage import lprof
from .._storage import tuning as stored_tuning
from .._storage.guard import Output, written_as
from . import listing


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
    #: Why each of a collection's profiles that has no rows in the latest table has none.
    left_out: dict[str, str] = field(default_factory=dict)
    #: Where each profile was read from, by its name, and all the files that were read.
    origins: dict[str, Path] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    #: The results of `tune`, by the names of their files.
    tunings: dict[str, Tuning] = field(default_factory=dict)

    @staticmethod
    def of(recording: Recording) -> "Sources":
        return Sources(recording.manifest.model, {recording.manifest.model: recording})

    @property
    def single(self) -> Recording:
        if self.tunings and not self.recordings:
            raise InputError(f"{self.title} is a tuning, and this needs a profile. Use layerprof show or report on it.")
        if len(self.recordings) != 1:
            raise InputError(
                f"{self.title} holds {len(self.recordings)} profiles, and this needs one. Name one of its files."
            )
        return next(iter(self.recordings.values()))

    def with_peaks(self, gpu: str | None, tflops: float | None, gbps: float | None) -> "Sources":
        if (gpu, tflops, gbps) == (None, None, None):
            return self
        for recording in self.recordings.values():
            for each in (recording, *recording.activities):
                each.manifest.peaks = peaks.stated(each.manifest, gpu, tflops, gbps)
        return self

    def activity(self, name: str) -> "Sources":
        """One of a script's other activities, by any part of its name in the loop table."""
        known = {str(each.manifest.activity): each for each in self.single.activities}
        found = [name] if name in known else [each for each in known if name.lower() in each.lower()]
        if len(found) != 1:
            choices = f"Name one of: {'; '.join(known)}." if known else "It has none with layers of its own."
            raise InputError(f"{self.title} has {len(found) or 'no'} activities named like {name!r}. {choices}")
        return Sources.of(known[found[0]])

    def with_budget(self, milliseconds: float | None) -> "Sources":
        self.budget_us = milliseconds and 1000 * milliseconds
        return self

    def table(self, name: str | None) -> Table:
        if self.tunings and not self.recordings:
            if name not in (None, "tune"):
                raise InputError(f"{self.title} is a tuning, whose only table is tune. Leave out --table.")
            tables = {source: tuning_table(each) for source, each in self.tunings.items()}
            return Table.joined("tune", tables) if len(tables) > 1 else next(iter(tables.values()))
        if name == "sweep":
            return sweep.sweep(self.recordings, self.budget_us)
        if not self.is_collection:
            return catalogue.table(self.single, name or catalogue.default(self.single))
        name = name or "layers"
        catalogue.check(name)
        found, self.left_out = {}, {}
        for source, recording in self.recordings.items():
            try:
                found[source] = catalogue.table(recording, name)
            except InputError as error:
                self.left_out[source] = f"{source}: {error}" if isinstance(error, MissingData) else str(error)
        if not found:
            raise InputError(self.left_out[next(iter(self.recordings))])
        return Table.joined(name, found)


@dataclass
class _Batch:
    """Several files as they are read, by names that tell them apart."""

    joining: bool
    found: dict[str, Recording] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    #: Traces that replay or capture a graph, which wait for each other.
    graphs: dict[str, Trace] = field(default_factory=dict)
    origins: dict[str, Path] = field(default_factory=dict)
    tunings: dict[str, Tuning] = field(default_factory=dict)

    def add(self, name: str, source: Source) -> None:
        self.origins[name] = source.path.absolute()
        if written_as(source) is Output.TUNING and not self.joining:
            self.tunings[name] = stored_tuning.load(source)
            return
        read = _read(source)
        if self.joining and isinstance(read, Trace) and (replay.has_capture(read) or replay.has_replay(read)):
            self.graphs[name] = read
        else:
            self.found[name] = _correlated(read)

    def add_all(self, prefix: str, sources: dict[str, Source]) -> None:
        """One that cannot be read does not stop the others."""
        for name, source in sources.items():
            try:
                self.add(prefix + name, _only_file(source))
            except InputError as error:
                self.failures[prefix + name] = readable(str(error))


def open_sources(paths: Sequence[Path], progress: Progress | None = None, joining: bool = False) -> Sources:
    """With `joining`, a file of counters or a graph's capture among the paths is joined to the timed trace."""
    named = {path: None if path.is_dir() else listing.opened(path, progress) for path in paths}
    if len(named) > 1 or joining:
        named = {path: each for path, each in named.items() if not (each and listing.is_companion(each))} or named
    batch, has_folder = _Batch(joining), None in named.values()
    files = [path for path in paths if not path.is_dir()]
    for path, source in named.items():
        name = readable(str(path))
        inside = listing.in_archive(source) if source else listing.in_folder(path, progress)
        files += [each.path for each in (inside or {}).values() if each.is_on_disk]
        if inside is not None and (source is None or len(inside) > 1):
            batch.add_all(f"{name}/" if len(named) > 1 else "", inside)
        elif source:
            batch.add(name, next(iter(inside.values())) if inside else source)
    names = [source.name if source else readable(path.resolve().name) for path, source in named.items()]
    title = ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
    opened = _combined(batch, title, is_one=joining or (len(named) == 1 and not has_folder))
    if not opened.is_collection:
        opened.origins = dict.fromkeys(opened.recordings, paths[0].absolute())
    opened.files = [file.absolute() for file in files]
    return opened


def _combined(batch: _Batch, title: str, is_one: bool) -> Sources:
    """With `is_one`, a profile that is found alone is not a collection of one."""
    found, failures = batch.found | _with_captures(batch.graphs), batch.failures
    if batch.tunings:
        recordings = {name: _finished(each) for name, each in _with_jobs_joined(found, batch).items()}
        return Sources(title, recordings, True, failures, origins=batch.origins, tunings=batch.tunings)
    if not found:
        why = next(iter(failures.values()), "It is empty.")
        raise InputError(f"{title} holds no profile, trace or table that can be read. {why}")
    if is_one and len(found) == 1:
        return Sources.of(_warned(_finished(*found.values()), failures.values()))
    if batch.joining and (whole := combine.with_counters(list(found.values()))):
        return Sources.of(_warned(_finished(whole), failures.values()))
    if whole := _as_job(title, found.values()):
        return Sources.of(_warned(whole, failures.values()))
    if not batch.joining:
        found = _with_jobs_joined(found, batch)
    recordings = {name: _finished(each) for name, each in found.items()}
    return Sources(title, recordings, True, failures, origins=batch.origins)


def _with_jobs_joined(found: dict[str, Recording], batch: _Batch) -> dict[str, Recording]:
    """A subfolder that holds the ranks of one job is one profile, as it is when it is opened by itself."""
    folders = {folder for name in found for folder in PurePath(name).parents if folder.name}
    places = {name: at for at, name in enumerate(found)}
    found = dict(found)
    for folder in sorted(folders, key=lambda folder: (len(folder.parts), folder)):
        ranks = [name for name in found if folder in PurePath(name).parents]
        if whole := _as_job(folder.name, [found[name] for name in ranks]):
            job, depth = folder.as_posix(), len(PurePath(ranks[0]).parts) - len(folder.parts)
            reasons = [why for name, why in batch.failures.items() if folder in PurePath(name).parents]
            found = {name: each for name, each in found.items() if name not in ranks} | {job: _warned(whole, reasons)}
            places[job], batch.origins[job] = places[ranks[0]], batch.origins[ranks[0]].parents[depth - 1]
    return {name: found[name] for name in sorted(found, key=places.__getitem__)}


def _as_job(title: str, ranks: Iterable[Recording]) -> Recording | None:
    whole = combine.as_ranks(list(ranks))
    if whole is None:
        return None
    whole.manifest.model = title
    return from_zero(whole)


def _warned(recording: Recording, reasons: Iterable[str]) -> Recording:
    for reason in reasons:
        recording.manifest.notes.append(source_left_out(reason))
    return recording


def import_sources(paths: Sequence[Path], progress: Progress | None = None) -> Sources:
    """The one profile that the files make together."""
    opened = open_sources(paths, progress, joining=True)
    if len(sizes := combine.job_sizes(list(opened.recordings.values()))) > 1:
        raise InputError(
            f"These are ranks of different jobs, of {' and '.join(map(str, sizes))} ranks. Import each job separately."
        )
    if len(opened.recordings) > 1:
        raise InputError(
            "These files are not one profile: they are neither traces with distinct ranks, nor a timed trace with its "
            "counters or its graph's capture. Import each by itself, or give them all to layerprof report."
        )
    return opened


def is_source(path: Path) -> bool:
    """Whether a path is a profile or a trace, or a folder of profiles, and so no model."""
    from .. import _formats

    if path.is_dir():
        return any(path.glob("*.lprof")) and not any(path.glob("*config.json"))
    if not path.is_file() or models.has_model_suffix(path.name):
        return False
    return written_as(Source(path)) is Output.PROFILE or _formats.is_known(Source(path))


def _only_file(source: Source) -> Source:
    """An archive of several files in a folder is most often a copy of files that are there too."""
    inside = listing.in_archive(source) or {source.name: source}
    if len(inside) > 1:
        raise source.broken(f"is an archive of {len(inside)} files. To read them, give it by itself or unpack it.")
    return next(iter(inside.values()))


def _read(source: Source) -> Recording | Trace:
    match written_as(source):
        case Output.PROFILE:
            return lprof.load(source)
        case Output.EXPORT:
            raise source.broken("is an export of layerprof's, for Perfetto. Open the profile that it was made from.")
        case Output.TUNING:
            raise source.broken("is a tuning, and no trace. Use layerprof show or report on it.")
        case Output.PAGE:
            raise source.broken("is a report. Open it in a browser, or give the profile that it was made from.")
    # The readers take a tenth of a second to import, which opening a saved profile should not wait for.
    from .. import _formats

    return _formats.read(source)


def _correlated(read: Recording | Trace) -> Recording:
    return correlate(read) if isinstance(read, Trace) else read


def _with_captures(traces: dict[str, Trace]) -> dict[str, Recording]:
    """Each replay takes the capture of its own rank, or else the only one. A capture is then no profile itself."""
    replays = {name: trace for name, trace in traces.items() if not replay.has_capture(trace)}
    captures = {name: trace for name, trace in traces.items() if name not in replays}
    if not replays or not captures:
        return {name: correlate(trace) for name, trace in traces.items()}
    for name, trace in replays.items():
        of_rank = [each for each in captures if captures[each].manifest.rank == trace.manifest.rank] or list(captures)
        reasons = []
        for each in of_rank:
            try:
                replay.add_capture(trace, captures[each])
            except replay.Mismatch as error:
                reasons.append(f"{each} is not the capture of {name}: {error}.")
        if len(reasons) == len(of_rank):
            raise InputError(f"{reasons[0]} Record the capture of the same model, settings and batch size.")
    return {name: correlate(trace) for name, trace in replays.items()}


def _finished(recording: Recording) -> Recording:
    """A trace keeps its own clock until any others that share it have been joined to it."""
    return recording if recording.saved else from_zero(recording)
