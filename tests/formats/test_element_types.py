import gzip
import json

import pytest
import traces

import layerprof
from layerprof._model.dtypes import canonical, tensor_bytes


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("struct c10::BFloat16", "bfloat16"),
        ("struct c10::Half", "float16"),
        ("class c10::complex<float>", "complex64"),
        ("__int64", "int64"),
        ("unsigned __int64", "uint64"),
        ("long unsigned int", "uint64"),
        ("unsigned int", "uint32"),
        ("unsigned short", "uint16"),
        ("unsigned char", "uint8"),
        ("struct c10::Float8_e4m3fn", "float8"),
        ("c10::Float8_e5m2fnuz", "float8"),
        ("torch.float8_e8m0fnu", "float8"),
        ("c10::Float4_e2m1fn_x2", "float4x2"),
        ("Float4E2M1x2", "float4"),
        ("nvfp4", "float4"),
        ("Int4x2", "int4"),
        ("DT_FLOAT", "float32"),
        ("c10::Float6_e3m2", None),
        ("unsigned float", None),
        ("Scalar", None),
        ("Int", None),
        ("", None),
    ],
)
def test_spellings(name, dtype):
    assert canonical(name) == dtype


def test_pytorch_counts_pairs_of_four_bit_floats():
    assert [tensor_bytes([[8]], [canonical(name)]) for name in ("c10::Float4_e2m1fn_x2", "FP4")] == [8, 4]


@pytest.mark.parametrize(
    ("operator", "types", "moved"),
    [
        ("aten::mm", ["struct c10::BFloat16"] * 2, 3 * 64 * 2),
        ("aten::mm", ["c10::Novel"] * 2, None),
        ("aten::mm", ["c10::Float8_e4m3fn", "c10::Novel"], None),
        ("aten::mul", ["c10::Novel", "bool"], None),
        ("aten::embedding", ["c10::Novel", "long int"], None),
    ],
)
def test_an_unknown_type_makes_bytes_unknown(tmp_path, operator, types, moved):
    call = traces.event("cpu_op", operator, 0, 5, **{"Input Dims": [[8, 8], [8, 8]], "Input type": types})
    plain = traces.event("cpu_op", "aten::add", 9, 5, **{"Input Dims": [[8], [8]], "Input type": ["float"] * 2})
    roofline = traces.load(tmp_path, [call, plain]).table("roofline")
    assert roofline.filter(name=operator)["moved_bytes"].to_list() == [moved]


def test_a_trace_from_windows_has_the_same_roofline(shared, tmp_path):
    original = shared / "traces/kineto/h100-bert.json.gz"
    trace = json.loads(gzip.decompress(original.read_bytes()))
    for event in trace["traceEvents"]:
        types = event.get("args", {}).get("Input type", [])
        types[:] = [name.replace("c10::", "struct c10::").replace("long int", "__int64") for name in types]
    (tmp_path / "windows.json").write_text(json.dumps(trace))
    ours, theirs = layerprof.load(tmp_path / "windows.json"), layerprof.load(original)
    assert ours.table("roofline").equals(theirs.table("roofline"))
    assert round(ours.table("summary")["intensity"].item()) == 89
