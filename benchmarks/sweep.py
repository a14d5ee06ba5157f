"""How quickly is a large folder of results listed?"""

import statistics
import tempfile
from pathlib import Path

from results import layerprof_seconds, row, section

import layerprof


def main():
    section("A folder of results")
    profile = layerprof.profile("demo", threads=1)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1000):
            profile._recording.manifest.model, profile._recording.manifest.batch_size = (
                f"model{number // 10}",
                2 ** (number % 10),
            )
            profile.save(Path(folder, f"{number}.lprof"))
        seconds = statistics.median(layerprof_seconds("show", folder, "--table", "sweep") for _ in range(5))
    row("Listing 1,000 profiles with `show --table sweep`", f"{seconds:.2f} s", "< 3 s", seconds < 3)


if __name__ == "__main__":
    main()
