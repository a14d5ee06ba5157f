import os
from dataclasses import replace

import pytest

from layerprof._measure import keys
from layerprof._measure.store import Store
from layerprof_probe.protocol.commands import Dependencies, Environment
from layerprof_probe.protocol.messages import Machine

MACHINE = Machine("cpu", 4, [], "Linux", "3.11")
HERE = Environment(MACHINE, ["avx2"], {"runtime": "1.0", "unrelated": "1"}, commit="abc")


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        ({}, True),
        ({"packages": {"runtime": "1.0", "unrelated": "2", "new": "1"}}, True),
        ({"packages": {"runtime": "1.1"}}, False),
        ({"commit": "def"}, False),
        ({"hardware": ["avx512"]}, False),
        ({"machine": replace(MACHINE, cores=2)}, False),
    ],
)
def test_a_result_is_reused_only_where_it_was_made(tmp_path, change, holds):
    earlier = keys.conditions(HERE, Dependencies([], ["runtime"]), [tmp_path])
    assert keys.still_hold(earlier, replace(HERE, **change), tmp_path) == holds


def test_a_file_rewritten_in_this_process_has_a_new_digest(tmp_path):
    (file := tmp_path / "layers.py").write_text("a")
    earlier = keys.conditions(HERE, Dependencies([str(file)]), [tmp_path])
    assert "file:layers.py" in earlier and keys.still_hold(earlier, HERE, tmp_path)
    file.write_text("bb")
    assert not keys.still_hold(earlier, HERE, tmp_path) and not keys.still_hold({}, HERE, tmp_path)


def test_the_store_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    store = Store(most_bytes=25)
    for age, key in enumerate("ab"):
        store.write(key, bytes(10))
        os.utime(next(tmp_path.rglob(key)), (age, age))
    assert store.read("a") == bytes(10)
    store.write("c", bytes(10))
    assert [store.read(key) is not None for key in "abc"] == [True, False, True]
