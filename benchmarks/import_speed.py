"""From a large Kineto trace to a table of operators, beside other tools: python benchmarks/import_speed.py [TRACE]"""

import gzip
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from results import layerprof_seconds, row, section

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".venv-peers/bin/python"
PEER_CODE = {
    "Holistic Trace Analysis": "from hta.trace_analysis import TraceAnalysis as T; import os, sys; "
    "T(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1])).get_gpu_kernel_breakdown(visualize=False)",
    "torch-tb-profiler": "from torch_tb_profiler.profiler.data import RunProfileData as R; import os, sys; "
    "R.parse('worker', 'span', sys.argv[1], os.path.dirname(sys.argv[1]))",
}
# A process inherits its parent's peak memory, so each is started from a small one.
METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6])
sys.exit(status)
"""
# The whole part of each number that must differ from one copy of the events to the next.
SHIFTED = re.compile(r'("(?:ts|correlation|id|[Ee]xternal id|Sequence number)":\s*|ProfilerStep#)(\d+)')


def recorded_trace(path):
    """Where no trace is given: a few training steps of a small network, on the CPU."""
    import models
    import torch

    model, inputs = models.tiny(50)
    # Without `repeat`, the last step starts another cycle, which clears the events.
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    with torch.profiler.profile(schedule=schedule) as profiler:
        for _ in range(5):
            model(*inputs).sum().backward()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return path


def source_trace(folder, given=None):
    given = given or os.environ.get("LAYERPROF_BENCHMARK_TRACE")
    return Path(given) if given else recorded_trace(folder / "recorded.json")


def tile(source, target, megabytes):
    """Repeat the events later and later, as text, so that the file stays as its writer laid it out."""
    content = source.read_bytes()
    text = (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode()
    opening = re.search(r'"traceEvents":\s*\[', text).end()
    closing = text.rindex("}", 0, json.JSONDecoder().raw_decode(text, opening - 1)[1]) + 1
    parts = SHIFTED.split(text[opening:closing])
    keys, values = parts[1::3], list(map(int, parts[2::3]))
    times = [value for key, value in zip(keys, values, strict=True) if key.startswith('"ts')]
    ids = [value for key, value in zip(keys, values, strict=True) if not key.startswith('"ts')]
    period, spacing = max(times) - min(times) + 1000, max(ids, default=0) + 1
    strides = [period if key.startswith('"ts') else spacing for key in keys]
    with target.open("w") as file:
        file.write(text[:opening])
        for copy in itertools.takewhile(lambda _: file.tell() < megabytes * 1e6, itertools.count()):
            parts[2::3] = [str(value + copy * stride) for value, stride in zip(values, strides, strict=True)]
            file.write("," * bool(copy) + "".join(parts))
        file.write(text[closing:])
    return target


def cost(*command, environment=None):
    """CPU seconds and peak megabytes of a whole process."""
    metered = [sys.executable, "-c", METER, *map(str, command)]
    done = subprocess.run(metered, env=environment, check=True, capture_output=True, text=True)
    return json.loads(done.stdout)


def ours(trace, environment=None):
    return cost(sys.executable, "-m", "layerprof", "show", trace, "--table", "operators", environment=environment)


def middle(runs):
    return [statistics.median(figure) for figure in zip(*runs, strict=True)]


def many_ranks(source, folder):
    content = source.read_bytes()
    trace = json.loads(gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content)
    events = json.dumps(trace.pop("traceEvents"))
    (folder / "ranks").mkdir()
    for rank in range(64):
        header = json.dumps(trace | {"distributedInfo": {"rank": rank, "world_size": 64}})
        (folder / f"ranks/{rank}.json").write_text(f'{header[:-1]}, "traceEvents": {events}}}')
    seconds, megabytes = ours(folder / "ranks")
    row("A folder of 64 ranks", f"{seconds:.1f} CPU s, {megabytes:.0f} MB", "< 1 GB", megabytes < 1000)


def main(source=None):
    section("Reading a 500 MB trace")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = source_trace(folder, source)
        trace = tile(source, folder / "trace.json", 500)
        plain = "import json, os, sys; data = json.load(open(sys.argv[1])); os._exit(0)"
        pairs = [(ours(trace), cost(sys.executable, "-c", plain, trace)) for _ in range(3)]
        (seconds, megabytes), (loading, loaded) = map(middle, zip(*pairs, strict=True))
        row("layerprof", f"{seconds:.1f} CPU s, {megabytes:.0f} MB", "< 500 MB", megabytes < 500)
        row(
            "`json.load`",
            f"{loading:.1f} CPU s, {loaded:.0f} MB: {loading / seconds:.1f}× ours",
            "> 2×",
            loading > 2 * seconds,
        )
        for peer, code in PEER_CODE.items() if PEERS.exists() else ():
            # The machine's speed drifts over a peer's minute or two, so ours is measured again on both sides of it.
            around = [ours(trace) for _ in range(3)]
            theirs, memory = cost(PEERS, "-c", code, trace)
            seconds = middle(around + [ours(trace) for _ in range(3)])[0]
            row(
                peer,
                f"{theirs:.0f} CPU s, {memory:.0f} MB: {theirs / seconds:.1f}× ours",
                "≥ 12×",
                theirs >= 12 * seconds,
            )
        layerprof_seconds("import", trace, "-o", folder / "a.lprof")
        again = statistics.median(
            layerprof_seconds("show", folder / "a.lprof", "--table", "operators") for _ in range(5)
        )
        row("Reopening the `.lprof`", f"{again:.2f} s", "< 1.5 s", again < 1.5)
        many_ranks(source, folder)
        small, large = (
            middle([ours(each) for _ in range(2)])[0]
            for each in (tile(source, folder / f"{size}.json", size) for size in (100, 1000))
        )
        row(
            "1 GB over 100 MB",
            f"{large / small:.1f}× ({large:.1f} s against {small:.1f} s)",
            "≤ 10×",
            large <= 10 * small,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
