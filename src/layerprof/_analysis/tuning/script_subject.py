"""What a script's recording says of the changes that could win."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.trials import TrialResult

from ..._correlate.loop import STARTING_WORKERS
from ..._model.ideas import ScriptSubject
from ..._model.recording import Recording
from ..findings.diagnosis import Diagnosis
from ..findings.loading import loading
from ..tables import loop


def subject_of(recording: Recording, trial: TrialResult) -> ScriptSubject:
    diagnosis = Diagnosis(recording)
    layers, summary = diagnosis.layers, diagnosis.summary
    starting = float(loop.activities(recording).filter(name=STARTING_WORKERS)["loop_pct"].sum()) / 100

    def share(*conditions: pl.Expr) -> float:
        return diagnosis.pct_of(layers.filter(*conditions)) / 100

    has_four_axes = pl.col("output_shapes").list.first().list.len().fill_null(4) == 4
    recomputed = layers.filter("recomputed")
    data, code = (diagnosis.pct(time_us or 0) / 100 for time_us in (summary.data_us, summary.code_us))
    return ScriptSubject(
        manifest=recording.manifest,
        loading=loading(recording),
        data=data,
        starting_workers=starting,
        in_models=max(0, 1 - data - code - share(pl.col("phase") == "optimizer")),
        optimizer=share(pl.col("phase") == "optimizer"),
        convolutions=share(pl.col("category") == "convolution", has_four_axes | (pl.col("phase") == "backward"))
        * bool(share(pl.col("category") == "convolution", has_four_axes)),
        matmuls=share(pl.col("category").is_in(["matmul", "attention", "recurrent"])),
        recomputed_bytes=int(recomputed["output_bytes"].sum()),
        precision=diagnosis.situation.precision,
        faster_types=diagnosis.situation.faster_types,
        model_draws=trial.model_draws,
        loader_draws=trial.loader_draws,
        activities=list(_activities(recording, trial)),
    )


def _activities(recording: Recording, trial: TrialResult) -> Iterator[ScriptSubject]:
    loop_pct = dict(loop.activities(recording).select("name", "loop_pct").rows())
    for each in recording.activities:
        subject = subject_of(each, trial)
        yield replace(subject, data=subject.data * (loop_pct.get(each.manifest.activity) or 0) / 100)
