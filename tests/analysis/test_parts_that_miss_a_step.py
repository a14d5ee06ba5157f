"""What is said where the layers add up to more than a step, or to far less."""

import polars as pl
import pytest
from synthetic import measured

from layerprof._analysis.text.warnings import notes
from layerprof._model.recording import Recording
from layerprof_probe.protocol.note_kinds import calls_return_early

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


def test_a_scripts_layers_are_not_stretched_over_time_that_is_in_none():
    notes = [calls_return_early("JAX")]
    profile = measured([[2000]] * 10, unseen_us=23_000, origin="record", runtime="jax", notes=notes)
    findings = profile.table("findings")
    assert findings["finding"][0] == "slow code"
    assert findings["evidence"][0].startswith("92% of a step is in no layer")
    assert findings["stake_pct"].sum() <= 100.001
