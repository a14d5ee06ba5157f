"""How long does a user wait?"""

import statistics
import sys
import tempfile
from pathlib import Path

from results import layerprof_seconds, row, section, wall_seconds

PLAIN = """
import os, torch, transformers
torch.set_num_threads(1)
model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
x = torch.randn(1, 3, 224, 224)
with torch.no_grad():
    for _ in range(100):
        model(x)
os._exit(0)
"""


def main():
    section("Time to a result")
    with tempfile.TemporaryDirectory() as folder:
        command = ["run", "hf:microsoft/resnet-50", "--threads", 1, "-o", Path(folder, "r.lprof")]
        pairs = [(layerprof_seconds(*command), wall_seconds(sys.executable, "-c", PLAIN)) for _ in range(3)]
    ours, plain = (statistics.median(side) for side in zip(*pairs, strict=True))
    result = f"{ours / plain:.2f}× ({ours:.1f} s against {plain:.1f} s)"
    row("`run` on ResNet-50, over loading it and 100 plain steps", result, "≤ 1×", ours <= plain)
    helped = statistics.median(layerprof_seconds("--help") for _ in range(9))
    row("`layerprof --help`", f"{helped:.2f} s", "≤ 0.3 s", helped <= 0.3)


if __name__ == "__main__":
    main()
