"""Turns as the probe gives them for a loop whose host runs ahead of its device."""

import pytest

from layerprof._correlate import loop
from layerprof_probe.protocol.messages import IN_CODE, Turn

STEP_NS = 20_000_000


def turns(exposed_ns):
    """Every tenth saves, and shows so much of that. After a profiler has emptied the queue, it shows 100 ms."""
    for number in range(80):
        saves = number % 10 == 9
        in_code_ns = saves * (100_000_000 if number in (19, 29) else exposed_ns)
        places = {"forward": STEP_NS, IN_CODE: in_code_ns}
        yield Turn(number, 15 <= number < 28, True, 0, sum(places.values()), places, function="save" if saves else None)


@pytest.mark.parametrize("exposed_ms", [0, 40, 100])
def test_host_work_costs_what_it_does_with_no_profiler_before_it(exposed_ms):
    table = loop.divide(list(turns(exposed_ms * 10**6)), [], True, False, on_device=True).table
    each_step_ns = table["total_ns"].sum() / table["calls"][0]
    assert each_step_ns == pytest.approx(STEP_NS + exposed_ms * 10**5, rel=0.01)
