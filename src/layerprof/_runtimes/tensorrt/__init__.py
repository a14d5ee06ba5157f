"""TensorRT, whose profiles are only read."""

from ..base.runtime import Format, Runtime
from . import advice, operators, profile

RUNTIME = Runtime(
    title="TensorRT",
    formats=[Format("tensorrt", profile.recognises, profile.read, profile.is_companion)],
    operation=operators.operation,
    advise=advice.advise,
    own_categories=operators.CATEGORIES,
)
