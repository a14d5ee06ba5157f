"""The cost of one call, by the way that the tables take."""

from layerprof._costs import formulas
from layerprof._runtimes import runtime


def cost(runtime_name, type_name, signature):
    return formulas.cost(runtime(runtime_name).describe(type_name, signature))
