"""Quantises a file with NNCF's accuracy control, to a rule of `tune`'s. It is run by tuning.py."""

import os
import sys

os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

import nncf
import numpy as np
import onnx
import onnxruntime

reference, given, rule, is_transformer, target = sys.argv[1:]
feeds, limit = list(np.load(given, allow_pickle=True)), float(rule.partition("<")[2])


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def validate(model, items):
    session, values = session_of(model), []
    for feed, truth in items:
        output = session.run(None, feed)[0].ravel()
        if rule.startswith("top1"):
            values.append(float(output.argmax() == truth.argmax()))
        else:
            values.append(float(output @ truth / np.linalg.norm(output) / np.linalg.norm(truth)))
    return np.mean(values), values


model = onnx.load(reference)
plain = session_of(model)
items = [(feed, plain.run(None, feed)[0].ravel()) for feed in feeds]
quantised = nncf.quantize_with_accuracy_control(
    model,
    nncf.Dataset(items[:50], lambda item: item[0]),
    nncf.Dataset(items if rule.startswith("top1") else items[:50], lambda item: item[0]),
    validate,
    max_drop=1 - (limit / 100 if rule.startswith("top1") else limit),
    model_type=nncf.ModelType.TRANSFORMER if is_transformer == "True" else None,
    subset_size=50,
    advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(ranking_subset_size=8),
)
onnx.save(quantised, target)
