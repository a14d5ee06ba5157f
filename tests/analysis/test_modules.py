import polars as pl
import pytest

import layerprof


@pytest.mark.parametrize(
    ("source", "phases", "absent"),
    [("train", ["forward", "backward"], "decode_us"), ("gpt2-generate", ["prefill", "decode"], "backward_us")],
)
def test_modules_have_their_layers_time_by_phase(cli, shared, source, phases, absent):
    path = shared / f"released/75e8b8d/{source}.lprof"
    layers, modules = (layerprof.load(path).table(name) for name in ("layers", "modules"))
    name = modules.filter(pl.col("depth") == 1).sort("duration_us", nulls_last=False)["name"][-1]
    inside = layers.filter((pl.col("name") == name) | pl.col("name").str.contains(f"^{name}[./]"))
    for phase in phases:
        assert modules[f"{phase}_us"][0] == pytest.approx(layers.filter(phase=phase)["duration_us"].sum())
        assert modules.filter(name=name)[f"{phase}_us"][0] == pytest.approx(
            inside.filter(phase=phase)["duration_us"].sum()
        )
        assert f"{phase}_us" in cli("show", path, "--table", "modules").stdout
    assert modules[absent].count() == 0
