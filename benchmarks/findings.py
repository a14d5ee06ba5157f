"""Is a planted cause found first? Does its advice win time, within its bound? Does any layer beat its roof?"""

import logging
import shlex
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import polars as pl
import torch
import transformers
from results import row, section
from torch import nn

import layerprof

SUPPORT = Path(__file__).parent.parent / "tests/support"
sys.path.insert(0, str(SUPPORT))
import planted_faults  # noqa: E402
import slow_models as models  # noqa: E402

FACTORIES = SUPPORT / "slow_models.py"


def run(model, inputs=None, **options):
    return layerprof.profile(model, inputs, **{"threads": 1} | options)


def recorded(folder, workers):
    path, script = folder / f"{workers}.lprof", SUPPORT / "scripts/slow_loader.py"
    command = [sys.executable, "-m", "layerprof", "record", "--no-report", "-o", path, script, workers]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return layerprof.load(path)


def by_its_command(before, finding):
    """The same model, with what the finding's own command would change."""
    advice = before.table("findings").filter(finding=finding)["advice"][0]
    words = shlex.split(advice.partition("To test it: ")[2])
    name, _, value = words[words.index("--with") + 1].partition("=")
    return run(words[2], **{name: int(value) if value else True})


def remedies(folder):
    """A finding, what was changed, and the profiles before and after."""
    yield "waiting for data", "num_workers=2", recorded(folder, 0), recorded(folder, 2)
    for finding, factory, options in (
        ("too many threads", "mlp", {"threads": 16}),
        ("unfused operators", "pointwise", {}),
        ("swarm of tiny operators", "row_by_row", {}),
    ):
        before = run(f"{FACTORIES}:{factory}", **options)
        yield finding, "its own command", before, by_its_command(before, finding)
    yield (
        "unfused attention",
        "scaled_dot_product_attention",
        run(*models.long_attention()),
        run(*models.long_attention(True)),
    )
    yield "conversions", "no casts in forward", run(*models.casts()), run(*models.casts(False))


def ranking():
    section("Planted causes")
    for name, (record, cause) in planted_faults.WORKLOADS.items():
        if cause is None:
            continue
        with planted_faults.scratch_folder():
            first = record().table("findings")["finding"].first()
        row(f"{name}: the first finding", first or "none", cause, first == cause)


def advice(folder):
    section("Following the advice")
    for finding, change, before, after in remedies(folder):
        first = before.table("findings").row(0, named=True)
        was, now = (each.table("summary")["latency_us"][0] for each in (before, after))
        won, bound = 100 * (1 - now / was), 100 * (first["cost_us"] or 0) / was
        result = (
            f"won {won:.0f}%, of at most {bound:.0f}%" if first["finding"] == finding else f"said {first['finding']}"
        )
        row(f"{finding}: {change}", result, "10% to the bound", first["finding"] == finding and 10 <= won <= bound)


def in_each_precision(model, inputs):
    yield "float32", run(model, inputs)
    yield "int8", run(torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), inputs)
    yield "bfloat16", run(model.bfloat16(), [x.bfloat16() if x.is_floating_point() else x for x in inputs])


def roofs(folder):
    section("Roofs")
    cases = {
        "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", torch.randint(999, (1, 128))),
        "ResNet-50": ("microsoft/resnet-50", torch.randn(1, 3, 224, 224)),
        "DistilGPT2": ("distilbert/distilgpt2", torch.randint(999, (1, 64))),
    }
    for title, (name, x) in cases.items():
        for dtype, profile in in_each_precision(transformers.AutoModel.from_pretrained(name).eval(), [x]):
            most = profile.table("roofline")["pct_of_roof"].max()
            row(f"{title}, {dtype}: the highest layer", f"{most:.0f}% of its roof", "110%", most <= 110)
    for name in ("plain", "int8", "convolutions", "static"):
        most = run(folder / f"{name}.onnx").table("roofline")["pct_of_roof"].max()
        row(f"{name}.onnx: the highest layer", f"{most:.0f}% of its roof", "110%", most <= 110)
    for dtype, profile in in_each_precision(nn.Sequential(nn.Linear(4096, 4096)).eval(), [torch.randn(1, 4096)]):
        bound, share = profile.table("roofline").filter(pl.col("flops") > 0).select("bound", "pct_of_roof").row(0)
        row(
            f"One row by 4096×4096, {dtype}",
            f"{bound}-bound, at {share:.0f}%",
            "memory",
            bound == "memory" and share <= 110,
        )


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    ranking()
    with tempfile.TemporaryDirectory() as name:
        advice(Path(name))
        roofs(Path(name))
