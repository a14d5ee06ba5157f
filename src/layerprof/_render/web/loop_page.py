"""All of a script's loop, and the layers and functions of its other activities."""

from dataclasses import replace

from layerprof_probe.protocol.amounts import duration, plural

from ..._analysis.tables import layers, loop, ranges
from ..._analysis.tables.source import with_code
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars
from .blocks import Block, Grid, Page
from .colours import Colours


def loop_page(recording: Recording, palette: Colours) -> Page | None:
    table = loop.loop(recording)
    if table.frame.height < 2:
        return None
    frame = with_code(table.frame, recording)
    grid = Grid(
        replace(table, frame=frame), "Activity", "name", "loop_pct", key_figures=["loop_pct", "total_us", "calls"]
    )
    blocks: list[Block] = [shares(recording), grid]
    for number, activity in enumerate(recording.activities):
        blocks += _of_activity(activity, number)
    stretch = f"{duration(float(frame['total_us'].sum()))}, with {plural(loop.step_count(recording), 'step')}"
    return Page("loop", "Whole Loop", f"All the time of the recorded stretch: {stretch}.", blocks)


def shares(recording: Recording) -> Block:
    return bars.ranking(
        "Share of the whole loop", loop.loop(recording).frame, "name", "loop_pct", "loop", width="whole"
    )


def _of_activity(activity: Recording, number: int) -> list[Block]:
    found: list[Block] = []
    for table, noun, title in (
        (ranges.ranges(activity), "Range", "Your code"),
        (layers.layers(activity), "Layer", "Layers"),
    ):
        if table.frame.height:
            own = Table(f"activity-{number}-{table.name}", with_code(table.frame, activity), table.brief)
            caption = "The time in one of its turns. For all its tables: layerprof show --activity."
            title = f"{title} in {activity.manifest.activity}"
            found.append(Grid(own, noun, "name", "duration_us", title, caption, key_figures=["duration_us"]))
    return found
