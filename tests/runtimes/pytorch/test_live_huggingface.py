"""Each kind of Hugging Face model, built small from its configuration so that nothing is downloaded."""

import json

import pytest
import torch
import transformers as hf
from huggingface_hub.errors import GatedRepoError

import layerprof
from layerprof_probe.loading import hub

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SEQ2SEQ = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
}
KINDS = {
    "vision": (lambda: hf.ViTModel(hf.ViTConfig(image_size=32, **SMALL)), ["pixel_values=2x3x32x32:float32"]),
    "encoder": (
        lambda: hf.BertModel(hf.BertConfig(vocab_size=50, max_position_embeddings=64, **SMALL)),
        ["input_ids=2x64:int64", "attention_mask=2x64:int64"],
    ),
    "causal": (
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=16, n_layer=1, n_head=2)),
        ["input_ids=2x128:int64", "attention_mask=2x128:int64"],
    ),
    "encoder-decoder": (
        lambda: hf.T5ForConditionalGeneration(hf.T5Config(d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2)),
        ["input_ids=2x128:int64", "attention_mask=2x128:int64", "decoder_input_ids=2x128:int64"],
    ),
    "speech": (
        lambda: hf.WhisperForConditionalGeneration(hf.WhisperConfig(max_source_positions=20, **SEQ2SEQ)),
        ["input_features=2x80x40:float32", "decoder_input_ids=2x128:int64"],
    ),
    "waveform": (
        lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config(conv_dim=[8] * 7, **SMALL)),
        ["input_values=2x16000:float32"],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_fitting_inputs_are_made(kind):
    build, inputs = KINDS[kind]
    model = build()
    profile = layerprof.profile(model, batch=2, runs=1, warmup=1)
    assert profile._recording.manifest.inputs == inputs
    layers = profile.table()
    assert set(layers.filter(estimated=False)["name"]) <= dict(model.named_modules()).keys()
    assert "attention" in layers["category"] or kind == "encoder-decoder"


def test_a_module_is_categorised_by_what_it_does():
    layers = layerprof.profile(KINDS["causal"][0](), runs=1, warmup=1).table()
    assert set(layers.filter(type="Conv1D")["category"]) == {"matmul"}


def test_the_mask_follows_the_given_ids_and_a_wrong_size_is_the_users():
    model = KINDS["encoder"][0]()
    profile = layerprof.profile(model, input="3x7", runs=1, warmup=1)
    assert profile._recording.manifest.inputs == ["input_ids=3x7:int64", "attention_mask=3x7:int64"]
    with pytest.raises(layerprof.InputError, match=r"does not accept input_ids=1x99.*It runs on input_ids=1x64"):
        layerprof.profile(model, input="1x99")


def test_a_saved_model_runs_but_its_remote_code_does_not(cli):
    KINDS["vision"][0]().save_pretrained(cli.folder / "vit")
    cli("run", "hf:vit", "--runs", 1, "-o", "a.lprof")
    assert cli.rows("show", "a.lprof", "--table", "summary")[0]["runtime"] == "pytorch"
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}}
    (cli.folder / "vit/config.json").write_text(json.dumps(config))
    (cli.folder / "vit/custom.py").write_text("open('ran', 'w')")
    assert "--trust-remote-code" in cli.refused("run", "vit")
    assert not (cli.folder / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"size": {"shortest_edge": 80, "longest_edge": 133}}, "80x80"),
        ({"size": {"shortest_edge": 80}, "crop_size": {"height": 48, "width": 64}}, "48x64"),
        ({"size": 40, "crop_size": 32, "do_center_crop": False}, "40x40"),
    ],
)
def test_an_image_has_the_size_that_the_processor_gives(settings, shape, tmp_path):
    hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    manifest = layerprof.profile(hf.AutoModel.from_pretrained(tmp_path), runs=1)._recording.manifest
    assert manifest.inputs == [f"pixel_values=1x3x{shape}:float32"]
    assert shape.replace("x", "×") in manifest.notes[0].text


def test_the_saved_type_is_in_the_header_and_in_a_diffs_labels(cli):
    KINDS["encoder"][0]().to(torch.bfloat16).save_pretrained(cli.folder / "model")
    saved = cli("run", "model", "--runs", 1, "--no-report", "-o", "a.lprof")
    assert "bfloat16" in saved.stdout.partition("Latency")[0] and "--dtype float32" in saved.stderr
    layerprof.profile(KINDS["encoder"][0](), runs=1).save(cli.folder / "b.lprof")
    a, _, b = cli("diff", "a.lprof", "b.lprof").stdout.partition("  B  ")
    assert "bfloat16" in a and "float32" in b.partition("Latency")[0]


def test_a_gated_model_says_how_to_get_in():
    error = OSError("You are trying to access a gated repo.")
    error.__cause__ = GatedRepoError.__new__(GatedRepoError)
    message = str(hub.refusal(hub.parse("hf:org/name"), error))
    assert "org/name is gated" in message and "licence" in message and "login" in message
