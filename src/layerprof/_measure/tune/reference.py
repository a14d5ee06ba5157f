"""The original's outputs, each made once, and other variants' outputs held against them."""

import hashlib
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.examination import SAME_DB
from layerprof_probe.protocol.values import Steadiness

from ..._analysis.diff.accuracy import Accuracy
from ..._analysis.diff.judge import Judge
from ..._analysis.tuning.criteria import Criteria, Standing
from ..._model.errors import InputError, ModelError
from .. import metric as metrics
from ..compare.outputs import allowing_for_noise, judge_for
from ..compare.run import Question
from ..runner import Example, Runner
from ..variant import Variant

FIRST_PIECE = 16
#: A variant is taken to hang once it has had this long, and this many times what the original takes.
PATIENCE_SECONDS, PATIENCE = 30, 10


class VariantFailed(Exception):
    """Unlike a failure of the original, or of the user's metric, it does not end the tuning."""

    def __init__(self, error: InputError | ModelError) -> None:
        self.failure = error.failure


@dataclass(frozen=True)
class Judged:
    accuracy: Accuracy
    standing: Standing


class Reference:
    def __init__(self, runner: Runner, original: Variant, first: Sequence[Example], asked: Question) -> None:
        """The original is run on the `first` examples at once, which shows what an example costs."""
        self._runner, self._original, self._metric, self._rules = runner, original, asked.metric, asked.rules
        self._folder = runner.new_folder()
        self._files: dict[Example, Path] = {}
        self.steadiness = runner.steadiness(original, first[0])
        began, judge = time.monotonic(), self._judge()
        files = self.outputs(first)
        self._add(judge, first, files, files)
        #: Of the original against itself.
        self.own_accuracy = allowing_for_noise(judge.result(), self.steadiness, self.steadiness, True)
        self.example_seconds = (time.monotonic() - began) / len(first)
        self.example_bytes = max(file.stat().st_size for file in files)

    @property
    def is_random(self) -> bool:
        return self.steadiness.sqnr_db < SAME_DB

    def outputs(self, examples: Sequence[Example]) -> list[Path]:
        lacking = [each for each in examples if each not in self._files]
        files = [self._folder / f"{len(self._files) + number}.npz" for number in range(len(lacking))]
        if lacking:
            self._runner.write_outputs(self._original, lacking, files)
        self._files.update(zip(lacking, files, strict=True))
        return [self._files[each] for each in examples]

    def digest(self, examples: Sequence[Example]) -> str:
        outputs = (shared_inputs.read(str(file)) for file in self.outputs(examples))
        return hashlib.sha256(b"".join(array.tobytes() for each in outputs for array in each.values())).hexdigest()

    def judged(
        self, variant: Variant, examples: Sequence[Example], criteria: Criteria, margin: float
    ) -> Iterator[Judged]:
        """What has been found so far, after each piece of the examples."""
        judge, done, steadiness = self._judge(), 0, None
        while done < len(examples):
            piece = examples[done : done + (len(examples) if self._runner.processes.one_at_a_time else _size(done))]
            self._runner.report(variant.labelled("Running the examples"), done, len(examples))
            references, folder = self.outputs(piece), self._runner.new_folder()
            for example, file in zip(piece, references, strict=True):
                _check_has_no_nan(example, file)
            files = [folder / f"{number}.npz" for number in range(len(piece))]
            steadiness = self._run(variant, piece, files, references, steadiness)
            self._add(judge, piece, references, files)
            shutil.rmtree(folder)
            done += len(piece)
            is_one_runtime = self._runner.loaded(variant).runtime == self._runner.loaded(self._original).runtime
            accuracy = allowing_for_noise(judge.result(), self.steadiness, steadiness, is_one_runtime)
            yield Judged(accuracy, criteria.standing(accuracy, judge.output_share, len(examples), margin))

    def _run(
        self,
        variant: Variant,
        piece: Sequence[Example],
        files: Sequence[Path],
        references: Sequence[Path],
        steadiness: Steadiness | None,
    ) -> Steadiness:
        try:
            with self._runner.processes.deadline.within(
                PATIENCE_SECONDS + PATIENCE * len(piece) * self.example_seconds
            ):
                steadiness = steadiness or self._runner.steadiness(variant, piece[0])
                self._runner.write_outputs(variant, piece, files, references)
        except (InputError, ModelError) as error:
            raise VariantFailed(error) from None
        return steadiness

    def _judge(self) -> Judge:
        return judge_for(self._original, self._rules)

    def _add(self, judge: Judge, examples: Sequence[Example], ours: Sequence[Path], theirs: Sequence[Path]) -> None:
        for example, *files in zip(examples, ours, theirs, strict=True):
            inputs, a, b = (shared_inputs.read(str(file)) for file in (example.file, *files))
            value = metrics.measured(self._metric, example.name, a, b, inputs) if self._metric else None
            judge.add(example.name, a, b, inputs, value)


def _check_has_no_nan(example: Example, outputs: Path) -> None:
    for name, array in shared_inputs.read(str(outputs)).items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise InputError(
                f"The original itself gives NaN for “{name}” on {example.name}, so no variant can be checked against "
                "it. Mend or remove that example."
            )


def _size(done: int) -> int:
    return max(FIRST_PIECE, min(done // 2, 4 * FIRST_PIECE))
