"""Runs every benchmark, or those named: python benchmarks [NAME...]"""

import compileall
import importlib
import sys
from pathlib import Path

import results

NAMES = [
    "accuracy",
    "jax_runtime",
    "awkward",
    "cost",
    "scripts",
    "run_time",
    "report",
    "import_speed",
    "nsight_size",
    "diff",
    "compare",
    "findings",
    "openvino_runtime",
    "sweep",
    "workloads",
    "peers",
    "growth",
]

# As pip does on installing. Otherwise a checkout may be compiled again at each start.
compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name}. The choices are: {', '.join(NAMES)}.")
    importlib.import_module(name).main()
print(f"\nTargets missed: {'; '.join(results.missed) or 'none'}.")
sys.exit(1 if results.missed else 0)
