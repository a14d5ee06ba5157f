"""Faults to plant in a PyTorch model, each of which changes one module."""

import torch


def replace(model, path, module):
    parent, _, name = path.rpartition(".")
    setattr(model.get_submodule(parent), name, module)


def epsilon(value):
    return lambda model, path: setattr(model.get_submodule(path), "eps", value)


def activation(module):
    return lambda model, path: replace(model, path, module)


def transposed_weight(model, path):
    weight = model.get_submodule(path).weight
    weight.data = weight.data.transpose(0, 1).contiguous()


def lost_bias(model, path):
    model.get_submodule(path).bias.data.zero_()


def half_precision_weight(model, path):
    weight = model.get_submodule(path).weight
    weight.data = weight.data.to(torch.float16).float()
