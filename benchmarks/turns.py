"""How well does `compare` tell two times apart, while another process is busy? Each trial has fresh processes."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx_models
from results import row, section

PRODUCTS = 20


def compare(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "layerprof", "compare", *map(str, arguments), "--threads", "1", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout), done.returncode, time.perf_counter() - began


def speeds(a, b, trials):
    found = [compare(a, b, "--only", "speed") for _ in range(trials)]
    return [rows[0] for rows, _, _ in found], [seconds for _, _, seconds in found]


def against_itself():
    rows, seconds = speeds("demo", "demo", 20)
    widths = sorted(100 * (each["speedup_high"] - each["speedup_low"]) for each in rows)
    narrow, wrong = sum(each <= 6 for each in widths), sum(each["verdict"] in ("faster", "slower") for each in rows)
    shown = f"{narrow} of 20; the median is {widths[10]:.1f}%"
    row(
        f"The demo ({rows[0]['a_us'] / 1000:.0f} ms) against itself: intervals at most 6% wide",
        shown,
        "≥ 16",
        narrow >= 16,
    )
    row("The same: false verdicts", f"{wrong} of 20", "≤ 1", wrong <= 1)
    return seconds


def planted(folder):
    a, b = (onnx_models.products(folder / f"{count}.onnx", count) for count in (PRODUCTS, PRODUCTS * 11 // 10))
    rows, seconds = speeds(a, b, 10)
    found = sum(each["verdict"] == "slower" for each in rows)
    row(f"22 matmuls against 20 ({rows[0]['a_us'] / 1000:.0f} ms): called slower", f"{found} of 10", "≥ 9", found >= 9)
    return seconds


def gates():
    found = [compare("demo", "demo", "--fail-on", "latency>5%", "--fail-on", "layer>20%") for _ in range(20)]
    passed, seconds = sum(status == 0 for _, status, _ in found), sorted(each[2] for each in found)
    shown = f"{passed} of 20; the median wait is {seconds[10]:.0f} s"
    row("The demo against itself passes `latency>5%` and `layer>20%`", shown, "≥ 19", passed >= 19)


def speed_only():
    with tempfile.TemporaryDirectory() as folder:
        seconds = sorted([*against_itself(), *planted(Path(folder))])
    shown = f"{seconds[-1]:.1f} s; the median is {seconds[len(seconds) // 2]:.1f} s"
    row("The longest wait for `--only speed`", shown, "≤ 20 s", seconds[-1] <= 20)


def main():
    section("Telling times apart")
    busy = subprocess.Popen([sys.executable, "-c", "import zlib, os\nwhile True: zlib.compress(os.urandom(2**24))"])
    try:
        speed_only()
        gates()
    finally:
        busy.kill()


if __name__ == "__main__":
    main()
