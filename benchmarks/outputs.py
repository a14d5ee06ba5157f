"""Does `compare` call good conversions of real models what they are, count labels right, and keep up with a dataset?"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import real_data
import torch
import transformers
import tuned_models
from import_speed import cost
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from results import row, section
from tuned_models import MINILM, RESNET, SST2, VIT

from layerprof._api.diffs import compared
from layerprof._measure.compare.run import Only, Question
from layerprof._measure.dataset import read
from layerprof_probe.runtimes.base import Live

SENTENCES = 800
MODELS = {
    MINILM: transformers.AutoModel,
    SST2: transformers.AutoModelForSequenceClassification,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    RESNET: transformers.AutoModelForImageClassification,
    VIT: transformers.AutoModelForImageClassification,
}
#: As a user would count changed labels, with no layerprof.
PLAIN = """
import sys, onnxruntime, torch, transformers
name, file, sentences = sys.argv[1:]
torch.set_num_threads(1)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
tokenizer, session = transformers.AutoTokenizer.from_pretrained(name), onnxruntime.InferenceSession(file, options)
model, changed = transformers.AutoModelForSequenceClassification.from_pretrained(name), 0
with torch.no_grad():
    for text in open(sentences).read().splitlines():
        inputs = dict(tokenizer(text, return_token_type_ids=False, return_tensors="pt"))
        (logits,) = session.run(None, {key: value.numpy() for key, value in inputs.items()})
        changed += int(model(**inputs).logits.argmax()) != logits.argmax()
print(changed)
"""


class FirstOutput(tuned_models.Logits):
    def forward(self, *inputs):
        names = [self.model.main_input_name, "attention_mask"]
        return self.model(**dict(zip(names, inputs, strict=False)))[0]


def feeds_of(name):
    if name in (RESNET, VIT):
        crops = real_data.crops(real_data.PHOTOGRAPHS[0], 4, 224)
        return [{"pixel_values": real_data.normalised(image)} for image in crops]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = real_data.sentences()[:16]
    return [dict(tokenizer(text, return_token_type_ids=False, return_tensors="np")) for text in texts]


def exported(model, feed, file):
    axes = {name: {1: "tokens"} for name, array in feed.items() if array.ndim == 2}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(model, inputs, file, input_names=list(feed), output_names=["y"], dynamic_axes=axes, dynamo=False)


def in_int8(source, target):
    """The matmuls' weights alone, with a scale for each block."""
    quantiser = MatMulNBitsQuantizer(str(source), bits=8, block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def closeness(model, file, folder):
    question = Question(read(folder / "examples"), only=Only.outputs)
    accuracy = compared([model, str(file)], {"threads": 1}, {}, question, "outputs", lambda *progress: None).accuracy
    return accuracy.closeness, accuracy.worst("sqnr_db").sqnr_db


def conversions(folder):
    for name, loader in MODELS.items():
        own, feeds = folder / name, feeds_of(name)
        (own / "examples").mkdir(parents=True)
        for number, feed in enumerate(feeds):
            np.savez(own / f"examples/{number}.npz", **feed)
        model = FirstOutput(loader.from_pretrained(name)).eval()
        model.model.config.use_cache = False
        exported(model, feeds[0], own / "float.onnx")
        (in_int8 if name != RESNET else static_int8(feeds))(own / "float.onnx", own / "int8.onnx")
        found = [closeness(live(model, feeds[0]), own / file, own) for file in ("float.onnx", "int8.onnx")]
        shown = "; ".join(f"{verdict}, at {sqnr_db:.0f} dB" for verdict, sqnr_db in found)
        is_met = [verdict for verdict, _ in found] == ["the same", "close"]
        row(f"`{name}`: its export, and that in int8", shown, "the same; close", is_met)


def live(model, feed):
    return Live(model, tuple(map(torch.from_numpy, feed.values())))


def static_int8(feeds):
    class Reader:
        def __init__(self):
            self.left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    return lambda source, target: quantize_static(
        source, target, Reader(), per_channel=True, reduce_range=True, activation_type=QuantType.QUInt8
    )


def labels(folder):
    file = folder / "dynamic.onnx"
    quantize_dynamic(folder / SST2 / "float.onnx", file)
    for count in (SENTENCES // 8, SENTENCES):
        (folder / f"{count}.txt").write_text("\n".join(real_data.sentences()[:count]))

    def command(count):
        arguments = [f"hf:{SST2}", file, "--dataset", folder / f"{count}.txt", "--only", "outputs", "--threads", "1"]
        return [sys.executable, "-m", "layerprof", "compare", *arguments, "--by", "outputs", "--format", "json"]

    def timed(*command):
        began = time.perf_counter()
        return subprocess.run(command, capture_output=True, text=True).stdout, time.perf_counter() - began

    changed, plain_seconds = timed(sys.executable, "-c", PLAIN, SST2, file, folder / f"{SENTENCES}.txt")
    printed, seconds = timed(*command(SENTENCES), "--fail-on", "top1<99")
    ours = round(SENTENCES * (1 - json.loads(printed)[0]["top1_agreement_pct"] / 100))
    row(
        f"SST-2 in dynamic int8: labels changed, of {SENTENCES}",
        ours,
        f"{int(changed)}, by a script",
        ours == int(changed),
    )
    shown = f"{seconds / plain_seconds:.2f}× ({seconds:.0f} s against {plain_seconds:.0f})"
    row("The same: time with `--only outputs`, over the script's", shown, "≤ 1.5×", seconds <= 1.5 * plain_seconds)
    few, many = (cost(*command(count))[1] for count in (SENTENCES // 8, SENTENCES))
    row(
        f"The same: memory, over that for {SENTENCES // 8}",
        f"{many / few:.2f}× ({many:,.0f} MB)",
        "≤ 1.1×",
        many <= 1.1 * few,
    )


def main():
    section("Judging outputs")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        conversions(Path(name))
        labels(Path(name))
