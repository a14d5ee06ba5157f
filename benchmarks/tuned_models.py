"""Real models, as factories for `tune`."""

import torch
import transformers

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-18"
SST2, VIT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "google/vit-base-patch16-224"


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)

    def forward(self, input_ids, attention_mask):
        hidden = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        pooled = (hidden * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return {"embedding": torch.nn.functional.normalize(pooled)}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        names = [self.model.main_input_name, "attention_mask"]
        return self.model(**dict(zip(names, inputs, strict=False))).logits
