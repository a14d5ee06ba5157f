"""Does a recorded script add up, and how much does recording slow it?"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from results import row, section

import layerprof

SCRIPTS = Path(__file__).parent.parent / "tests/support/scripts"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
RECORD = [sys.executable, "-m", "layerprof", "record", "--no-report", "-o"]
TRIALS = 5
#: Takes one step for each line that it reads, and prints the time of all but the waits.
LOCK_STEP = """
import sys, time, torch
from torch import nn
if sys.argv[1] == "large":
    model, x = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(4))), torch.randn(4, 32, 40, 40)
else:
    pairs = ((nn.Linear(64, 64), nn.Tanh()) for _ in range(75))
    model, x = nn.Sequential(*(layer for pair in pairs for layer in pair)), torch.randn(256, 64)
optimizer, total = torch.optim.AdamW(model.parameters()), 0
print(0, flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    total += time.perf_counter() - start
    print(total, flush=True)
"""


def seconds_so_far(process):
    line = process.stdout.readline()
    if not line:
        raise subprocess.CalledProcessError(process.wait(), process.args, stderr="The script ended early.")
    return float(line)


def plain_and_recorded(folder, size, steps, environment):
    """The seconds that each copy spends in its steps. They take turns, step by step, so that drift hits both."""
    script, profile = folder / "loop.py", folder / "loop.lprof"
    script.write_text(LOCK_STEP)
    profile.unlink(missing_ok=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, script, size], env=environment, text=True, **pipes) as plain,
        subprocess.Popen([*RECORD, profile, script, size], env=environment, text=True, **pipes) as recorded,
    ):
        copies = (plain, recorded)
        totals = [seconds_so_far(copy) for copy in copies]
        for _ in range(steps):
            for place, copy in enumerate(copies):
                print(file=copy.stdin, flush=True)
                totals[place] = seconds_so_far(copy)
        for copy in copies:
            copy.communicate()
    # Recording nothing would look cheap.
    if recorded.returncode or not profile.exists():
        raise subprocess.CalledProcessError(recorded.returncode, recorded.args, stderr="The recording failed.")
    return totals


def slowdown(folder, size):
    plain, recorded = plain_and_recorded(folder, size, 300, ENVIRONMENT)
    ratio, layers = recorded / plain, {"large": "4 large layers", "tiny": "150 tiny layers"}[size]
    row(
        f"300 steps of {plain / 0.3:.0f} ms with {layers}, recorded over plain",
        f"{ratio:.2f}×",
        "≤ 1.15×",
        ratio <= 1.15,
    )


def parts_pct(path):
    profile = layerprof.load(path)
    summary = profile.table("summary").row(0, named=True)
    parts = summary["layer_sum_us"] + summary["framework_us"] + profile.table("ranges")["self_us"].sum()
    return 100 * parts / summary["latency_us"]


def adds_up(title, folder, *command, ranks=1):
    shares = []
    for trial in range(TRIALS):
        output = folder / (f"{trial}.lprof" if ranks == 1 else f"ranks-{trial}")
        meeting = [folder / f"meeting-{trial}"] if ranks > 1 else []
        started = [
            subprocess.Popen(
                [*RECORD, output, *command, *meeting],
                env=ENVIRONMENT | {"RANK": str(rank), "WORLD_SIZE": str(ranks)} if ranks > 1 else ENVIRONMENT,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for rank in range(ranks)
        ]
        assert not any(each.wait() for each in started)
        shares.append(parts_pct(output))
    result = f"{statistics.median(shares):.0f}%, from {min(shares):.0f}% to {max(shares):.0f}%"
    row(title, result, "100 ± 10%", all(abs(each - 100) <= 10 for each in shares))


def exported(folder):
    sys.path.insert(0, str(SCRIPTS))
    import tiny_bert

    names = {"input_names": ["input_ids"], "dynamic_axes": {"input_ids": [0, 1]}}
    ids = torch.ones(2, 40, dtype=torch.long)
    torch.onnx.export(tiny_bert.model().eval(), (ids,), folder / "bert.onnx", dynamo=False, **names)
    return folder / "bert.onnx"


def main():
    section("Recording a script")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        slowdown(folder, "large")
        slowdown(folder, "tiny")
        adds_up("Hugging Face's Trainer, with accumulation", folder, SCRIPTS / "trainer.py")
        adds_up("A pipeline over sentences", folder, SCRIPTS / "sentences.py")
        adds_up("ONNX Runtime with a tokenizer", folder, SCRIPTS / "onnx_loop.py", exported(folder))
        adds_up("A DataLoader with two workers", folder, SCRIPTS / "workers.py")
        adds_up("Two ranks of DistributedDataParallel", folder, SCRIPTS / "ranks.py", ranks=2)


if __name__ == "__main__":
    main()
