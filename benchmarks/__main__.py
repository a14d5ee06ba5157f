"""Runs every benchmark, or those named: python benchmarks [NAME...]"""

import importlib
import sys

import results

NAMES = ["accuracy", "run_time", "report", "import_speed", "diff", "sweep", "workloads", "peers", "growth"]

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name}. The choices are: {', '.join(NAMES)}.")
    importlib.import_module(name).main()
print(f"\nTargets missed: {'; '.join(results.missed) or 'none'}.")
sys.exit(1 if results.missed else 0)
