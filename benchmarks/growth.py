"""Does the work grow faster than the job? Trace bytes are in import_speed."""

import tempfile
import time
from pathlib import Path

import models
from results import row, section

import layerprof


def seconds(blocks, runs, folder):
    start = time.perf_counter()
    layerprof.profile(*models.tiny(blocks), threads=1, runs=runs).report(Path(folder, "report.html"))
    return time.perf_counter() - start


def main():
    section("Growth: profiling and reporting at ten times the size")
    with tempfile.TemporaryDirectory() as folder:
        seconds(10, 2, folder)
        usual = seconds(100, 20, folder)
        for what, size in (("4,000 modules over 400", (1000, 20)), ("200 steps over 20", (100, 200))):
            larger = seconds(*size, folder)
            row(what, f"{larger / usual:.1f}× ({larger:.1f} s against {usual:.1f} s)", "≤ 11×", larger <= 11 * usual)


if __name__ == "__main__":
    main()
