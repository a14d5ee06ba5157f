"""Does `tune` find a script's fault? Do its edits, and the findings' advice, win what was stated?

Run it on one core, with taskset. Edits are timed without layerprof, by the lines that each script prints.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import planted_scripts as planted
from results import row, section

import layerprof

ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_COMPILE_DISABLE": "1"}
LAYERPROF = [sys.executable, "-m", "layerprof"]
BURSTS, BURST_STEPS = 8, 10


def saved_pct(folder, before, after):
    """The two take turns, each stopped with all of its processes while the other runs."""
    processes, seconds = [], [0.0, 0.0]
    try:
        for name, text in (("before.py", before), ("after.py", after)):
            (folder / name).write_text(text)
            command = [sys.executable, folder / name]
            processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT, process_group=0))
            burst(processes[-1])
        for _ in range(BURSTS):
            for side, process in enumerate(processes):
                seconds[side] += burst(process)
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
    return 100 * (1 - seconds[1] / seconds[0])


def burst(process):
    began = time.perf_counter()
    os.killpg(process.pid, signal.SIGCONT)
    for _ in range(BURST_STEPS):
        assert process.stdout.readline(), "the script ended"
    os.killpg(process.pid, signal.SIGSTOP)
    return time.perf_counter() - began


def tuned(folder, text):
    """The chosen row, and the seconds that tuning took."""
    (folder / "train.py").write_text(text)
    began = time.perf_counter()
    command = [*LAYERPROF, "tune", "train.py", "--yes", "--format", "json"]
    rows = json.loads(subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, check=True).stdout)
    return next(each for each in rows if each["chosen"]), time.perf_counter() - began


def edited(settings, edit):
    """The settings of the script that following the edit's words gives."""
    changes = {}
    if arguments := re.findall(r"DataLoader ([^.]*)\.", edit):
        given = dict(re.findall(r"(\w+)=(\w+)", f"{settings.get('loader', '')} {' '.join(arguments)}"))
        changes["loader"] = "".join(f", {name}={value}" for name, value in given.items())
    if found := re.search(r"torch.set_num_threads\(\d+\)|anomaly", edit):
        changes["setup"] = found[0].replace("anomaly", "")
    if "fused=True" in edit:
        changes["optimizer"] = (planted.USUAL | settings)["optimizer"][:-1] + ", fused=True)"
    for words, own in (("enabled=False", "autocast"), ("in place of checkpoint", "call")):
        changes |= {own: planted.USUAL[own]} if words in edit else {}
    return settings | changes | (planted.CHANNELS_LAST if "channels_last" in edit else {})


def stated_and_won(folder, settings):
    chosen, seconds = tuned(folder, planted.source(settings))
    if chosen["name"] == "original":
        return chosen, seconds, 0, None
    won_pct = saved_pct(folder, planted.source(settings), planted.source(edited(settings, chosen["edit"])))
    return chosen, seconds, 100 * (1 - 1 / chosen["speedup"]), won_pct


def faults(folder):
    section("Tuning scripts with one planted fault")
    found, longest = 0, 0
    for name, (fault, _) in planted.FAULTS.items():
        chosen, seconds, stated, won = stated_and_won(folder, fault)
        found, longest = found + (stated >= 10), max(longest, seconds)
        result = f"{chosen['name']}: {stated:.0f}% stated, {won or 0:.0f}% by hand; {seconds:.0f} s"
        row(name, result, "within 10 points", won is None or abs(stated - won) <= 10)
    row("Winners of at least 10%", f"{found} of {len(planted.FAULTS)}", "7", found >= 7)
    row("The longest tuning", f"{longest:.0f} s", "180 s", longest <= 180)


def healthy(folder):
    section("Tuning healthy scripts")
    for name, settings in planted.HEALTHY.items():
        chosen, seconds, stated, won = stated_and_won(folder, settings)
        claim = "no gain claimed" if won is None else f"{chosen['name']}: {stated:.0f}% stated, {won:.0f}% by hand"
        row(name, f"{claim}; {seconds:.0f} s", "no false gain", won is None or won > max(0, stated - 10))


def gains(folder):
    section("Following findings that give a gain")
    within = []
    for name, (fault, remedy) in planted.WITH_GAINS.items():
        (folder / "train.py").write_text(planted.source(fault))
        command = [*LAYERPROF, "record", "--stop", "--no-report", "-o", "train.lprof", "train.py"]
        subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, check=True)
        profile = layerprof.load(folder / "train.lprof")
        loop, first = profile.table("loop"), profile.table("findings").row(0, named=True)
        step_us = loop["total_us"].sum() / loop.filter(kind="steps")["calls"].sum()
        followed = edited(fault, first["advice"].replace(" and persistent", ", persistent"))
        after = planted.source(followed) if "num_workers" in first["advice"] else planted.source(fault, remedy)
        expected, won = 100 * (first["gain_us"] or 0) / step_us, saved_pct(folder, planted.source(fault), after)
        within.append(expected / 2 <= won <= 2 * expected)
        row(name, f"{first['finding']}: {expected:.0f}% expected, {won:.0f}% won", "never loses", won > 0)
    row("Between half and twice the gain", f"{sum(within)} of {len(within)}", "8", sum(within) >= 8)


PARTS = {"gains": gains, "faults": faults, "healthy": healthy}


def main(names=()):
    with tempfile.TemporaryDirectory() as name:
        for part in names or PARTS:
            PARTS[part](Path(name))


if __name__ == "__main__":
    main(sys.argv[1:])
