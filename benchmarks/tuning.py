"""Does `tune` hand back a model that is faster and still right? This checks it by itself, on examples it never saw."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

import numpy as np
import onnx_models
import onnxruntime
import openvino
import real_data
import torch
import transformers
import tuned_models
from huggingface_hub import constants, hf_hub_download
from results import row, section
from tuned_models import MINILM, RESNET, SST2, VIT

GIVEN_SENTENCES, UNSEEN_SENTENCES, CROPS = 1000, 1000, 240
TIMED, ROUNDS = 60, 5
PEER_SECONDS = 300
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@dataclass
class Case:
    title: str
    model: str
    dataset: Path
    rule: str | None
    #: The model in float, as this script exported it, and the inputs that tune is given and never sees.
    reference: Path
    given: list
    unseen: list
    least_speed_up: float | None = None
    most_seconds: int = 300
    is_transformer: bool = False


def loaded(file, runtime):
    """A function from inputs to the first output, on one thread."""
    if runtime == "openvino":
        options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(file, "CPU", options).create_infer_request()
        return lambda feed: request.infer(list(feed.values()))[0]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options)
    names = [each.name for each in session.get_inputs()]
    return lambda feed: session.run(None, dict(zip(names, feed.values(), strict=False)))[0]


def in_turns(models, feeds):
    """Each one's mean seconds: of each example's quickest round, since noise only adds time."""
    best = np.full((len(models), len(feeds)), np.inf)
    for _ in range(ROUNDS):
        for first in range(0, len(feeds), 5):
            for place, run in enumerate(models):
                run(feeds[first])
                for number in range(first, min(first + 5, len(feeds))):
                    began = time.perf_counter()
                    run(feeds[number])
                    best[place, number] = min(best[place, number], time.perf_counter() - began)
    return best.mean(1)


def accuracy(rule, truth, outputs):
    """The mean cosine, or the percentage of labels that stay."""
    a, b = (np.concatenate(each).astype(np.float64) for each in (truth, outputs))
    if rule.startswith("top1"):
        return 100 * (a.argmax(1) == b.argmax(1)).mean()
    return ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).mean()


def exported(model, feed, file):
    axes = {name: {1: "tokens"} for name, array in feed.items() if array.ndim == 2}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(model.eval(), inputs, file, input_names=list(feed), dynamic_axes=axes, dynamo=False)
    return file


def text_case(folder, title, model, module, name, rule, least_speed_up, most_seconds):
    texts, tokenizer = real_data.sentences(), transformers.AutoTokenizer.from_pretrained(name)
    (folder / "sentences.txt").write_text("\n".join(texts[:GIVEN_SENTENCES]))
    feeds = [
        dict(tokenizer(text, return_token_type_ids=False, return_tensors="np"))
        for text in texts[: GIVEN_SENTENCES + UNSEEN_SENTENCES]
    ]
    reference = exported(module, feeds[0], folder / "float.onnx")
    given, unseen = feeds[:GIVEN_SENTENCES], feeds[GIVEN_SENTENCES:]
    return Case(
        title, model, folder / "sentences.txt", rule, reference, given, unseen, least_speed_up, most_seconds, True
    )


def minilm(folder):
    model = f"{tuned_models.__file__}:Embedder"
    return text_case(folder, "MiniLM", model, tuned_models.Embedder(), MINILM, "cosine<0.995", 1.6, 120)


def sst2(folder):
    module = tuned_models.Logits(transformers.AutoModelForSequenceClassification.from_pretrained(SST2))
    return text_case(folder, "DistilBERT SST-2", f"hf:{SST2}", module, SST2, "top1<99", 1.5, 300)


def image_case(folder, title, name, side, count, rule, *targets):
    given, unseen = (
        [{"pixel_values": real_data.normalised(image)} for image in real_data.crops(photographs, count, side)]
        for photographs in real_data.PHOTOGRAPHS
    )
    if name == VIT:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        given, unseen = (
            [dict(processor(images=image, return_tensors="np")) for image in real_data.crops(photographs, count, side)]
            for photographs in real_data.PHOTOGRAPHS
        )
    (folder / "crops").mkdir()
    for number, feed in enumerate(given):
        np.savez(folder / f"crops/{number}.npz", **feed)
    module = tuned_models.Logits(transformers.AutoModelForImageClassification.from_pretrained(name))
    reference = exported(module, given[0], folder / "float.onnx")
    return Case(title, f"hf:{name}", folder / "crops", rule, reference, given, unseen, *targets)


def resnet(folder):
    return image_case(folder, "ResNet-18", RESNET, 128, CROPS, "cosine<0.99", 1.8, 120)


def strict_resnet(folder):
    return image_case(folder, "ResNet-18", RESNET, 128, CROPS, "cosine<0.999")


def vit(folder):
    return image_case(folder, "ViT-B/16", VIT, 224, 48, "cosine<0.99")


def piper(folder):
    """Its noise is left on, as it is in use."""
    file = hf_hub_download(*PIPER)
    ids = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_text())["phoneme_id_map"]
    (folder / "lines").mkdir()
    for number, text in enumerate([each for each in real_data.sentences() if len(each) < 40][:16]):
        symbols = ["^", *(each for letter in text.lower() if letter in ids for each in (letter, "_")), "$"]
        phonemes = np.array([[ids[each][0] for each in symbols]])
        scales = np.array([0.667, 1, 0.8], np.float32)
        np.savez(folder / f"lines/{number}.npz", input=phonemes, input_lengths=[phonemes.size], scales=scales)
    return Case("A Piper voice", f"hf:{'/'.join(PIPER)}", folder / "lines", None, Path(file), [], [])


def hopeless(folder):
    file = onnx_models.sorting(folder / "sort.onnx")
    feeds = [{"x": np.random.default_rng(number).random((1, 50_000), np.float32)} for number in range(40)]
    (folder / "rows").mkdir()
    for number, feed in enumerate(feeds[:20]):
        np.savez(folder / f"rows/{number}.npz", **feed)
    return Case("A model that only sorts", str(file), folder / "rows", "cosine<0.999", file, feeds[:20], feeds[20:])


def tune(case, folder):
    command = [sys.executable, "-m", "layerprof", "tune", case.model, "--dataset", case.dataset, "--threads", "1"]
    began = time.perf_counter()
    done = subprocess.run(
        [*command, *(["--fail-on", case.rule] if case.rule else []), "-o", folder / "tuned"],
        capture_output=True,
        text=True,
        # With a store of its own, so that it does not go on from an earlier run.
        env={"HF_HOME": constants.HF_HOME, **os.environ, "XDG_CACHE_HOME": str(folder / "cache")},
    )
    seconds = time.perf_counter() - began
    (folder / "tune.log").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "tuned/tune.json").read_text()), seconds


def by_nncf(case, folder):
    """In a process of its own, so that it can be stopped. None if it does not finish."""
    np.save(folder / "given.npy", np.array(case.given[:300], object))
    arguments = [case.reference, folder / "given.npy", case.rule, case.is_transformer, folder / "nncf.onnx"]
    began = time.perf_counter()
    try:
        command = [sys.executable, Path(__file__).with_name("with_nncf.py"), *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, timeout=PEER_SECONDS)
    except subprocess.TimeoutExpired:
        return None, PEER_SECONDS
    return folder / "nncf.onnx", time.perf_counter() - began


def check(case, folder):
    """Returns the winner, ready to run, and the reference's outputs."""
    result, seconds = tune(case, folder)
    title = f"{case.title} at `{case.rule}`" if case.rule else case.title
    name = result["winner"]["name"] if result["winner"] else "the original"
    row(f"{title}: the choice", f"{name}, in {seconds:.0f} s", f"≤ {case.most_seconds} s", seconds <= case.most_seconds)
    remade = folder / "remade" / (result["model_file"] or "")
    remade.parent.mkdir(exist_ok=True)
    recipe = runpy.run_path(str(folder / "tuned/recipe.py"))
    if not result["model_file"] or not case.unseen:
        recipe["load"]()
        return None, None
    runtime = name.split()[0]
    ours, plain = loaded(folder / "tuned" / result["model_file"], runtime), loaded(case.reference, "onnxruntime")
    truth, outputs = ([run(feed).copy() for feed in case.unseen] for run in (plain, ours))
    figure, limit = accuracy(case.rule, truth, outputs), float(case.rule.partition("<")[2])
    row(f"The same: on {len(truth):,} unseen examples", f"{figure:.5g}", f"≥ {limit:g}", figure >= limit)
    before, after = in_turns([plain, ours], case.unseen[: TIMED if seconds < 150 or case.least_speed_up else 3])
    least = case.least_speed_up or 1
    shown = f"{before / after:.2f}× ({1000 * after:.1f} ms)"
    row("The same: over float ONNX Runtime", shown, f"≥ {least}×", before / after >= least)
    recipe["make"](remade)
    again = loaded(remade, runtime)
    is_same = all(np.array_equal(again(feed), output) for feed, output in zip(case.unseen[:10], outputs, strict=False))
    row("The same: its recipe gives the same outputs", "yes" if is_same else "no", "yes", is_same)
    return ours, truth


def beside_nncf(case, folder, ours, truth):
    file, seconds = by_nncf(case, folder)
    if file is None:
        row("The same: NNCF", f"unfinished after {seconds} s")
        return
    theirs = {runtime: loaded(file, runtime) for runtime in ("onnxruntime", "openvino")}
    own, *times = in_turns([ours, *theirs.values()], case.unseen[:TIMED])
    time_s, runtime = min(zip(times, theirs, strict=True))
    figure = accuracy(case.rule, truth, [theirs[runtime](feed).copy() for feed in case.unseen])
    shown = f"{time_s / own:.2f}× (NNCF: {1000 * time_s:.1f} ms in {runtime}, {figure:.5g}, made in {seconds:.0f} s)"
    row("The same: over NNCF", shown, "≥ 0.95×", time_s / own >= 0.95)


CASES = {each.__name__: each for each in (minilm, resnet, strict_resnet, sst2, vit, piper, hopeless)}
BESIDE_NNCF = ("minilm", "resnet", "strict_resnet", "sst2")


def main(names=tuple(CASES), kept=None):
    section("Tuning")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in names:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(kept or temporary) / name
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            case = CASES[name](folder)
            ours, truth = check(case, folder)
            if name in BESIDE_NNCF and ours:
                beside_nncf(case, folder, ours, truth)


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(CASES))
