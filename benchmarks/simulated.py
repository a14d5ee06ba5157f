"""Wall times on the tests' simulated accelerator, where the truth is planted; and `doctor --check`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from results import row, section

import layerprof

SUPPORT = Path(__file__).parent.parent / "tests/support"
sys.path.append(str(SUPPORT))

import simulated_device  # noqa: E402

#: Four layers, each with an addmm and two mm. The other kernels add about 1%.
KERNELS_US = {"addmm": 2000, "mm": 9000}
STEP_US = 4 * (2000 + 2 * 9000)
LOOPS = [
    ("never waits", [], STEP_US),
    ("calls `.item()`", ["item"], STEP_US),
    ("has four workers, which give a batch each 200 ms", ["workers=4", "load=0.8", "steps=36"], 200_000),
]


def layerprof_command(*arguments, has_tracer=True):
    environment = os.environ | simulated_device.environment(KERNELS_US, has_tracer)
    return subprocess.run([sys.executable, "-m", "layerprof", *arguments], env=environment, capture_output=True)


def recorded(switches, has_tracer=True):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "p.lprof")
        layerprof_command(
            "record", "--no-report", "-o", file, SUPPORT / "device_loop.py", *switches, has_tracer=has_tracer
        )
        profile = layerprof.load(file)
        return profile.table("summary")["latency_us"].item(), profile.table()


def steps():
    for title, switches, true_us in LOOPS:
        ratio = recorded(switches)[0] / true_us
        row(f"The step of a loop that {title}, over the truth", f"{ratio:.3f}×", "1 ± 0.1", abs(ratio - 1) <= 0.1)
    step_us, layers = recorded([], has_tracer=False)
    row(
        "With no tracer: the step, over the truth",
        f"{step_us / STEP_US:.3f}×",
        "1 ± 0.1",
        abs(step_us / STEP_US - 1) <= 0.1,
    )
    longest_us = layers.filter(pl.col("type") == "Linear", phase="forward")["duration_us"].max()
    row("The same: the worst of four layers of 2,000 µs", f"{longest_us:,.0f} µs", "≤ 2,300 µs", longest_us <= 2300)


def doctor():
    for device, has_tracer in (("sim", True), ("sim", False), ("cpu", True)):
        began = time.perf_counter()
        done = layerprof_command("doctor", "--check", "--device", device, has_tracer=has_tracer)
        verdict = done.stdout.decode().strip().splitlines()[-1]
        title = f"`doctor --check --device {device}`{'' if has_tracer else ', with no tracer'}"
        row(title, f"{verdict} It took {time.perf_counter() - began:.0f} s", "passes", done.returncode == 0)


def main():
    section("The simulated accelerator")
    steps()
    doctor()
