"""A script can get slower between its steps."""

from dataclasses import replace

import pytest
from synthetic import measured

from layerprof._analysis.diff import compare, gates, rules
from layerprof._analysis.diff.accuracy import Checked
from layerprof._analysis.diff.script_parts import WHOLE_LOOP, Part


@pytest.mark.parametrize(
    ("b_us", "verdict", "status"), [(130, "slower", "BROKEN"), (130, "unsure", "UNDECIDED"), (103, "slower", "KEPT")]
)
def test_a_latency_rule_covers_the_whole_loop(b_us, verdict, status):
    a, b = (measured([[100], [101], [99]])._recording for _ in "ab")
    comparison = replace(
        compare.compare(a, b, "layers"), checked=Checked(parts=[Part(WHOLE_LOOP, 100, b_us, verdict, True)])
    )
    assert gates._of_latency(rules.parse("latency>5%"), comparison).status.name == status
