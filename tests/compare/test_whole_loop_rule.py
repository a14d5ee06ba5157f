"""A script can get slower between its steps."""

from dataclasses import replace

import polars as pl
import pytest
from synthetic import measured

from layerprof._analysis.diff import answer, compare, gates, rules, speed
from layerprof._analysis.diff.accuracy import Checked
from layerprof._analysis.diff.script_parts import WHOLE_LOOP, Part
from layerprof_probe.protocol.notes import Note


@pytest.mark.parametrize(
    ("b_us", "verdict", "status"), [(130, "slower", "BROKEN"), (130, "unsure", "UNDECIDED"), (103, "slower", "KEPT")]
)
def test_a_latency_rule_covers_the_whole_loop(b_us, verdict, status):
    a, b = (measured([[100], [101], [99]])._recording for _ in "ab")
    comparison = replace(
        compare.compare(a, b, "layers"), checked=Checked(parts=[Part(WHOLE_LOOP, 100, b_us, verdict, True)])
    )
    assert gates._of_latency(rules.parse("latency>5%"), comparison).status.name == status


VARIED = [100, 100, 200, 100, 1600, 300, 100, 200] * 3


@pytest.mark.parametrize(("b_ns", "verdict"), [([each * 9 // 10 for each in VARIED], "faster"), ([300] * 24, "unsure")])
def test_steps_of_other_sizes_leave_a_doubt_that_more_processes_do_not_remove(b_ns, verdict):
    def bursts(times_ns):
        rows = [(process, turn, 0, time, 1) for process in range(5) for turn, time in enumerate(times_ns)]
        return pl.DataFrame(rows, schema=["process", "turn", "example", "duration_ns", "steps"], orient="row")

    assert speed._paired(bursts(VARIED), bursts(b_ns), is_script=True).verdict == verdict


def test_a_step_that_accumulates_is_compared_for_equal_input():
    a, b = (measured([[time], [time], [time]])._recording for time in (100, 300))
    a.manifest.step_input_size, b.manifest.step_input_size = 64, 256
    checked = Checked(parts=[Part(WHOLE_LOOP, 100, 300, "slower", True)], losses=Note("The losses differ."))
    comparison = replace(compare.compare(a, b, "layers"), checked=checked)
    assert "For as much input, B takes about 0.75× as long." in answer.sentence(comparison)
    assert "256 elements" in " ".join(note.text for note in comparison.notes)
