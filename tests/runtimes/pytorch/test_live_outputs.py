import random
import types

import numpy as np
import pytest
import torch
import transformers
from driven import Driven
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn

from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.values import END_OF_TEXT, NEXT_TOKEN_SCORES, TEXT, TOKENS

X = {"x": np.ones((2, 4), np.float32)}
IDS = np.array([[3, 4, 5]])


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Masked(nn.Module):
    def forward(self, input_ids, attention_mask, position_ids, labels=None):
        return {"mask": attention_mask, "positions": position_ids, "has_labels": labels is not None}


def decoder(seed=0):
    torch.manual_seed(seed)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 16, "vocab_size": 20, "initializer_range": 1.0}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


def encoder_decoder(seed=0):
    torch.manual_seed(seed)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1, "vocab_size": 20}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, eos_token_id=None, initializer_factor=5.0)
    return transformers.T5ForConditionalGeneration(config).eval()


def test_tensors_of_every_kind_are_read_inside_objects(tmp_path):
    def finish(x):
        return types.SimpleNamespace(sparse=x.to_sparse(), small=x.bfloat16(), wave=x * 1j, device=x.device)

    with Driven(tmp_path, Calling(finish), torch.ones(2, 4)) as model:
        found = model.outputs(X)
    assert {name: (array.shape, array.sum()) for name, array in found.items()} == {
        "sparse": ((2, 4), 8),
        "small": ((2, 4), 8),
        "wave": ((2, 4, 2), 8),
    }


def test_a_language_model_is_given_no_labels_and_gives_no_cache(tmp_path):
    with Driven(tmp_path, decoder(), sequence_length=4) as model:
        assert list(model.outputs({"input_ids": IDS, "labels": IDS, "label": np.array(1)})) == ["logits"]


def test_what_an_example_lacks_is_made_for_its_length_or_refused(tmp_path):
    own = (torch.ones(1, 2, dtype=torch.int64), torch.tensor([[1, 0]]), torch.arange(2))
    with Driven(tmp_path, Masked(), own) as model:
        found = model.outputs({"input_ids": IDS, "word_ids": IDS, "token_type_ids": IDS, "labels": IDS})
        assert {name: array.tolist() for name, array in found.items()} == {
            "mask": [[1, 1, 1]],
            "positions": [0, 1, 2],
            "has_labels": False,
        }
        with pytest.raises(Refusal, match=r"line 7.*nothing for the model's input_ids"):
            model.outputs({"token_type_ids": IDS, "labels": IDS})


def test_random_modules_are_named_and_seeded_without_moving_the_users_generators(tmp_path):
    def noisy():
        draws = [nn.functional.dropout, lambda x: x + np.random.rand(), torch.relu, lambda x: x + random.random()]
        return nn.Sequential(*map(Calling, draws))

    with Driven(tmp_path, noisy(), torch.ones(2, 4)) as a:
        found = a.steadiness({"input": X["x"]})
        assert (found.random_layers, found.is_seeded) == (["0", "1", "3"], True)
        before = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
        first = a.outputs(X)["output"]
        assert before == (random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist())
    with Driven(tmp_path, noisy(), torch.ones(2, 4)) as b:
        assert b.worker.fix_seed()
        assert np.array_equal(b.outputs(X)["output"], first)


def test_a_model_with_state_is_not_called_seeded(tmp_path):
    counter = iter(range(100))
    with Driven(tmp_path, Calling(lambda x: x + next(counter)), torch.ones(2, 4)) as model:
        found = model.steadiness(X)
    assert found.sqnr_db < 20
    assert (found.random_layers, found.is_seeded) == ([], False)


@pytest.mark.parametrize("make", [decoder, encoder_decoder])
def test_a_generation_is_scored_along_the_references_tokens(tmp_path, make):
    options = {"mode": "generate", "new_tokens": 5, "sequence_length": 4}
    first, second, prompt = make(0), make(1), torch.from_numpy(IDS)
    with Driven(tmp_path, first, **options) as a:
        reference = a.outputs({"input_ids": IDS})
    with Driven(tmp_path, second, **options) as b:
        found = b.outputs({"input_ids": IDS}, reference)
    assert list(found) == [TOKENS, NEXT_TOKEN_SCORES]
    assert found[TOKENS].tolist() != reference[TOKENS].tolist()
    text = first.generate(prompt, max_new_tokens=5)
    for model, outputs in ((first, reference), (second, found)):
        assert outputs[TOKENS].tolist() == model.generate(prompt, max_new_tokens=5)[:, -5:].tolist()
        whole = model(text) if make is decoder else model(prompt, decoder_input_ids=text)
        np.testing.assert_allclose(outputs[NEXT_TOKEN_SCORES], whole.logits[:, -6:-1].detach(), rtol=1e-3, atol=1e-3)


def test_a_chat_ends_at_its_end_of_text_though_timing_goes_on(tmp_path):
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(20)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "w3 {{ messages[0].content }}{% if add_generation_prompt %} w5{% endif %}"
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(tmp_path)
    model = decoder()
    end = model.generation_config.eos_token_id = int(model(torch.from_numpy(IDS)).logits[0, -1].argmax())
    model.save_pretrained(tmp_path)
    with Driven(tmp_path / "run", f"hf:{tmp_path}", mode="generate", new_tokens=4, example="w4") as chat:
        chat.worker.save_inputs(str(tmp_path / "inputs.npz"))
        assert shared_inputs.read(str(tmp_path / "inputs.npz"))["input_ids"].tolist() == IDS.tolist()
        chat.worker.burst([None], 1, 0)
        found = chat.outputs({"input_ids": IDS})
        assert (found[TOKENS].tolist(), found[TEXT].tolist()) == ([[end]], [f"w{end}"])
        rows = chat.outputs({"input_ids": np.array([[3, 4, last] for last in range(1, 20)])})[TOKENS]
        assert rows[4].tolist() == [end] + [END_OF_TEXT] * 3
        with pytest.raises(Refusal, match=r"line 7.*takes 16 tokens in all"):
            chat.outputs({"input_ids": np.ones((1, 13), np.int64)})
