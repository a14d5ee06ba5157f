"""Does `compare` pass faithful exports, blame the right layer, list the right int8 nodes, and cost little?"""

import copy
import pydoc_data.topics
import re
import sys
import tempfile
import warnings
from pathlib import Path

import faults
import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from import_speed import cost
from onnxruntime.quantization import quantize_dynamic
from results import row, section
from torch import nn

import layerprof
from layerprof._analysis.diff import float_advice
from layerprof._api.diffs import compared
from layerprof._measure.compare.run import Question
from layerprof._measure.dataset import read

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"
QUICK = {"threads": 1, "runs": 2, "warmup": 1}
BLOCK = "encoder.layer.{}."
NORM = "resnet.encoder.stages.1.layers.1.layer.1.normalization"
PLANTED = [
    ("A batch norm's epsilon of 1e-3", RESNET, {NORM: faults.epsilon(1e-3)}),
    ("A layer norm's epsilon of 1e-5 for 1e-12", MINILM, {BLOCK.format(2) + "output.LayerNorm": faults.epsilon(1e-5)}),
    ("A tanh GELU", MINILM, {BLOCK.format(3) + "intermediate.intermediate_act_fn": faults.activation(nn.GELU("tanh"))}),
    ("ReLU for GELU", MINILM, {BLOCK.format(1) + "intermediate.intermediate_act_fn": faults.activation(nn.ReLU())}),
    (
        "Two faults",
        MINILM,
        {
            BLOCK.format(1) + "intermediate.intermediate_act_fn": faults.activation(nn.ReLU()),
            BLOCK.format(4) + "attention.output.LayerNorm": faults.epsilon(1e-3),
        },
    ),
    ("A transposed weight", MINILM, {BLOCK.format(2) + "attention.self.value": faults.transposed_weight}),
    ("A lost bias", MINILM, {BLOCK.format(5) + "attention.self.query": faults.lost_bias}),
    (
        "A weight rounded to float16",
        RESNET,
        {NORM.replace("normalization", "convolution"): faults.half_precision_weight},
    ),
]


class Encoder(transformers.BertModel):
    def forward(self, input_ids):
        """The TorchScript exporter passes every default by position, which Transformers 5 cannot take."""
        return super().forward(input_ids=input_ids)


def loaded(name):
    torch.manual_seed(0)
    if name == RESNET:
        model = transformers.AutoModelForImageClassification.from_pretrained(name, return_dict=False)
        return model.eval(), torch.randn(1, 3, 224, 224)
    ids = transformers.AutoTokenizer.from_pretrained(name)(sentences()[0], return_tensors="pt")["input_ids"]
    return Encoder.from_pretrained(name, return_dict=False).eval(), ids


def sentences():
    """From Python's own documentation."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    found = [
        each for each in re.split(r"(?<=\.) ", text) if 90 < len(each) < 200 and re.fullmatch(r"[A-Z][\w ,.-]+", each)
    ]
    return list(dict.fromkeys(found))


def exported(model, x, folder, dynamo):
    torch.onnx.export(model, (x,), folder / "model.onnx", dynamo=dynamo, verbose=False)
    return folder / "model.onnx"


def faithful(folder):
    for name in (RESNET, MINILM):
        model, x = loaded(name)
        for dynamo in (False, True):
            file = exported(model, x, folder, dynamo)
            sqnr = layerprof.compare(model, file, x, by="outputs", **QUICK)["sqnr_db"].min()
            rows = layerprof.compare(model, file, x, **QUICK)
            known = rows.drop_nulls("local_sqnr_db")
            share = min(known[side].sum() / rows[side].sum() for side in ("a_us", "b_us"))
            title = f"`{name}`, {'dynamo' if dynamo else 'TorchScript'} export"
            row(f"{title}: SQNR of the worst output", f"{sqnr:.0f} dB", "≥ 90 dB", sqnr >= 90)
            row("The same: time with a local error", f"{share:.1%}", "≥ 90%", share >= 0.9)


def planted(folder):
    for title, name, changes in PLANTED:
        model, x = loaded(name)
        broken = copy.deepcopy(model)
        for path, change in changes.items():
            change(broken, path)
        results = []
        for dynamo in (False, True):
            rows = layerprof.compare(model, exported(broken, x, folder, dynamo), x, **QUICK)
            rows = rows.drop_nulls("local_sqnr_db").sort("local_sqnr_db")
            leading = set(rows.head(len(changes))["a_layers"].explode())
            results.append((leading >= changes.keys(), *rows["local_sqnr_db"][len(changes) - 1 :][:2]))
        shown = "; ".join(f"{own:.0f} dB, the next row {other:.0f}" for _, own, other in results)
        row(f"{title}: local SQNR with each exporter", shown, "comes first", all(each[0] for each in results))


def int8(folder):
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(MINILM), sentences()
    full = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    quantize_dynamic(full, folder / "int8.onnx")
    (folder / "examples").mkdir()
    for number, text in enumerate(texts[:8]):
        np.savez(folder / f"examples/{number}.npz", **tokenizer(text, return_tensors="np"))
    question = Question(read(folder / "examples"))
    comparison = compared([full, str(folder / "int8.onnx")], {"threads": 1}, {}, question, "layers", lambda *_: None)
    nodes = float_advice.advice(comparison).table.frame["name"].to_list()[:4]
    quantize_dynamic(full, folder / "mended.onnx", nodes_to_exclude=nodes)

    def pooled(file):
        session = onnxruntime.InferenceSession(file)
        means = [session.run(None, dict(tokenizer(text, return_tensors="np")))[0][0].mean(0) for text in texts[8:158]]
        return np.array([each / np.linalg.norm(each) for each in means])

    truth = pooled(full)
    before, after = ((truth * pooled(folder / name)).sum(1).mean() for name in ("int8.onnx", "mended.onnx"))
    measure = "MiniLM in int8, with the first four nodes in float: mean cosine on 150 other sentences"
    row(measure, f"{after:.4f}, from {before:.4f}", "≥ 0.99", after >= 0.99)


def memory(folder):
    model, x = loaded(RESNET)
    file = exported(model, x.repeat(8, 1, 1, 1), folder, dynamo=False)
    command, quick = [sys.executable, "-m", "layerprof"], ["--batch", 8, "--threads", 1, "--runs", 2, "--warmup", 1]
    for title, a, b in (("PyTorch", f"hf:{RESNET}", [file]), ("ONNX Runtime", file, [file])):
        alone = cost(*command, "run", a, *quick, "--no-report", "-o", folder / "a.lprof")[1]
        both = cost(*command, "compare", a, *b, *quick, "--processes", 1)[1]
        result = f"{both / alone:.2f}× ({both:,.0f} MB against {alone:,.0f})"
        row(f"ResNet-50 at batch 8, {title} and its export: memory over `run`", result, "< 2×", both < 2 * alone)


def main():
    section("Comparing two models")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        for part in (faithful, planted, int8, memory):
            part(Path(name))


if __name__ == "__main__":
    main()
