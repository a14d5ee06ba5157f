import gzip
import json
import random

import polars as pl
import polars.testing
import pytest
import traces
from hypothesis import given
from hypothesis import strategies as st
from traces import event, kernel, launch

import layerprof
from layerprof._readers import chrome, source

STEP = [
    event("user_annotation", "ProfilerStep#1", 0, 100),
    event("cpu_op", "aten::linear", 10, 20),
    event("cpu_op", "aten::addmm", 12, 15),
    launch(13, 1),
    launch(15, 2),
    event("cpu_op", "aten::relu", 40, 30),
    launch(41, 3),
    launch(80, 4, "cudaGraphLaunch"),
    # These run while relu is on the host, and on two streams at once.
    kernel("void gemm<float>(float*)", 45, 10, 1),
    kernel("ncclAllReduce", 50, 10, 2, stream=8),
    kernel("relu", 60, 5, 3),
    kernel("replayed", 85, 3, 4),
    kernel("orphan", 90, 2, 77),
]


def test_kernels_follow_their_launch_and_streams_are_not_counted_twice(tmp_path):
    profile = traces.load(tmp_path, STEP)
    assert profile.table().select("name", "host_us", "device_us", "busy_us").rows() == [
        ("aten::linear", 20, 20, 15),
        ("aten::relu", 30, 5, 5),
        ("(graph replay)", None, 3, 3),
        ("(no launch recorded)", None, 2, 2),
    ]
    assert profile.table("kernels")["operator"].to_list() == ["aten::addmm", "aten::addmm", "aten::relu", None, None]
    assert profile.table("kernels")["short_name"][0] == "gemm"
    assert profile.table("device-time").row(0) == (0, 0, 100, 25, 75, 20, 0, 10, 5, 30)
    summary = profile.table("summary").row(0, named=True)
    assert (summary["latency_us"], summary["attributed_pct"]) == (None, pytest.approx(100 * 25 / 30))


def test_epoch_timestamps_keep_their_nanoseconds(tmp_path):
    """As floats these starts are equal, and the second operator would fall inside the first."""
    events = [event("cpu_op", "first", "A", 0.02), event("cpu_op", "second", "B", 0.01)]
    for digits in ("010", "031"), ("01", "031"):
        text = (
            json.dumps(events)
            .replace('"A"', f"1712195495519689.{digits[0]}")
            .replace('"B"', f"1712195495519689.{digits[1]}")
        )
        (tmp_path / "t.json").write_text(text)
        assert layerprof.load(tmp_path / "t.json").table().select("name", "duration_us").rows() == [
            ("first", 0.02),
            ("second", 0.01),
        ]


def test_a_step_that_the_file_stops_in_stays_out_of_the_per_step_figures(tmp_path):
    events = []
    for step in range(3):
        events += [event("user_annotation", f"ProfilerStep#{step}", 100 * step, 90)]
        events += [event("cpu_op", f"op{n}", 100 * step + 10 * n, 5) for n in range(8)]
    text = traces.write(tmp_path / "t.json", events).read_text()
    (tmp_path / "t.json").write_text(text[: text.rindex("op6")])
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table("summary").select("steps", "layer_sum_us").row(0) == (2, 40)
    assert profile.table("operators")["calls"].sum() == 22 and "cut short" in profile.warnings[0]


def test_ranks_are_one_profile_and_other_folders_are_collections(tmp_path, cli):
    for rank in (0, 1):
        traces.write(tmp_path / f"{rank}.json", STEP, distributedInfo={"rank": rank})
    assert layerprof.load(tmp_path).table("device-time")["rank"].to_list() == [0, 1]
    traces.write(tmp_path / "again.json", STEP, distributedInfo={"rank": 1})
    assert layerprof.load(tmp_path).table("summary")["source"].to_list() == ["0.json", "1.json", "again.json"]
    assert "not one profile" in cli.refused("import", "1.json", "again.json", "-o", "x.lprof")
    assert cli("import", "0.json", "1.json", "-o", "x.lprof").stdout.splitlines()[1].split()[:2] == [
        "Attributed",
        "83.3%",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"ph": "X", "cat": "cpu_op", "args": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}]", "nests"),
        (b'[{"ph": "X", "cat": "cpu_op", "name": "' + b"x" * 3_000_000, "over 64 MiB"),
        (gzip.compress(b'[{"ph": "X", "cat": "cpu_op"},' + b" " * 20_000_000), "unpacks to"),
    ],
    ids=["nesting", "event", "ratio"],
)
def test_limits(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(chrome, "MOST_EVENT_BYTES", 2**20)
    monkeypatch.setattr(source, "RATIO_FROM_BYTES", 2**22)
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(layerprof.InputError, match=message):
        layerprof.load(tmp_path / "t")


def generated(seed):
    """Nested operators on two threads, some of which launch kernels, and some kernels with no launch."""
    chance, events = random.Random(seed), [event("cpu_op", "op0", -5, 1), kernel("k", 0, 1, 10**6)]

    def fill(start, end, thread, depth):
        while (start := start + chance.randint(1, 9)) < end - 2:
            length = chance.randint(2, end - start - 1)
            events.append(event("cpu_op", f"op{chance.randint(0, 3)}", start, length, thread))
            if depth < 3 and chance.random() < 0.6:
                fill(start, start + length, thread, depth + 1)
            elif chance.random() < 0.7:
                number = len(events)
                events.extend([launch(start, number) | {"tid": thread}] * (chance.random() < 0.8))
                events.append(kernel(f"k{number % 3}", start + chance.randint(0, 50), chance.randint(0, 20), number))
            start += length

    for thread in (1, 2):
        fill(0, 300, thread, 0)
    return events


@given(st.integers(0, 10**6))
def test_generated_traces_add_up_whatever_their_order(tmp_path_factory, seed):
    folder, events = tmp_path_factory.mktemp("generated"), generated(seed)
    profile = traces.load(folder, events)
    total = sum(each["dur"] for each in events if each["cat"] == "kernel")
    layers, operators = profile.table(), profile.table("operators")
    assert layers["duration_us"].sum() == profile.table("types")["duration_us"].sum() == total
    assert profile.table("kernel-names")["total_us"].sum() == total >= profile.table("summary")["busy_us"].item()
    assert operators["self_us"].min() >= 0 and operators["self_us"].sum() == layers["host_us"].sum()
    assert operators["device_us"].sum() + layers.filter(pl.col("name").str.starts_with("("))["device_us"].sum() == total
    random.Random(seed).shuffle(events)
    traces.load(folder, events).save(folder / "shuffled.lprof")
    for name in ("types", "operators", "kernel-names", "device-time"):
        polars.testing.assert_frame_equal(layerprof.load(folder / "shuffled.lprof").table(name), profile.table(name))


NAMES = st.lists(st.text(max_size=8) | st.sampled_from(['},{"ph":', "]", "\\", '"}, {"name"']), min_size=1, max_size=30)


@given(NAMES, st.integers(16, 400), st.sampled_from([None, 2]), st.floats(0, 1))
def test_the_decoder_gives_every_whole_event_at_any_chunk_size_and_cut(tmp_path_factory, names, chunk, indent, kept):
    pieces = [
        json.dumps(
            event("cpu_op", name, n, 1, nested=[{"ph": 1}, {"ph": 2}]), indent=indent, ensure_ascii=False
        ).encode()
        for n, name in enumerate(names)
    ]
    whole = b"[" + b",".join(pieces) + b"]"
    cut = max(1, round(kept * len(whole)))
    path = tmp_path_factory.mktemp("decoder") / "t.json"
    path.write_bytes(whole[:cut])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK_BYTES", chunk)
        decoder = chrome.Decoder(source.Source(path), chrome.AnyEvent)
        found = [each.name for batch in decoder.batches() for each in batch]
    complete = sum(len(b"[" + b",".join(pieces[: n + 1])) <= cut for n in range(len(pieces)))
    assert (found, decoder.skipped, decoder.repaired) == (names[:complete], 0, 0)
