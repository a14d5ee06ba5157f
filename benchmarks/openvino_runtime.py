"""Under OpenVINO, do real models' layers add up, and do they agree with ONNX Runtime's?"""

import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from results import row, section

import layerprof
from layerprof._analysis.diff.compare import compare

QUICK = {"threads": 1, "runs": 5}


def aligned(what, other, ours):
    """The lesser of the two sides' shares."""
    share = min(compare(other._recording, ours._recording, "layers").matched_pct)
    row(f"Time aligned with {what}", f"{share:.1f}%", "≥ 90%", share >= 90)


def against_onnx_runtime(title, file):
    ours = layerprof.profile(file, runtime="openvino", threads=1, runs=40)
    theirs = layerprof.profile(file, **QUICK)
    summary = ours.table("summary").row(0, named=True)
    explained = summary["explained_pct"]
    row(f"Layers and framework over latency: {title}", f"{explained:.1f}%", "100 ± 10%", abs(explained - 100) <= 10)
    ratio = summary["flops"] / theirs.table("summary")["flops"].item()
    row(f"FLOPs over ONNX Runtime's: {title}", f"{ratio:.3f}×", "1 ± 0.02", abs(ratio - 1) <= 0.02)
    aligned(f"ONNX Runtime: {title}", theirs, ours)
    return ours


def main():
    section("OpenVINO")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder, x = Path(name), torch.randn(1, 3, 224, 224)
        loader = transformers.AutoModelForImageClassification
        resnet = loader.from_pretrained("microsoft/resnet-50", return_dict=False).eval()
        torch.onnx.export(resnet, (x,), folder / "resnet.onnx", dynamo=False)
        ours = against_onnx_runtime("ResNet-50", folder / "resnet.onnx")
        aligned("PyTorch: ResNet-50", layerprof.profile(resnet, x, **QUICK), ours)
        minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        against_onnx_runtime("MiniLM", minilm)
        quantize_dynamic(minilm, folder / "int8.onnx")
        against_onnx_runtime("MiniLM in int8", folder / "int8.onnx")


if __name__ == "__main__":
    main()
