"""--weights, on checkpoints as people save them."""

import argparse
import collections
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf
from torch import nn

import layerprof
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.runtimes.pytorch import weights


def net(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Sequential(nn.Linear(width, 2)))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load(model, file):
    notes = []
    weights.load(model, file, notes)
    return notes[0].text


def same(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def lightning(state):
    return {
        "epoch": 3,
        "state_dict": {**prefixed("model.", state), "loss.weight": torch.ones(2)},
        "optimizer_states": [{"state": {0: {"step": torch.ones(())}}}],
        "hyper_parameters": argparse.Namespace(data=Path("data"), seen=collections.defaultdict(list, a=[1])),
        "best": np.float64(0.5),
        "history": np.ones(3),
    }


WAYS = {
    "plain": (lambda state: state, "Loaded 9 tensors from saved."),
    "nested": (lambda state: {"epoch": 1, "loss": torch.ones(()), "model": state}, "under the key `model`"),
    "any key": (lambda state: {"generator": state}, "under the key `generator`"),
    "parallel": (lambda state: {"state_dict": prefixed("module.", state)}, "without the prefix `module.`"),
    "compiled": (lambda state: prefixed("_orig_mod.", state), "without the prefix `_orig_mod.`"),
    "both": (lambda state: prefixed("_orig_mod.module.", state), "without the prefix `_orig_mod.module.`"),
    "lightning": (lightning, "without the prefix `model.`, leaving out loss.weight"),
    "average": (lambda state: {"ema": net().state_dict(), "model": state}, "not those under `ema`"),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_weights_are_found(tmp_path, way):
    wrap, said = WAYS[way]
    trained, model = net(), net()
    torch.save(wrap(trained.state_dict()), tmp_path / "saved")
    assert said in load(model, tmp_path / "saved")
    assert same(model, trained)


def test_the_format_is_told_from_the_content(tmp_path):
    trained = net()
    safetensors.torch.save_file(trained.state_dict(), tmp_path / "a.bin")
    torch.save(trained.state_dict(), tmp_path / "b.safetensors")
    torch.save(trained.state_dict(), tmp_path / "c.pth", _use_new_zipfile_serialization=False)
    for file in tmp_path.iterdir():
        load(model := net(), file)
        assert same(model, trained), file


def test_tied_lazy_and_compiled_models_are_filled(tmp_path):
    def tied():
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
        model[1].weight = model[0].weight
        return model

    safetensors.torch.save_model(trained := tied(), tmp_path / "tied")
    assert "tied to others" in load(model := tied(), tmp_path / "tied")
    assert same(model, trained)
    torch.save((trained := nn.Linear(3, 2)).state_dict(), tmp_path / "linear")
    for model in (nn.LazyLinear(2), torch.compile(nn.Linear(3, 2)), nn.DataParallel(nn.Linear(3, 2))):
        load(model, tmp_path / "linear")
        assert same(model, trained)
    assert "converted from float32 to the model's float16" in load(nn.Linear(3, 2).half(), tmp_path / "linear")


def test_a_file_that_transformers_saved_fits_its_model(tmp_path):
    config = hf.ViTConfig(image_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    (trained := hf.ViTForImageClassification(config)).save_pretrained(tmp_path)
    load(model := hf.ViTForImageClassification(config), tmp_path / "model.safetensors")
    assert same(model, trained)
    config.num_labels = 5
    with pytest.raises(Refusal, match=r"fit the model.\s+Wrong shapes: classifier.weight is 2x8 in the file and 5x8"):
        load(hf.ViTForImageClassification(config), tmp_path / "model.safetensors")


def test_a_misfit_names_what_differs(tmp_path):
    state = net(width=5).state_dict()
    state["head.weight"] = state.pop("2.0.weight")
    torch.save({"model": prefixed("module.", state)}, tmp_path / "other.pt")
    with pytest.raises(Refusal) as refused:
        load(net(), tmp_path / "other.pt")
    assert "Missing from the file: 2.0.weight." in str(refused.value)
    assert "Unexpected in the file: head.weight." in str(refused.value)
    assert "0.weight is 5x3 in the file and 4x3 in the model" in str(refused.value)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    trained = net()
    torch.save({"model": trained.state_dict(), "extra": Writes()}, tmp_path / "saved")
    load(model := net(), tmp_path / "saved")
    assert same(model, trained)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: torch.save(net(), file), "holds a whole model"),
        (lambda file: torch.save([1, 2], file), "holds no state dict"),
        (lambda file: file.write_bytes(b""), "is damaged"),
        (lambda file: file.write_bytes(safetensors.torch.save(net().state_dict())[:-9]), "is damaged"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    ],
)
def test_what_is_no_checkpoint_is_refused(tmp_path, write, message):
    write(tmp_path / "file")
    with pytest.raises(Refusal, match=message):
        load(net(), tmp_path / "file")


def test_a_live_model_runs_with_the_weights_and_gets_its_own_back(tmp_path):
    trained, model, seen = nn.Linear(3, 2), nn.Linear(3, 2), []
    own = model.bias.tolist()
    torch.save(trained.state_dict(), tmp_path / "best.pt")
    model.register_forward_hook(lambda module, *rest: seen.append(module.bias.tolist()))
    layerprof.profile(model, torch.ones(1, 3), weights=tmp_path / "best.pt", runs=1, warmup=1)
    assert seen[-1] == trained.bias.tolist()
    assert model.bias.tolist() == own


def test_the_command_says_what_it_loaded_and_never_replaces_it(cli):
    for name in ("best.pt", "best.html"):
        torch.save(nn.Linear(3, 2).state_dict(), cli.folder / name)
    command = ["run", "torch.nn:Linear", "--arg", "in_features=3", "--arg", "out_features=2", "--input", "1x3"]
    done = cli(*command, "--weights", "best.pt", "--runs", 1, "--no-report")
    assert "Loaded 2 tensors from best.pt" in done.stdout + done.stderr
    assert "would replace" in cli.refused(*command, "--weights", "best.pt", "-o", "best.pt")
    assert "would replace" in cli.refused(*command, "--weights", "best.html", "-o", "best.lprof")
    assert "no file worst.pt" in cli.refused(*command, "--weights", "worst.pt")
    assert "is for PyTorch models" in cli.refused("run", "demo", "--weights", "best.pt")
