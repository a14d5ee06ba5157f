"""Workloads with one planted cause of slowness each, and healthy ones. The causes are model-labelled.

Tests read the recordings in tests/analysis/planted, so that no test ranks real times. To make them again, on a quiet
machine: python tests/support/planted_faults.py [NAME...]
"""

import io
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import polars as pl
import slow_models as models
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from places import PLANTED, ROOT, SUPPORT

import layerprof
from layerprof._storage import lprof

#: Enough steps that a few stalls of the machine are trimmed from a layer's mean.
STEADY_RUNS = 25


def run(model, inputs=None, **options):
    return layerprof.profile(model, inputs, **{"threads": 1, "runs": 8, "warmup": 2} | options)


def of(factory, *arguments, **options):
    return lambda: run(*factory(*arguments), **options)


def slow_loader():
    options = ["--no-report", "--steps", "12", "--stop", "-o", "p.lprof"]
    command = [sys.executable, "-m", "layerprof", "record", *options, "slow_loader.py", "0"]
    subprocess.run(command, check=True, capture_output=True)
    return layerprof.load("p.lprof")


def too_many_threads():
    return run("slow_models.py:mlp", threads=8 * len(os.sched_getaffinity(0)), runs=3)


def large_embedding(fused):
    return run("slow_models.py:large_embedding", mode="train", arg=[f"fused={fused}"])


def dense_gradients():
    model, ids = models.embedding(200_000)
    return run(model, ids, mode="train", optimizer=torch.optim.SGD(model[1].parameters()))


def embedding(rows, sparse=False, frozen=False):
    model, ids = models.embedding(rows, sparse)
    model[0].requires_grad_(not frozen)
    return run(model, ids, mode="train", optimizer=torch.optim.Adagrad(model.parameters()))


def decoding(quantised):
    return run(*models.language_model(quantised), mode="generate", new_tokens=12, runs=2)


def quantised_attention():
    return run(models.quantised_statically(models.exported(models.long_attention, "m.onnx"), "q.onnx"))


def unfused_quantisation():
    # Narrower nodes can be too quick for the clock, and then there are no findings.
    plain = models.exported(models.transformer, "m.onnx", width=1024, tokens=8)
    unfused = ["session.disable_quant_qdq=1", "graph_optimization_level=disable"]
    return run(models.quantised_statically(plain, "q.onnx"), option=unfused)


def quantised_convolutions():
    quantize_dynamic(models.exported(models.convolutions, "m.onnx"), "q.onnx", weight_type=QuantType.QUInt8)
    return run("q.onnx")


def healthy_export(factory):
    return run(models.exported(factory, "m.onnx"), runs=STEADY_RUNS)


def bfloat16():
    model, (x,) = models.mlp()
    return run(model.bfloat16(), x.bfloat16())


#: By name: how to record it, and the finding that must come first, if one must.
WORKLOADS = {
    "marked-preprocessing": (of(models.marked_preprocessing), "slow code"),
    "python-loop": (of(models.python_loop), "slow code"),
    "long-attention": (of(models.long_attention), "unfused attention"),
    "row-by-row": (of(models.row_by_row), "swarm of tiny operators"),
    "casts": (of(models.casts), "conversions"),
    "pointwise": (of(models.pointwise), "unfused operators"),
    "slow-loader": (slow_loader, "waiting for data"),
    "too-many-threads": (too_many_threads, "too many threads"),
    "slow-optimizer": (partial(large_embedding, fused=False), "slow optimizer"),
    # Whether a fused update or the gradient takes longer depends on what fresh memory costs on the machine.
    "fused-optimizer": (partial(large_embedding, fused=True), None),
    "dense-gradients": (dense_gradients, "dense gradients"),
    "sparse-embedding": (partial(embedding, 40_000, sparse=True), None),
    "small-embedding": (partial(embedding, 500), None),
    "frozen-embedding": (partial(embedding, 40_000, frozen=True), None),
    "decoding": (partial(decoding, quantised=False), "memory-bound decoding"),
    "quantised-decoding": (partial(decoding, quantised=True), None),
    "quantised-attention": (quantised_attention, "slow once quantised"),
    "unfused-quantisation": (unfused_quantisation, "quantisation overhead"),
    "quantised-convolutions": (quantised_convolutions, "slow once quantised"),
    "deep-training": (of(models.deep_training, mode="train", runs=1, warmup=1), None),
    "mlp": (of(models.mlp, runs=STEADY_RUNS), "where the time is"),
    "transformer": (of(models.transformer, runs=STEADY_RUNS), "where the time is"),
    "exported-mlp": (partial(healthy_export, models.mlp), None),
    "exported-convolutions": (partial(healthy_export, models.convolutions), None),
    "channels-last": (of(models.convolutions, 256, 7, True), None),
    "recurrent": (of(models.recurrent), None),
    "bfloat16": (bfloat16, None),
    "demo": (partial(run, "demo"), None),
}


@contextmanager
def scratch_folder():
    """Workloads run in it, and name their files from it, so that a recording holds no path of this machine."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(SUPPORT / "slow_models.py", folder)
        shutil.copy(SUPPORT / "scripts/slow_loader.py", folder)
        yield


def check_is_anonymous(path):
    private = [f'"{platform.node()}"', f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/", f"{tempfile.gettempdir()}/"]
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            text = pl.read_parquet(io.BytesIO(content)).write_json() if name.endswith(".parquet") else content.decode()
            if leaked := [each for each in private if each in text]:
                raise SystemExit(f"{name} of {path.name} holds {leaked[0]}. It was not saved.")


def main(names):
    for name in names:
        record, _ = WORKLOADS[name]
        with scratch_folder():
            path = Path(f"{name}.lprof")
            recording = record()._recording
            recording.manifest.host = None
            lprof.save(recording, path)
            check_is_anonymous(path)
            shutil.copy(path, PLANTED / path.name)
            print(name, layerprof.load(path).table("findings")["finding"].to_list(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
