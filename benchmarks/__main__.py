"""Runs every benchmark, or those named."""

import argparse
import compileall
import importlib
import sys
from pathlib import Path

import against_base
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
    "turns",
    "compare",
    "outputs",
    "tuning",
    "script_tuning",
    "memory",
    "simulated",
    "findings",
    "openvino_runtime",
    "sweep",
    "workloads",
    "peers",
    "growth",
]

parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME")
parser.add_argument("--base", metavar="COMMIT", help="compare the headline figures with this commit's, side by side")
arguments = parser.parse_intermixed_args()
if arguments.base is not None:
    sys.exit(against_base.main(arguments.base, arguments.names))

# As pip does on installing. Otherwise a checkout may be compiled again at each start.
compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)
for name in arguments.names or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name}. The choices are: {', '.join(NAMES)}.")
    importlib.import_module(name).main()
print(f"\nTargets missed: {'; '.join(results.missed) or 'none'}.")
sys.exit(1 if results.missed else 0)
