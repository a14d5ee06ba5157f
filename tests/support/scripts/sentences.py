"""A pipeline over sentences."""

import tiny_bert
import transformers

classify = transformers.pipeline("text-classification", tiny_bert.model().eval(), tokenizer=tiny_bert.tokenizer())
print(f"score {sum(classify(text)[0]['score'] for text in tiny_bert.SENTENCES[:80] * 4):.6f}")
