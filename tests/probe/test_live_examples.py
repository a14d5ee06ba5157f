"""--example, through real processors that are built small so that nothing is downloaded."""

import numpy as np
import onnx
import pytest
import soundfile
import transformers as hf
from PIL import Image

import layerprof
from layerprof_probe.inputs import examples, media
from layerprof_probe.loading import hub
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.messages import Request

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat", "down"]


def tokenizer():
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


def saved(folder, model, processor=None):
    model.save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
    return type(model).from_pretrained(folder)


def measured(model, **options):
    manifest = layerprof.profile(model, runs=1, warmup=1, **options)._recording.manifest
    return manifest.inputs, " ".join(note.text for note in manifest.notes)


def tone(rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


@pytest.fixture
def bert(tmp_path):
    config = hf.BertConfig(vocab_size=20, max_position_embeddings=16, **SMALL)
    return saved(tmp_path / "bert", hf.BertModel(config), tokenizer())


@pytest.fixture
def photo(tmp_path):
    Image.new("RGBA", (50, 40), "red").save(tmp_path / "photo", "PNG")
    return tmp_path / "photo"


def test_a_sentence_becomes_its_own_tokens_in_each_row(bert):
    target = examples.Target(hub.Address(bert.name_or_path), ["input_ids"])
    arrays = examples.arrays("A cat sat", target, Request(batch=2), [])
    assert {name: array.tolist() for name, array in arrays.items()} == {"input_ids": [[2, 5, 6, 7, 3]] * 2}


def test_the_command_says_where_the_inputs_came_from(bert, cli):
    (cli.folder / "long.txt").write_text("a cat " * 20)
    done = cli("run", "bert", "--example", "long.txt", "--mode", "train", "--batch", 3, "--runs", 1, "--no-report")
    said = " ".join((done.stdout + done.stderr).split())
    assert "input_ids=3x16:int64" in said
    assert "The example long.txt (42 tokens, cut to the model's limit of 16) gave input_ids" in said
    assert "would replace" in cli.refused("run", "bert", "--example", "long.txt", "-o", "long.txt")


def test_a_sentence_is_the_prompt_of_a_generation(tmp_path):
    config = hf.LlamaConfig(vocab_size=20, **SMALL)
    model = saved(tmp_path, hf.LlamaForCausalLM(config), tokenizer())
    inputs, _ = measured(model, example="a cat", mode="generate", new_tokens=2)
    assert inputs == ["input_ids=1x4:int64", "attention_mask=1x4:int64"]


def test_what_the_example_does_not_give_is_said_to_be_made_up(tmp_path):
    config = hf.T5Config(vocab_size=20, d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2)
    model = saved(tmp_path, hf.T5ForConditionalGeneration(config), tokenizer())
    inputs, notes = measured(model, example="a cat", sequence_length=6)
    assert inputs[-1] == "decoder_input_ids=1x6:int64"
    assert "does not give decoder_input_ids" in notes


def test_an_image_is_told_by_its_content_and_resized(tmp_path, photo):
    processor = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    model = saved(tmp_path / "vit", hf.ViTModel(hf.ViTConfig(image_size=32, **SMALL)), processor)
    assert measured(model, example=photo, batch=2)[0] == ["pixel_values=2x3x32x32:float32"]
    with pytest.raises(layerprof.InputError, match="takes an image, but there is no file cat"):
        measured(model, example="cat")
    with pytest.raises(layerprof.InputError, match="is a folder"):
        measured(model, example=str(tmp_path))


def test_a_language_model_that_sees_gets_a_place_for_the_image(tmp_path, photo):
    words = tokenizer()
    words.add_special_tokens({"additional_special_tokens": ["<image>"]})
    images = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(image_size=32, patch_size=16, **SMALL),
        text_config=hf.LlamaConfig(vocab_size=20, **SMALL),
        image_token_index=len(WORDS),
        vision_feature_layer=-1,
    )
    processor = hf.LlavaProcessor(images, words, patch_size=16)
    model = saved(tmp_path / "llava", hf.LlavaForConditionalGeneration(config), processor)
    inputs, notes = measured(model, example=photo, batch=2)
    assert {"input_ids=2x6:int64", "pixel_values=2x3x32x32:float32"} <= set(inputs)
    assert "made up" not in notes


def test_a_sound_is_resampled_to_the_processors_rate(tmp_path):
    config = hf.Wav2Vec2Config(conv_dim=[8] * 7, **SMALL)
    model = saved(tmp_path, hf.Wav2Vec2Model(config), hf.Wav2Vec2FeatureExtractor())
    soundfile.write(tmp_path / "tone.wav", tone(44_100), 44_100)
    inputs, notes = measured(model, example=tmp_path / "tone.wav")
    assert inputs == ["input_values=1x16000:float32"]
    assert "resampled from 44,100 to 16,000 Hz" in notes


@pytest.mark.parametrize("kind", ["wav PCM_U8", "wav PCM_16", "wav PCM_24", "wav PCM_32", "wav FLOAT", "flac PCM_16"])
def test_each_kind_of_sound_file_gives_the_same_samples(tmp_path, kind):
    suffix, subtype = kind.split()
    soundfile.write(tmp_path / f"a.{suffix}", np.stack([tone(8000), 0 * tone(8000)], axis=1), 8000, subtype)
    samples, rate = media.read_sound(tmp_path / f"a.{suffix}")
    assert rate == 8000
    np.testing.assert_allclose(samples, tone(8000) / 2, atol=0.01)


def test_resampling_keeps_a_tone_and_drops_one_that_is_too_high():
    mixed = tone(48_000) + tone(48_000, hertz=12_000)
    np.testing.assert_allclose(media.resampled(mixed, 48_000, 16_000), tone(16_000), atol=1e-4)
    np.testing.assert_allclose(media.resampled(tone(8000), 8000, 16_000), tone(16_000), atol=1e-4)


@pytest.mark.parametrize(
    "text", ["cat.jpg", "my cat.JPG", "cat.pgn", "photos/cat", "./my cat", "https://a.test/b", " "]
)
def test_a_mistyped_path_is_not_a_sentence(tmp_path, text):
    with pytest.raises(Refusal):
        media.file_of(text, tmp_path)


@pytest.mark.parametrize("text", ["Hello", "Hello.", "Yes and/or no.", "3.14", "今日は晴れ/雨です", "long " * 2000])
def test_a_sentence_is_not_a_path(tmp_path, text):
    assert media.file_of(text, tmp_path) is None


def test_an_example_that_cannot_apply_is_refused(bert, photo, tmp_path):
    bare = saved(tmp_path / "bare", bert)
    for model, options, message in [
        (bare, {}, "need the model's tokenizer"),
        (bert.pooler, {}, "this BertPooler has none"),
        (bert, {"example": photo}, "takes a text, but .* is an image"),
        (bert, {"input": "1x4"}, "only for the model's other inputs"),
        (bert, {"sequence_length": 8}, "--sequence-length cannot apply"),
        ("demo", {}, "needs a tokenizer or a processor beside the model"),
    ]:
        with pytest.raises(layerprof.InputError, match=message):
            measured(model, **{"example": "a cat", **options})


@pytest.mark.parametrize(("length", "shape"), [("sequence", "2x4"), (9, "2x9")])
def test_an_onnx_model_uses_the_tokenizer_above_it(tmp_path, length, shape):
    names = ["input_ids", "attention_mask"]
    *takes, gives = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, ["batch", length]) for name in [*names, "out"]
    )
    graph = onnx.helper.make_graph([onnx.helper.make_node("Mul", names, ["out"])], "masked", takes, [gives])
    (tmp_path / "onnx").mkdir()
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "onnx/model.onnx")
    tokenizer().save_pretrained(tmp_path)
    inputs, notes = measured(tmp_path / "onnx/model.onnx", example="a cat", batch=2)
    assert inputs == [f"{name}={shape}:int32" for name in names]
    assert "random" not in notes


@pytest.mark.parametrize(("dtype", "name"), [(np.uint16, "deep.png"), (np.float32, "deep.tif")])
def test_an_image_of_more_than_8_bits_is_not_clipped(dtype, name, tmp_path):
    Image.fromarray(np.full((4, 4), 3000, dtype)).save(tmp_path / name)
    with pytest.raises(Refusal, match="more than 8 bits"):
        media.read_image(tmp_path / name)
