"""One cell of a sweep: its file's name, the local files that it needs, and its measurement."""

import functools
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock
import msgspec

from layerprof_probe import machine
from layerprof_probe.loading import model_code
from layerprof_probe.loading.models import local_path
from layerprof_probe.protocol.commands import Dependencies, Environment, FailureKind
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.options import DECLARED, Options

from ..._model.errors import InputError, ModelError, readable
from ..._model.manifest import Cell, Manifest
from ..._model.recording import Recording
from ..._runtimes import all_runtimes
from .. import keys
from ..options import named_files, parse_input
from ..run import file_stem
from ..runner import Plan, running
from ..variant import Variant


def _with_companions(path: Path) -> list[Path]:
    """A folder's files; or a file with its external data, its parameters, or the modules that it may import."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    beside = [file for runtime in all_runtimes() for file in runtime.model_files(path)]
    if path.suffix.lower() == ".py":
        beside += path.parent.glob("*.py")
    return sorted({path, *filter(Path.is_file, beside)})


def _package_files(package: Path) -> list[Path]:
    """Its modules at any depth, but not those of an environment that is kept inside it."""
    found = sorted(package.glob("*.py"))
    for folder in sorted(package.iterdir()):
        if folder.is_dir() and folder.name.isidentifier() and not (folder / "pyvenv.cfg").exists():
            found += [] if folder.is_symlink() else _package_files(folder)
    return found


def _model_files(model: str, folder: Path) -> tuple[Path, list[Path]]:
    """The files on this machine that a MODEL needs, after the folder whose layout they depend on."""
    reference, path = model_code.parse(model), local_path(model)
    if path is None:
        if reference is None:
            return folder, []
        # A module that is not in the folder is installed, as a framework is.
        top = folder / reference.where.partition(".")[0]
        if top.is_dir():
            return folder, _package_files(top)
        return folder, _with_companions(top.with_suffix(".py")) if top.with_suffix(".py").is_file() else []
    if reference and (package := model_code.top_package(folder / path)):
        return package.parent, sorted({(folder / path).resolve(), *_package_files(package)})
    return (folder / path).parent, _with_companions(folder / path)


@dataclass(frozen=True)
class Job:
    #: As the user wrote it. It and the inputs' files are relative to `folder`.
    model: str
    options: Options
    folder: Path
    #: The machine that it must run on, where cells are repeated on each.
    host: str | None = None

    @functools.cached_property
    def series(self) -> str:
        given = self.options.settings()
        settings = {name: given[name] for name in given if name != "batch" and not DECLARED[name].is_effort}
        return keys.digest(self.model, settings, self.host)

    @property
    def file(self) -> str:
        return f"{file_stem(self.model)}-{self.series[:8]}-batch{self.options.batch or 0}.lprof".replace("-batch0", "")

    @functools.cached_property
    def files(self) -> dict[str, Path]:
        """What it reads from this machine, by a name that is the same on any."""
        base, files = _model_files(self.model, self.folder)
        found = {f"model/{file.relative_to(base).as_posix()}": file for file in files}
        found |= {f"{option}/{file.name}": file for option, file in named_files(self.options, self.folder).items()}
        specs = [parse_input(text, self.folder) for text in self.options.input]
        return found | {f"input{number}.npy": Path(spec.file) for number, spec in enumerate(specs) if spec.file}

    @functools.cached_property
    def cell(self) -> Cell:
        contents = {name: keys.content_digest(path) for name, path in self.files.items()}
        return Cell(self.series, keys.digest(self.options.settings(), contents), content=keys.digest(contents))

    @functools.cached_property
    def model_file(self) -> str | None:
        """Its path within the copy of the model's files, if the model is a local file or folder."""
        path = local_path(self.model)
        if path and model_code.parse(self.model) and (package := model_code.top_package(self.folder / path)):
            return (self.folder / path).resolve().relative_to(package.parent).as_posix()
        return path.name if path else None

    def __getstate__(self) -> dict[str, Any]:
        """All that depends on this machine is worked out first. A Windows path cannot be unpickled on Linux."""
        known = {name: getattr(self, name) for name in ("cell", "model_file")}
        return vars(self) | known | {"folder": "", "files": dict.fromkeys(self.files, "")}

    def located(self, copies: Path | None = None) -> tuple[str, Options]:
        """The model and options with paths that work here: to the user's own files, or to `copies` of them."""
        path, model = local_path(self.model), self.model
        if path is not None and self.model_file is not None:
            function = f":{model.rpartition(':')[2]}" if path != Path(model) else ""
            model = str(copies / "model" / self.model_file if copies else self.folder / path) + function
        inputs = []
        for number, text in enumerate(self.options.input):
            name = text.partition("=")[0] + "=" if "=" in text else ""
            file = self.files.get(f"input{number}.npy")
            inputs.append(text if file is None else f"{name}{copies / f'input{number}.npy' if copies else file}")
        paths: dict[str, Any] = {}
        for name, file in self.files.items():
            if (option := name.partition("/")[0]) in ("weights", "example"):
                paths[option] = str(copies / name if copies else file.absolute())
        # Always explicit, since a Dask worker's environment would otherwise hold the probe to one thread.
        threads = self.options.threads or machine.physical_cores() or machine.cores()
        return model, replace(self.options, input=inputs, threads=threads, **paths)

    def working_folder(self, copies: Path | None) -> Path | None:
        """Where a PACKAGE.MODULE:NAME is found from."""
        if local_path(self.model) or not any(name.startswith("model/") for name in self.files):
            return None
        return copies / "model" if copies else self.folder

    @property
    def variant_for_environment(self) -> Variant:
        """All that decides where it runs, and nothing that needs its files."""
        model = self.model if local_path(self.model) is None else ""
        return Variant(model, Options(python=self.options.python, threads=1))

    def home(self, copies: Path | None = None) -> Path:
        """The folder that the paths in its conditions are relative to."""
        return copies / "model" if copies else _model_files(self.model, self.folder)[0]

    def unmeasured(self, status: str, reason: str, error: str | None = None) -> Recording:
        cell = msgspec.structs.replace(
            self.cell, status=status, reason=readable(reason), error=readable(error or reason)
        )
        facts: dict[str, Any] = {
            "batch_size": self.options.batch,
            "threads": self.options.threads,
            "device": self.options.device,
        }
        return Recording(
            Manifest(
                origin="run",
                model=self.model,
                host=self.host or platform.node(),
                cell=cell,
                settings=self.options.settings(),
                **facts,
            )
        )

    def run(self, progress: Progress, copies: Path | None = None) -> Recording:
        model, options = self.located(copies)
        variant = Variant(model, options, working_folder=self.working_folder(copies))
        environment, used = None, Dependencies()
        try:
            with running(progress, tracks_files=True) as runner:
                environment = runner.environment(self.variant_for_environment)
                try:
                    (recording,) = runner.measure([variant], Plan(layers=True, processes=options.processes))
                finally:
                    used = runner.processes.dependencies.get(variant, used)
            recording.manifest = msgspec.structs.replace(
                recording.manifest, model=self.model, settings=self.options.settings(), cell=self.cell
            )
        except (InputError, ModelError) as error:
            status = "out-of-memory" if error.failure.kind is FailureKind.OUT_OF_MEMORY else "failed"
            recording = self.unmeasured(status, error.failure.reason, str(error))
        if environment:
            self._note_conditions(recording, environment, used, copies)
        return recording

    def _note_conditions(
        self, recording: Recording, environment: Environment, used: Dependencies, copies: Path | None
    ) -> None:
        if copies:
            # A worker's own files cannot be checked from the machine that runs the sweep.
            used = replace(used, files=[file for file in used.files if Path(file).is_relative_to(copies.resolve())])
        homes = [self.home(copies)] if copies else [self.home(), self.folder]
        assert recording.manifest.cell
        conditions = keys.conditions(environment, used, homes)
        recording.manifest.cell = msgspec.structs.replace(recording.manifest.cell, conditions=conditions)


def environment_of(variant: Variant) -> Environment | None:
    """None where its Python does not start."""
    try:
        with running(lambda *state: None) as runner:
            return runner.environment(variant)
    except (InputError, ModelError):
        return None


@contextmanager
def machine_alone() -> Iterator[None]:
    """A lock of the operating system's, which frees it even if its holder is killed. Dask's own may stay held."""
    # Not under TMPDIR, which a job scheduler sets apart for each job.
    folder = Path("/tmp" if Path("/tmp").is_dir() else tempfile.gettempdir())
    with filelock.FileLock(folder / "layerprof-measuring.lock", mode=0o666):
        yield
