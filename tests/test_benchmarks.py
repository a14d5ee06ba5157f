"""What `python benchmarks --base COMMIT` calls a change, and what it refuses."""

import runpy
import subprocess
import sys

import pytest
from places import ROOT

verdict = runpy.run_path(str(ROOT / "benchmarks/verdicts.py"))["verdict"]
STEADY = [10.0, 10.1, 10.2, 10.0, 10.1, 10.2]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        pytest.param([12.0, 12.1, 12.2, 12.0, 12.1, 12.2], "worse", id="higher"),
        pytest.param([8.0, 8.1, 8.2, 8.0, 8.1, 8.2], "better", id="lower"),
        pytest.param([12.0, 12.1, 12.2, 12.0, 12.1, 40.0], "worse", id="one stall hides no change"),
        pytest.param([10.0, 10.1, 10.2, 10.0, 10.1, 40.0], "level", id="one stall makes no change"),
        pytest.param([9.0, 10.0, 12.0, 13.0, 15.0, 16.0], "level", id="within the spread"),
        pytest.param([10.5] * 6, "level", id="within the tolerance"),
    ],
)
def test_a_change_exceeds_the_spread_and_the_tolerance(now, expected):
    assert verdict(STEADY, now, tolerance=0.5) == expected


@pytest.mark.parametrize("commit", ["no-such-commit", "", "--all"])
def test_a_bad_commit_is_one_error(commit):
    done = subprocess.run([sys.executable, ROOT / "benchmarks", f"--base={commit}"], capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert f"--base {commit!r} is not a commit" in line
