"""The order of a comparison: the outputs, then the two sides' times in turns, then their layers' errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from layerprof_probe.loading import model_code
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.options import DECLARED, flag
from layerprof_probe.runtimes.base import Live

from ..._analysis.diff import speed
from ..._analysis.diff.accuracy import Accuracy, Basis
from ..._analysis.text import comparison_notes as notes
from ..._model.errors import InputError
from ..._model.recording import Recording
from ..._runtimes import runtime
from ..options import checked, parse_input
from ..runner import Need, Plan, Runner, running
from ..variant import Variant
from .outputs import Outputs
from .values import add_layer_errors

USUAL_SECONDS = 60
#: With another value of one of these, B makes inputs of its own.
INPUT_OPTIONS = ("input", "example", "batch", "sequence_length")


class Only(StrEnum):
    speed = "speed"
    outputs = "outputs"


def speed_is_unclear(recordings: list[Recording]) -> Need:
    found = speed.between(*recordings)
    return Need.NOTHING if found and found.is_clear else Need.LATENCY


@dataclass(frozen=True)
class Question:
    """What a comparison is asked, besides its models and their options."""

    dataset: Path | None = None
    only: Only | None = None
    seconds: float | None = None
    need: Callable[[list[Recording]], Need] = speed_is_unclear


def measure_both(
    models: Sequence[str | Live],
    both: Mapping[str, Any],
    only_b: Mapping[str, Any],
    asked: Question,
    progress: Progress,
) -> tuple[Recording, Recording, Accuracy | None]:
    a, b = _sides(models, both, only_b)
    examples = _examples(asked.dataset, a) if asked.dataset else []
    differing = [flag(name) for name in INPUT_OPTIONS if getattr(a.options, name) != getattr(b.options, name)]
    if differing and examples:
        raise InputError(f"--dataset gives both sides their inputs, so B cannot have its own {differing[0]}.")
    plan = Plan(
        latency=asked.only is not Only.outputs,
        layers=asked.only is None,
        processes=1 if asked.only is Only.outputs else both.get("processes"),
        need=asked.need,
        seconds=asked.seconds or USUAL_SECONDS,
        may_overrun=asked.seconds is None,
    )
    with running(progress) as runner:
        if differing:
            first, second = runner.measure([a, b], plan)
            return first, second, Accuracy(notes=[notes.inputs_differ(differing[0])])
        return _on_shared_inputs(runner, a, b, examples, plan, with_values=asked.only is not Only.speed)


def _sides(models: Sequence[str | Live], both: Mapping[str, Any], only_b: Mapping[str, Any]) -> tuple[Variant, Variant]:
    given = {name: value for name, value in both.items() if value is not None}
    if any(isinstance(model, Live) for model in models) and {"processes", "python", "timeout"} & {*given, *only_b}:
        raise InputError("processes, python and timeout need both models to be named, as FILE.py:NAME or a file.")
    for name in ("processes", "runs"):
        if name in only_b:
            raise InputError(f"The sides take turns, so both have as many {name}. Use {flag(name)}.")
    optional = tuple(name for name in given if name == "arg" or (DECLARED[name].needs_support and name != "mode"))
    a = Variant(models[0], checked(given), "A", optional)
    b = Variant(models[1], checked({**given, **only_b}), "B", tuple(name for name in optional if name not in only_b))
    a.check()
    b.check()
    return a, b


def _examples(dataset: Path, a: Variant) -> list[Path]:
    if a.options.input or a.options.example:
        raise InputError("--dataset gives the inputs. Leave out --input and --example.")
    if not dataset.is_dir():
        raise InputError(f"--dataset {dataset} is not a folder. It must hold .npz files, one example in each.")
    files = [file for file in sorted(dataset.iterdir()) if file.suffix.lower() == ".npz" and file.name[0] != "."]
    if not files:
        raise InputError(f"{dataset} has no .npz file. Save each example with numpy.savez(FILE, NAME=array, ...).")
    return [file.absolute() for file in files]


def _on_shared_inputs(
    runner: Runner, a: Variant, b: Variant, dataset: list[Path], plan: Plan, with_values: bool
) -> tuple[Recording, Recording, Accuracy | None]:
    is_inference = a.options.mode == b.options.mode == "infer"
    timed = [a, b]
    a, b = (replace(side, options=replace(side.options, mode="infer")) for side in timed)
    basis = _basis(a, len(dataset))
    a = replace(a, example=dataset[0]) if dataset else a
    own_inputs = None if dataset else runner.inputs(a)
    examples = [own_inputs] if own_inputs else dataset
    b = replace(b, example=examples[0]) if examples else b
    lacking = next((place for place, side in enumerate((a, b)) if not runner.has_values(side)), None)
    outputs = Outputs(runner, [a, b], examples) if with_values and lacking is None else None
    if is_inference:
        timed, plan = [a, b], replace(plan, examples=dataset if lacking is None else [])
    else:
        runner.close_all()
    first, second = runner.measure(timed, plan)
    if lacking is not None:
        title = runtime((first, second)[lacking].manifest.runtime).title
        return first, second, Accuracy(notes=[notes.values_unreadable(title)])
    if outputs is None:
        return first, second, None
    accuracy = Accuracy(outputs.listed(), outputs.examples, basis=basis, example_count=len(examples))
    accuracy.is_live = a.is_live or b.is_live
    add_layer_errors(accuracy, runner, [a, b], [first, second], outputs, is_inference)
    return first, second, accuracy


def _basis(a: Variant, examples: int) -> Basis:
    options = a.options
    if examples or options.example:
        return Basis.EXAMPLES
    if options.input:
        return Basis.GIVEN if all(parse_input(text).file for text in options.input) else Basis.RANDOM
    if isinstance(a.model, Live):
        return Basis.RANDOM if a.model.inputs is None else Basis.OWN
    return Basis.OWN if model_code.parse(a.model) else Basis.RANDOM
