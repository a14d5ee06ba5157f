"""The examples that --dataset names: .npz files, or sentences, images or sounds for a processor."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from layerprof_probe.inputs import shared_inputs
from layerprof_probe.inputs.media import IMAGE_SUFFIXES, SOUND_SUFFIXES, Kind
from layerprof_probe.loading import hub, model_code
from layerprof_probe.protocol.amounts import size
from layerprof_probe.protocol.commands import Wants
from layerprof_probe.protocol.notes import Note

from .._analysis.text import comparison_notes
from .._decode.source import Source
from .._model.errors import InputError, readable
from .runner import Example, Runner
from .variant import Variant

MOST_EXAMPLES, MOST_TEXT_BYTES = 100_000, 256 * 2**20
#: Examples are prepared this many at a time, between reports of progress.
PIECE = 200
_KINDS = {".npz": None, **dict.fromkeys(IMAGE_SUFFIXES, Kind.IMAGE), **dict.fromkeys(SOUND_SUFFIXES, Kind.SOUND)}
#: Their lines hold more than the example.
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".npy")
_CHOICES = "Give a text file with an example on each line, or a folder of images, sounds or .npz files."


@dataclass(frozen=True)
class Dataset:
    #: None for .npz files, which need no processor.
    kind: Kind | None
    #: Each example's text or path, by its name.
    items: dict[str, str]
    notes: list[Note] = field(default_factory=list)

    @property
    def texts(self) -> dict[str, str]:
        return self.items if self.kind is Kind.TEXT else {}


def read(path: Path) -> Dataset:
    """It only lists them, so that a mistake is found before any model is loaded."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check --dataset.")
    if path.is_dir():
        dataset = _of_folder(path)
    elif path.suffix.lower() in _KINDS:
        dataset = Dataset(_KINDS[path.suffix.lower()], {readable(path.name): str(path.absolute())})
    else:
        dataset = _of_lines(path)
    if len(dataset.items) > MOST_EXAMPLES:
        raise InputError(f"{path} has over {MOST_EXAMPLES:,} examples, which is the limit. Give a sample of them.")
    return dataset


def _of_lines(file: Path) -> Dataset:
    if file.suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(f"layerprof cannot tell which part of {file} holds the examples. {_CHOICES}")
    if file.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{file} is over {size(MOST_TEXT_BYTES)}, which is the limit. Give a sample of its lines.")
    items = {}
    for number, line in enumerate(Source(file).text().split("\n"), 1):
        name = f"{readable(file.name)}:{number}"
        if "\0" in line or "\ufffd" in line:
            raise InputError(f"{name} has bytes that are not text. Remove them, and save the file as UTF-8.")
        if line.strip():
            items[name] = line.strip()
    if not items:
        raise InputError(f"{file} has no examples. {_CHOICES}")
    return Dataset(Kind.TEXT, items)


def _of_folder(folder: Path) -> Dataset:
    """Images and sounds may be in subfolders, as they are when sorted by class."""
    names = {file.relative_to(folder).as_posix(): file for file in sorted(_files_within(folder)) if file.is_file()}
    files = {name: file for name, file in names.items() if "/." not in f"/{name}"}
    at_top = [name for name, file in files.items() if file.suffix.lower() == ".npz" and "/" not in name]
    kinds = {_KINDS[file.suffix.lower()] for file in files.values() if file.suffix.lower() in _KINDS}
    if not kinds:
        raise InputError(f"{folder} has no .npz file, image or sound. {_CHOICES}")
    if len(kinds) > 1 and not at_top:
        raise InputError(f"{folder} has more than one of images, sounds and .npz files. Give a folder with one kind.")
    kind = None if at_top else kinds.pop()
    chosen = at_top or [name for name, file in files.items() if _KINDS.get(file.suffix.lower(), "") == kind]
    dataset = Dataset(kind, {readable(name): str(files[name].absolute()) for name in chosen})
    if others := sorted(files.keys() - set(chosen)):
        dataset.notes.append(comparison_notes.dataset_files_ignored(len(others), readable(others[0])))
    return dataset


def _files_within(folder: Path) -> Iterator[Path]:
    """Links to folders are followed, to each folder once."""
    seen = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders.sort()
        if (real := os.path.realpath(parent)) in seen:
            subfolders.clear()
        else:
            seen.add(real)
            yield from (Path(parent, name) for name in names)


def prepare(
    dataset: Dataset, runner: Runner, variants: Sequence[Variant], processor: str | None
) -> tuple[list[Variant], list[Example]]:
    """The variants, each to be loaded with the first example, and the examples as .npz files."""
    if dataset.kind is None:
        if processor:
            raise InputError("--processor is for sentences, images or sounds, and the dataset has .npz files.")
        examples = [Example(name, Path(file)) for name, file in dataset.items.items()]
        return [replace(variant, example=examples[0].file) for variant in variants], examples
    folder = runner.new_folder()
    examples = [Example(name, folder / f"{number}.npz") for number, name in enumerate(dataset.items)]
    loading = [replace(variant, example=examples[0].file, processor=processor) for variant in variants]
    wants = [runner.ask_unloaded(variant, Wants, "wants") for variant in loading]
    place, home = (0, _checked(processor)) if processor else _home(runner, loading, wants)
    if _is_code(loading[place]):
        # The user's code must be the first to import its framework, since it may set that up.
        runner.processor_of(loading[place])
    fixed_tokens = min((each.fixed_tokens for each in wants if each.fixed_tokens), default=None)
    preparer = _Preparer(dataset, runner, loading[place], fixed_tokens)
    cut = preparer.write(home, examples)
    if dataset.kind is not Kind.TEXT:
        _check_not_all_alike(list(dataset.items.values()), examples)
    if cut:
        dataset.notes.append(comparison_notes.examples_cut(len(cut), len(examples), cut[0]))
    others_home = wants[-1].processor
    if not processor and others_home and others_home != home:
        examples = _with_others_files(preparer, others_home, examples)
    return loading, examples


@dataclass(frozen=True)
class _Preparer:
    dataset: Dataset
    runner: Runner
    #: The variant in whose process it runs.
    variant: Variant
    fixed_tokens: int | None

    def write(self, home: str, examples: Sequence[Example]) -> list[str]:
        """Returns the names of those that were cut to fit."""
        assert self.dataset.kind
        cut: list[str] = []
        for piece in [examples[:1], *(examples[first : first + PIECE] for first in range(1, len(examples), PIECE))]:
            self.runner.report("Preparing the examples", int(piece[0].file.stem), len(examples))
            names, files = [each.name for each in piece], [str(each.file) for each in piece]
            items = [self.dataset.items[name] for name in names]
            arguments = (home, self.fixed_tokens, self.dataset.kind.value, items, names, files)
            cut += self.runner.ask_unloaded(self.variant, list[str], "prepare", *arguments)
            if piece[0] is examples[0]:
                _check_room(examples)
        return cut


def _with_others_files(preparer: _Preparer, home: str, examples: Sequence[Example]) -> list[Example]:
    """A model is shipped with its processor, so a change in that is one that its users see."""
    folder, notes = preparer.runner.new_folder(), preparer.dataset.notes
    own = [Example(each.name, folder / each.file.name) for each in examples]
    try:
        preparer.write(home, own)
    except InputError as error:
        notes.append(comparison_notes.own_processor_unusable(error.message))
        return list(examples)
    differing = {each.name: each.file for each, first in zip(own, examples, strict=True) if _differ(first, each)}
    if differing:
        notes.append(comparison_notes.processors_differ(len(differing), len(examples), next(iter(differing))))
    return [replace(each, others_file=differing.get(each.name)) for each in examples]


def _differ(a: Example, b: Example) -> bool:
    ours, theirs = (shared_inputs.read(str(each.file)) for each in (a, b))
    return not all(np.array_equal(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())


def _home(runner: Runner, variants: Sequence[Variant], wants: Sequence[Wants]) -> tuple[int, str]:
    """The first variant that has a processor, and where that is."""
    for place, each in enumerate(wants):
        if each.processor:
            return place, each.processor
    for place, variant in enumerate(variants):
        if _is_code(variant) and (home := runner.processor_of(variant)):
            return place, home
    raise InputError(
        "The dataset needs a tokenizer or a processor, and none comes with the model. Name one with --processor "
        f"{hub.PREFIX}ORG/NAME or --processor FOLDER, or save the examples as .npz files."
    )


def _is_code(variant: Variant) -> bool:
    return not isinstance(variant.model, str) or model_code.parse(variant.model) is not None


def _checked(processor: str) -> str:
    if not processor.startswith(hub.PREFIX) and not Path(processor).is_dir():
        raise InputError(f"--processor {processor} is neither a folder nor of the form {hub.PREFIX}ORG/NAME.")
    return processor


def _check_not_all_alike(sources: Sequence[str], examples: Sequence[Example]) -> None:
    def are_alike(files: Sequence[str | Path]) -> bool:
        return all(filecmp.cmp(files[0], each, shallow=False) for each in files[1:])

    if are_alike([each.file for each in examples]) and not are_alike(sources):
        raise InputError(
            f"All {len(examples):,} examples give the model the same input, as images do whose picture is only in "
            "their transparency. Flatten them, or save the model's inputs as .npz files."
        )


def _check_room(examples: Sequence[Example]) -> None:
    first = examples[0].file
    needed = first.stat().st_size * len(examples)
    if needed > shutil.disk_usage(first).free:
        raise InputError(
            f"The {len(examples):,} examples need about {size(needed)} in the temporary folder, which has less. "
            "Give a sample of them, or set TMPDIR."
        )
