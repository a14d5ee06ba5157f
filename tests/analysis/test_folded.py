import itertools
import re
from fnmatch import fnmatch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from synthetic import measured

import layerprof
from layerprof._analysis.tables.folded import folds
from layerprof._analysis.tables.layers import all_layers


def test_repeated_blocks_fold_and_an_odd_one_stands_out(cli):
    names = ["embed", *(f"layers.{block}.{part}" for block in range(32) for part in ("attn", "mlp"))]
    measured(np.where(np.array(names) == "layers.17.mlp", 900, 100), names=names).save(cli.folder / "a")
    rows = [
        (row["name"], row["blocks"], row["duration_us"], row["odd_block"]) for row in cli.rows("show", "a", "--fold")
    ]
    assert rows == [
        ("embed", 1, 100, None),
        ("layers.{0-31}.attn", 32, 3200, None),
        ("layers.{0-31}.mlp", 32, 4000, "layers.17.mlp"),
    ]
    assert "layers.17.mlp" in cli("show", "a", "--fold").stderr


def names_in(pattern):
    """Every name that a fold's name claims."""
    choices = []
    for part in re.split(r"(\{.*?\})", pattern):
        runs = [[int(end) for end in run.split("-")] for run in part[1:-1].split(",")] if part[:1] == "{" else []
        choices.append([str(each) for run in runs for each in range(run[0], run[-1] + 1)] or [part])
    return ["".join(parts) for parts in itertools.product(*choices)]


@given(st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 2)), min_size=1))
def test_a_folds_name_claims_its_members_and_no_others(places):
    names = [f"stage.{stage}.block.{block}.conv{part}" for stage, block, part in sorted(places)]
    rows = folds(measured(np.full(len(names), 100), names=names)._recording)
    assert sorted(rows["members"].explode()) == list(range(len(names)))
    for name, members in rows.select("name", "members").rows():
        claimed = names_in(name)
        assert len(claimed) == len(members) and all(map(fnmatch, (names[each] for each in members), claimed))


def test_layers_that_do_other_work_are_not_repeats(shared):
    recording = layerprof.load(shared / "released/75e8b8d/resnet50.lprof")._recording
    weights = all_layers(recording)["parameter_bytes"]
    assert all(weights[members].n_unique() == 1 for members in folds(recording)["members"])


def test_with_no_input_shapes_a_product_that_follows_another_shape_is_no_repeat(shared):
    names = layerprof.load(shared / "xsp-pages/tf-gpu-vgg19-layers.txt").table("folded")["name"].to_list()
    assert {"vgg_19/fc6/convolution", "vgg_19/conv4/conv4_{2-4}/convolution"} <= set(names)
