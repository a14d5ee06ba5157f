"""TensorRT, whose profiles are only read."""

from ..base.runtime import Format, Runtime
from . import advice, log, operators, profile

RUNTIME = Runtime(
    title="TensorRT",
    formats=[
        Format("tensorrt", profile.recognises, profile.read, profile.is_companion),
        Format("tensorrt-log", log.recognises, log.read, printed_by="trtexec"),
    ],
    operation=operators.operation,
    advise=advice.advise,
    own_categories=operators.CATEGORIES,
)
