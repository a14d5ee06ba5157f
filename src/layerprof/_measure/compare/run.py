"""The order of a comparison: A's inputs and outputs, then the two sides' times in turn, then their values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from layerprof_probe.loading import model_code
from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.examination import INPUTS, Examination
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.options import DECLARED, flag
from layerprof_probe.runtimes.base import Live
from layerprof_probe.timing.loop import Progress

from ..._analysis.diff.accuracy import Accuracy
from ..._analysis.tables.layers import all_layers, is_quantised
from ..._correlate.merge import merge
from ..._model.errors import InputError
from ..._model.recording import Recording
from ..options import checked, parse_input
from ..run import with_peaks
from ..scratch import scratch_folder
from .side import Side
from .values import FirstLook, compare_values, not_supported

PROCESSES, LIVE_TURNS = 5, 2
#: With another value of one of these, B makes inputs of its own.
INPUT_OPTIONS = ("input", "example", "batch", "sequence_length")


def sides_of(a: str | Live, b: str | Live, both: Mapping[str, Any], only_b: Mapping[str, Any]) -> tuple[Side, Side]:
    given = {name: value for name, value in both.items() if value is not None}
    if isinstance(a, Live) or isinstance(b, Live):
        if {"processes", "python", "timeout"} & {*given, *only_b}:
            raise InputError("processes, python and timeout need both models to be named, as FILE.py:NAME or a file.")
    else:
        given.setdefault("processes", PROCESSES)
    if "processes" in only_b:
        raise InputError("The sides' processes take turns, so both have as many. Use --processes.")
    optional = [name for name in given if name == "arg" or (DECLARED[name].needs_support and name != "mode")]
    own = [name for name in optional if name not in only_b]
    sides = Side("A", a, checked(given), optional), Side("B", b, checked({**given, **only_b}), own)
    for side in sides:
        side.check()
    return sides


def measure_both(
    sides: Sequence[Side], dataset: Path | None, progress: Progress
) -> tuple[Recording, Recording, Accuracy]:
    a, b = sides
    examples = _examples(dataset, a) if dataset else []
    differing = [flag(name) for name in INPUT_OPTIONS if getattr(a.options, name) != getattr(b.options, name)]
    if differing and dataset:
        raise InputError(f"--dataset gives both sides their inputs, so B cannot have its own {differing[0]}.")
    if differing:
        first, second = _times(sides, [None, None], progress)
        return first, second, Accuracy(notes=[Note(f"B has its own {differing[0]}, so the inputs differ.", True)])
    with scratch_folder() as folder:
        examined = a.examine(Examination(examples), folder / "a", _titled("A's outputs", progress))
        look = FirstLook(examples or [str(folder / "a" / INPUTS)], folder / "a", examined)
        shared = (
            Path(look.examples[0]) if examined.is_supported and a.options.mode == b.options.mode == "infer" else None
        )
        recordings = _times(sides, [shared if examples else None, shared], progress)
        if not examined.is_supported:
            return recordings[0], recordings[1], not_supported(recordings[0])
        accuracy = compare_values(sides, recordings, look, folder, _titled("Comparing values", progress))
    _say_basis(accuracy, a, len(examples), recordings)
    return recordings[0], recordings[1], accuracy


def _examples(dataset: Path, a: Side) -> list[str]:
    if a.options.input or a.options.example:
        raise InputError("--dataset gives the inputs. Leave out --input and --example.")
    if not dataset.is_dir():
        raise InputError(f"--dataset {dataset} is not a folder. It must hold .npz files, one example in each.")
    files = [file for file in sorted(dataset.iterdir()) if file.suffix.lower() == ".npz" and file.name[0] != "."]
    if not files:
        raise InputError(f"{dataset} has no .npz file. Save each example with numpy.savez(FILE, NAME=array, ...).")
    return [str(file.absolute()) for file in files]


def _times(sides: Sequence[Side], shared: Sequence[Path | None], progress: Progress) -> list[Recording]:
    """The sides change places in each round, so that a steady drift hits both alike."""
    is_live = any(isinstance(side.model, Live) for side in sides)
    rounds = LIVE_TURNS if is_live else sides[0].options.processes
    taken: list[list[Recording]] = [[], []]
    for number in range(rounds):
        for place in (1, 0) if number % 2 else (0, 1):
            side = sides[place]
            own = side.time(shared[place], _titled(f"{side.letter}, round {number + 1} of {rounds}", progress))
            taken[place].append(own.replace(steps=own["steps"].with_columns(process=0 if is_live else number)))
    return [with_peaks(merge(each), progress) for each in taken]


def _titled(title: str, progress: Progress) -> Progress:
    return lambda stage, done, total: progress(f"{title}: {stage}", done, total)


def _say_basis(accuracy: Accuracy, a: Side, examples: int, recordings: Sequence[Recording]) -> None:
    options, use = a.options, "Use --dataset or --example."
    quantised = any(all_layers(each).select(is_quantised().any()).item() for each in recordings)
    why = "A quantised model can read far better or worse on those than on real ones." if quantised else ""
    if examples or options.example:
        accuracy.basis = f"on {plural(examples or 1, 'example')}"
    elif options.input and all(parse_input(text).file for text in options.input):
        accuracy.basis = "on the given inputs"
    elif not options.input and (not isinstance(a.model, str) or model_code.parse(a.model)) and not _made_up(a):
        accuracy.basis = "on A's own inputs"
        if quantised:
            accuracy.notes.append(Note(f"The inputs came with A, and may be random. {why} {use}"))
    else:
        accuracy.basis = "on random inputs"
        accuracy.notes.append(Note(" ".join(filter(None, ["The inputs were random.", why, use])), warning=quantised))


def _made_up(side: Side) -> bool:
    return isinstance(side.model, Live) and side.model.inputs is None
