"""How every benchmark reports: one Markdown row for each figure, beside its target."""

import subprocess
import sys
import time

missed = []


def section(title):
    print(f"\n### {title}\n\n| Measure | Result | Target | Met |\n|---|---|---|---|", flush=True)


def row(measure, result, target="", met=None):
    if met is False:
        missed.append(measure)
    print(f"| {measure} | {result} | {target} | {'' if met is None else 'yes' if met else '**no**'} |", flush=True)


def wall_seconds(*command):
    start = time.perf_counter()
    subprocess.run([str(part) for part in command], check=True, capture_output=True)
    return time.perf_counter() - start


def layerprof_seconds(*arguments):
    return wall_seconds(sys.executable, "-m", "layerprof", *arguments)
