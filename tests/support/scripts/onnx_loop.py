"""An ONNX Runtime loop with a tokenizer, on the model in its first argument."""

import os
import sys

import onnxruntime
import tiny_bert

tokenizer = tiny_bert.tokenizer()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
session = onnxruntime.InferenceSession(sys.argv[1], options)


def encode(texts):
    return {"input_ids": tokenizer(texts, padding=True, return_tensors="np")["input_ids"]}


total = 0.0
for first in range(0, 320, 4):
    total += session.run(None, encode(tiny_bert.SENTENCES[first : first + 4]))[0].sum()
print(f"total {total:.5f}")
