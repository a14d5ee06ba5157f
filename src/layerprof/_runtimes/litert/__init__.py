"""LiteRT, formerly TensorFlow Lite, whose benchmark's logs are only read."""

from ..base.runtime import Format, Runtime
from . import log, operators

RUNTIME = Runtime(
    title="LiteRT",
    formats=[Format("litert-log", log.recognises, log.read, printed_by="benchmark_model")],
    own_categories=operators.CATEGORIES,
)
