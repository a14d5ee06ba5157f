"""A small BERT with random weights, and a tokenizer for it."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["the", "a", "quick", "slow", "brown", "fox", "dog", "jumps", "runs", "over", "under", "lazy", "red", "green"]
SENTENCES = [" ".join(WORDS[(start * 7 + k * 3) % len(WORDS)] for k in range(40 + start % 9)) for start in range(400)]


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", *WORDS])}
    inner = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]", unk_token="[UNK]")


def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 1024}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=32, **sizes))
