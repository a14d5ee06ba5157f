import subprocess

import pytest
from places import ROOT, SUPPORT

import layerprof

FACTORIES = SUPPORT.joinpath("mx_factories.py")
LAYERS = [
    ("net_conv0_fwd", "Convolution", [2, 3, 10, 10], [2, 8, 8, 8], 4096),
    ("net_batchnorm0_fwd", "BatchNorm", [2, 8, 8, 8], [2, 8, 8, 8], 4096),
    ("net_relu0_fwd", "Activation", [2, 8, 8, 8], [2, 8, 8, 8], 4096),
    ("net_pool0_fwd", "Pooling", [2, 8, 8, 8], [2, 8, 4, 4], 1024),
    ("net_dense0_fwd", "FullyConnected", [2, 8, 4, 4], [2, 4], 32),
]


@pytest.fixture
def python():
    if not (ROOT / ".venv-mxnet/.ready").exists():
        pytest.skip("MXNet's environment is missing: make mxnet-env, on x86-64 with Python 3.11 or older")
    return ROOT / ".venv-mxnet/bin/python"


@pytest.mark.parametrize("form", ["factory", "files"])
def test_layers_have_names_types_and_shapes(python, tmp_path, form):
    if form == "files":
        subprocess.run([python, FACTORIES], cwd=tmp_path, check=True)
        with pytest.raises(layerprof.InputError, match="--input data=SHAPE"):
            layerprof.profile(tmp_path / "net-symbol.json", python=python)
        profile = layerprof.profile(tmp_path / "net-symbol.json", input="2x3x10x10", python=python, runs=2)
    else:
        profile = layerprof.profile(f"{FACTORIES}:block", batch=2, python=python, runs=2)
    own = profile.table().filter(inserted=False).select("name", "type", "input_shapes", "output_shapes", "output_bytes")
    assert [(name, kind, inputs[0], outputs[0], size) for name, kind, inputs, outputs, size in own.rows()] == LAYERS
    assert profile.table("xsp-layers")["layer_shape"][0] == "[2,3,10,10]"
    assert profile.table("summary")["native_latency_us"].item() > 0


@pytest.mark.parametrize(("factory", "flops"), [("named", 2 * 180 * 4), ("recurrent", 2 * 3 * (64 * 24 + 128))])
def test_inputs_go_by_name_and_a_recurrent_layer_can_be_the_whole_model(python, factory, flops):
    summary = layerprof.profile(f"{FACTORIES}:{factory}", python=python, runs=1).table("summary")
    assert summary.select("flops", "flops_coverage_pct").row(0) == (flops, pytest.approx(100))


def test_ssd_shares_the_published_names_and_backbone(python, shared):
    def shapes(profile):
        rows = profile.table("xsp-layers").select("layer_name", "layer_shape").rows()
        return {name.partition("_")[2]: shape for name, shape in rows}

    model = "gluoncv:ssd_512_vgg16_atrous_coco"
    profile = layerprof.profile(model, input="1x3x512x544:float32", python=python, runs=1, warmup=0)
    ours, theirs = shapes(profile), shapes(layerprof.load(shared / "xsp-pages/mxnet-ssd512-layers.txt"))
    assert profile.table().filter(inserted=False)["name"].str.starts_with("ssd0_").all()
    assert len(ours.keys() & theirs.keys()) >= 380
    backbone = [name for name in theirs if name.startswith(("vggatrousextractor0_conv", "vggatrousextractor0_pool"))]
    assert len(backbone) >= 18 and [ours[name] for name in backbone] == [theirs[name] for name in backbone]
