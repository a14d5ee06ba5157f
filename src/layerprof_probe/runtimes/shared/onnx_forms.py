"""The ways to name an ONNX model, which the specs of several runtimes share."""

DEMO = "demo"
#: layerprof puts it in the probe's folder.
DEMO_GRAPH = "demo.onnx"
SUFFIX = ".onnx"
FORMS = {
    DEMO: "MobileNet v1, built in: needs no download",
    "FILE.onnx": "an ONNX model",
    "hf:ORG/NAME/PATH.onnx": "an ONNX file from Hugging Face",
}
