"""Layers on several threads add up to more than a step, which is no fault of the measurement."""

import polars as pl
import pytest
from synthetic import measured

from layerprof._analysis.text.warnings import notes
from layerprof._model.recording import Recording

STEPS = 10


def notes_on_two_layers(second_starts_us, step_us, origin):
    """Each takes 1,000 µs, on a thread of its own."""
    plain = measured([[1000, 1000]] * STEPS, unseen_us=step_us - 2000, origin=origin)._recording
    timings = plain["timings"]
    spans = timings.select(
        "step",
        "layer",
        span=pl.int_range(pl.len()),
        kind=pl.lit("operator"),
        name=pl.lit("Mystery"),
        lane=pl.col("layer").cast(pl.String),
        start_ns=1000 * second_starts_us * pl.col("layer"),
        duration_ns="host_ns",
    )
    tables = {name: plain[name] for name in ("steps", "layers", "timings")}
    return " ".join(note.text for note in notes(Recording(plain.manifest, spans=spans, **tables)))


@pytest.mark.parametrize("origin", ["run", "record"])
def test_an_excess_is_doubted_only_if_threads_do_not_explain_it(origin):
    at_once, in_turn = notes_on_two_layers(200, 1200, origin), notes_on_two_layers(1000, 1200, origin)
    assert "their sum is 800 µs more than they took" in at_once
    assert "may be off" not in at_once
    assert "ran at once" not in in_turn
    assert "come to 167%" in in_turn
