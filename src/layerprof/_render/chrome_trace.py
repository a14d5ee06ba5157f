"""A profile as a Chrome trace, which Perfetto opens."""

from typing import BinaryIO

import msgspec
import polars as pl

ROWS_AT_ONCE = 100_000


def write(file: BinaryIO, title: str, events: pl.DataFrame, steps: pl.DataFrame) -> None:
    """`events` are a timeline's. Each process and rank of the profile is a process of the trace."""
    places = steps.select("step", "process", "rank", "pass", pid=pl.struct("process", "rank").rank("dense"))
    events = events.join(places, on="step", maintain_order="left").with_columns(
        tid=pl.struct("pid", "lane").rank("dense"), ts=pl.col("start_ns") / 1000
    )
    several = places["pid"].max() != 1
    names = [
        {
            "ph": "M",
            "name": "process_name",
            "pid": pid,
            "args": {"name": title + (f" (process {process}, rank {rank})" if several else "")},
        }
        for pid, process, rank in events.select("pid", "process", "rank").unique().sort("pid").rows()
    ] + [
        {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": lane}}
        for pid, tid, lane in events.select("pid", "tid", "lane").unique().sort("tid").rows()
    ]
    complete = events.select(
        "name", "pid", "tid", "ts", ph=pl.lit("X"), cat="kind", dur=pl.col("duration_ns") / 1000,
        args=pl.struct("type", "step", layer="layer_name"),
    )  # fmt: skip
    file.write(b'{"displayTimeUnit":"ms","writer":"layerprof","traceEvents":' + msgspec.json.encode(names)[:-1])
    for frame in (complete, *_flows(events)):
        for part in frame.iter_slices(ROWS_AT_ONCE):
            file.write(b",\n" + part.write_ndjson().rstrip().replace("\n", ",\n").encode())
    file.write(b"]}\n")


def _flows(events: pl.DataFrame) -> list[pl.DataFrame]:
    """Arrows from each launch to its work."""
    work = events.drop_nulls("launched_by").select(
        "pid", "tid", "ts", id="span", launch=pl.col("launched_by").cast(pl.Int32)
    )
    hosts = events.filter(pl.col("kind") != "layer").select("pid", "tid", "ts", launch=pl.col("span").cast(pl.Int32))
    starts = work.select("id", "launch").join(hosts, on="launch", maintain_order="left")
    return [
        side.select(
            "pid", "tid", "ts", "id", ph=pl.lit(phase), cat=pl.lit("flow"), name=pl.lit("launch"), bp=pl.lit("e")
        )
        for side, phase in ((starts, "s"), (work, "f"))
    ]
