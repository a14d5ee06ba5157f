import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import event

import layerprof
from layerprof._decode import chrome, source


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
