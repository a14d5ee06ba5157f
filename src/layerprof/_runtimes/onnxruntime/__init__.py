"""ONNX Runtime."""

from ..base.runtime import Format, Runtime
from . import advice, built_in, live, operators, places, profile, quantised, tuning

RUNTIME = Runtime(
    title="ONNX Runtime",
    formats=[Format("onnxruntime", profile.recognises, profile.read)],
    read_run=live.read,
    stage=built_in.stage,
    model_files=live.external_data,
    operation=operators.operation,
    attention_products=r"^(Fused|QLinear)?MatMul$|^Einsum$",
    advise=advice.advise,
    remedies=advice.REMEDIES,
    places=places.places,
    unquantised_name=places.unquantised_name,
    quantised_nodes=quantised.quantised_nodes,
    exclusion_option="nodes_to_exclude",
    requantising=advice.requantising,
    tuner=tuning.TUNER,
    own_categories=dict.fromkeys(("Min", "Max", "Mean", "Sum"), "elementwise"),
)
