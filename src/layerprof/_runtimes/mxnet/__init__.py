"""MXNet."""

from ..base.runtime import Format, Runtime
from . import live, operators, profile

RUNTIME = Runtime(
    title="MXNet",
    formats=[Format("mxnet", profile.recognises, profile.read)],
    read_run=live.read,
    model_files=live.parameter_files,
    traced_form="the serial engine",
    operation=operators.operation,
    xsp_shows_input=True,
)
