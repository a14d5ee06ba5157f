import json

import pytest

import layerprof


def only_layer(folder, kind, described, **more):
    tensors = [{"Dimensions": [1, 4, 4, 4], **described}]
    layer = {"Name": "a", "LayerType": kind, "Inputs": tensors, "Outputs": tensors, **more}
    (folder / "x.graph.json").write_text(json.dumps({"Layers": [layer]}))
    (folder / "x.profile.json").write_text(json.dumps([{"count": 1}, {"name": "a", "averageMs": 1}]))
    return layerprof.load(folder / "x.profile.json").table("layers").row(0, named=True)


@pytest.mark.parametrize(
    ("category", "kinds"),
    [
        ("convolution", "correlation deconv CaskConvolution CaskGemmConvolution CaskDeconvolutionV2 ConvActPool"),
        ("matmul", "gemm MatrixMultiply CaskGemmMatrixMultiply FullyConnected"),
        ("pooling", "maxpool avgpool CaskPooling"),
        ("activation", "CaskSoftMaxV2 CudaSoftMax ParametricReLU"),
        ("elementwise", "PointWiseV2 ElementWise Scale Unary add"),
        ("movement", "Shuffle Padding memset GridSample"),
        ("conversion", "Reformat Quantize"),
        ("control", "NoOp cjmp wait signal shape_call TrainStation ShapeHostToDevice"),
        ("other", "kgen Myelin PluginV2 custom_layer"),
    ],
)
def test_categories(tmp_path, category, kinds):
    found = {kind: only_layer(tmp_path, kind, {"Datatype": "Half"})["category"] for kind in kinds.split()}
    assert found == dict.fromkeys(kinds.split(), category)


@pytest.mark.parametrize(
    ("key", "text", "bits"),
    [
        ("Format/Datatype", "BFloat16", 16),
        ("Format/Datatype", "Channel major BFloat16 format where channel % 8 == 0", 16),
        ("Format/Datatype", "Thirty-two wide channel vectorized row major Int8 format", 8),
        ("Format/Datatype", "Row major linear FP8 format", 8),
        ("Format/Datatype", "Row major linear BOOL", 8),
        ("Format/Datatype", "Unknown format", None),
        ("Datatype", "Double", 64),
        ("Datatype", "FloatComplex", 64),
        ("Datatype", "E8M0", 8),
        ("Datatype", "FP4", 4),
        ("Datatype", "FP4E2M1", 4),
        ("Datatype", "Int4", 4),
    ],
)
def test_sizes_of_elements(tmp_path, key, text, bits):
    assert only_layer(tmp_path, "Reformat", {key: text})["output_bytes"] == (bits and 64 * bits // 8)


def test_a_correlation_has_flops_only_if_its_kernel_is_stated(tmp_path):
    half = {"Datatype": "Half"}
    assert only_layer(tmp_path, "correlation", half, Kernel=[3, 3])["flops"] == 2 * 64 * 4 * 9
    assert only_layer(tmp_path, "correlation", half)["flops"] is None
