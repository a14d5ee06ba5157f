"""What a release has promised. Nothing under frozen/ may be changed, only added to."""

import gzip
import inspect
import json
import runpy
from pathlib import Path

import pytest
import typer
from places import ROOT

import layerprof
from layerprof._cli import app

FROZEN = Path(__file__).with_name("frozen")
#: A figure that 0.1 had wrong: it gave weights the bandwidth of a cache that they had since left.
CORRECTED_SINCE_0_1 = {("roofline", "pct_of_roof")}
#: For the low end of each interval, the columns of its mean and its high end.
INTERVALS = {"low_us": ("duration_us", "high_us"), "latency_low_us": ("latency_us", "latency_high_us")}


def interface():
    """Every public name, argument, flag and column, one to a line."""
    callables = {
        name: getattr(layerprof, name) for name in ("profile", "load", "diff", "record", "compare", "tune", "fit")
    }
    members = {
        f"Profile.{name}": member for name, member in vars(layerprof.Profile).items() if not name.startswith("_")
    }
    lines = [f"name {name}" for name in [*layerprof.__all__, *members]]
    for name, function in (callables | members).items():
        for place, each in enumerate(inspect.signature(function).parameters.values() if callable(function) else ()):
            position = "keyword" if each.kind == each.KEYWORD_ONLY else place
            lines.append(
                f"argument {name} {position} {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
            )
    for name, command in typer.main.get_command(app).commands.items():
        lines += [f"flag {name} {flag}" for parameter in command.params for flag in parameter.opts if flag[0] == "-"]
    headers = runpy.run_path(str(ROOT / "docs/columns.py"))["HEADERS"]
    return lines + [f"column {table} {column}" for table, (_, columns) in headers.items() for column in columns]


def test_the_public_interface_is_the_pinned_one():
    pinned, now = set((FROZEN / "interface.txt").read_text().splitlines()), set(interface())
    assert pinned - now == set(), "released programs rely on these"
    assert now - pinned == set(), "add these to frozen/interface.txt, if they are to be kept for good"


def is_corrected_low_end(column, then, now):
    """These profiles were released with a symmetric interval. Its low end is now as far below the mean by ratio."""
    if column not in INTERVALS or None in (then[column], now[column]):
        return False
    mean, high = (then[name] for name in INTERVALS[column])
    return high > 0 and now[column] == pytest.approx(mean * mean / high)


def is_made_up(column, value):
    """OpenVINO gives no samples, so the intervals of its layers were not real."""
    return column in ("low_us", "high_us") and value is not None


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.lprof")), ids=lambda path: path.name)
def test_a_frozen_profile_opens_with_the_same_tables(path, tmp_path):
    profile = layerprof.load(path)
    tables = json.loads(gzip.decompress(path.with_suffix(".json.gz").read_bytes()))
    manifest = profile._recording.manifest
    corrected = CORRECTED_SINCE_0_1 if manifest.layerprof_version == "0.1.0" else set()
    assert "summary" in tables and len(tables) > 3
    for name, rows in tables.items():
        found = profile.table(name).to_dicts()
        if name == "findings":
            # These are judgements, which improve. Their columns are pinned with the interface.
            assert found
            continue
        assert len(found) == len(rows), name
        for then, now in zip(rows, found, strict=True):
            for column, value in then.items():
                if (name, column) in corrected:
                    assert (now[column] is None) == (value is None)
                    continue
                if manifest.runtime == "openvino" and is_made_up(column, value):
                    assert now[column] is None
                    continue
                if manifest.variation is None and is_corrected_low_end(column, then, now):
                    continue
                assert now[column] == (pytest.approx(value) if isinstance(value, float) else value), (name, column)
    profile.report(tmp_path / "report.html")
