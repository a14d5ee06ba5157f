"""`layerprof record` on scripts as people write them."""

import os
import subprocess
import sys

import polars as pl
import pytest
import warm_python
from places import ROOT

import layerprof

SCRIPTS = ROOT / "tests/support/scripts"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "COLUMNS": "400"}


def recorded(cli, *command):
    """The profile of a script whose output is the same as it is plain."""
    plain = warm_python.printed_by(*command, folder=cli.folder, environment=ONE_THREAD)
    done = cli("record", "-o", "p.lprof", *command, environment=ONE_THREAD)
    assert done.stdout.splitlines()[-1] == plain.splitlines()[-1]
    return layerprof.load(cli.folder / "p.lprof"), done.stderr


def by_name(table):
    return {row["name"]: row for row in table.to_dicts()}


def test_a_training_loop_has_its_data_its_ranges_and_its_functions(cli):
    profile, said = recorded(cli, SCRIPTS / "training.py")
    ranges, summary = by_name(profile.table("ranges")), profile.table("summary").row(0, named=True)
    # Sleeps are never short, and a busy machine may make them long.
    assert 40_000 <= ranges["DataLoader"]["self_us"] == summary["data_us"]
    assert ranges["augment"]["self_us"] >= 10_000 and ranges["tidy"]["self_us"] >= 15_000
    assert [(ranges[name]["kind"], ranges[name]["sampled"]) for name in ("DataLoader", "augment", "tidy")] == [
        ("data", False),
        ("range", False),
        ("function", True),
    ]
    assert ranges["Slow.__getitem__"]["within"] == "DataLoader" and ranges["Slow.__getitem__"]["self_us"] == 0
    layers = profile.table("layers")
    assert layers["phase"].unique(maintain_order=True).to_list() == ["forward", "backward", "optimizer"]
    first = layers.row(0, named=True)
    assert (first["name"], first["output_shapes"], first["product_flops"]) == (
        "0",
        [[4, 8, 14, 14]],
        2 * 4 * 8 * 196 * 27,
    )
    assert first["allocated_bytes"] == 4 * 8 * 196 * 4
    assert "waiting for data" in profile.table("findings")["finding"]
    assert "from one AdamW.step() to the next" in said and f"\n{SCRIPTS}" in said
    assert (cli.folder / "p.html").exists()


def test_a_script_with_its_own_profiler_still_writes_a_whole_trace(cli):
    profile, said = recorded(cli, SCRIPTS / "training.py", "own.json")
    assert "The script runs PyTorch's profiler" in said
    assert "(backward pass)" in profile.table("layers")["name"]
    trace = layerprof.load(cli.folder / "own.json")
    assert trace.table("operators").filter(name="aten::conv2d")["calls"].item() == 3
    ranges, summary = by_name(trace.table("ranges")), trace.table("summary").row(0, named=True)
    assert ranges["DataLoader"]["self_us"] >= 40_000 and ranges["augment"]["self_us"] >= 10_000
    parts = sum(summary[name] for name in ("data_us", "code_us", "layer_sum_us", "framework_us"))
    assert parts == pytest.approx(summary["traced_us"], rel=0.02)
    cli("import", "own.json", "--skip", 2, "-o", "late.lprof")
    assert layerprof.load(cli.folder / "late.lprof").table("summary")["steps"].item() == 1
    assert "the trace has 3 steps" in cli.refused("import", "own.json", "--skip", 3, "-o", "none.lprof")


def test_a_trainer_with_accumulation_has_one_step_for_each_update(cli):
    profile, said = recorded(cli, SCRIPTS / "trainer.py")
    assert "3 × call of model, 3 × backward pass, 1 × AdamW.step()" in said
    assert "calls of model in Trainer.evaluate" in profile.table("loop")["name"]
    modules = by_name(profile.table("modules"))
    assert modules["classifier"]["calls"] == modules["bert.encoder"]["calls"] == 3
    forward = profile.table("layers").filter(name="classifier", phase="forward")
    assert forward["product_flops"].item() == 3 * 2 * 2 * 256 * 2


def test_a_pipeline_names_its_preprocessing(cli):
    profile, _ = recorded(cli, SCRIPTS / "sentences.py")
    assert "TextClassificationPipeline.preprocess" in profile.table("ranges")["name"]
    assert "bert.encoder.layer.1.output.dense" in profile.table("layers")["name"]


def test_data_workers_are_waited_for(cli):
    profile, _ = recorded(cli, SCRIPTS / "workers.py")
    assert profile.table("summary")["data_us"].item() > 0
    assert profile.table("ranges")["name"][0] == "DataLoader"


def test_each_rank_saves_its_own_profile(cli):
    def start(rank, *command):
        environment = ONE_THREAD | {"RANK": str(rank), "WORLD_SIZE": "2"}
        return subprocess.Popen(
            [sys.executable, *command], cwd=cli.folder, env=os.environ | environment, stdout=subprocess.PIPE
        )

    outputs = []
    for name, prefix in (("plain", []), ("recorded", ["-m", "layerprof", "record", "-o", "ranks"])):
        ranks = [start(rank, *prefix, SCRIPTS / "ranks.py", cli.folder / name) for rank in range(2)]
        outputs.append([each.communicate(timeout=300)[0] for each in ranks])
    assert outputs[0] == outputs[1] and b"rank 1 loss" in outputs[1][1]
    profile = layerprof.load(cli.folder / "ranks")
    assert profile.table("summary")["ranks"].item() == 2
    assert profile.table("layers").filter(pl.col("phase") == "forward")["name"].to_list() == list("01234")
    refusal = cli("record", SCRIPTS / "ranks.py", status=2, environment=ONE_THREAD | {"RANK": "0", "WORLD_SIZE": "2"})
    assert "-o DIR" in refusal.stderr


def test_saving_copying_and_compiling_give_the_same_results(cli):
    profile, _ = recorded(cli, SCRIPTS / "transforms.py")
    assert profile.table("layers").height
