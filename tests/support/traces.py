"""Builds small traces whose right figures are plain to see."""

import json

import layerprof


def event(category, name, start, duration, tid=1, **args):
    pid = 0 if category in ("kernel", "gpu_memcpy", "gpu_memset") else 99
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def launch(start, correlation, name="cudaLaunchKernel"):
    return event("cuda_runtime", name, start, 1, correlation=correlation)


def kernel(name, start, duration, correlation, stream=7):
    return event("kernel", name, start, duration, stream, correlation=correlation)


def write(path, events, **header):
    path.write_text(
        json.dumps({"schemaVersion": 1, **header, "traceEvents": events}, indent=1 if len(events) < 10_000 else None)
    )
    return path


def load(folder, events, **header):
    return layerprof.load(write(folder / "trace.json", events, **header))


def one_operator(path, name="aten::mm", duration=10, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write(path, [event("cpu_op", name, 0, duration)], **header)


def contents(folder):
    """To see that a command changed nothing."""
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def steps_that_count(profile):
    """Of a live trace of three steps: 2 if the first was cold, as a busy machine can cause, or else 3.

    It goes by the steps' own times, and not by what the profile says that it did.
    """
    first, second, third = profile._recording["steps"]["duration_ns"]
    usual = (second + third) / 2
    is_cold = first > 5 * usual or (first > 2 * usual and first - usual > 1_000_000)
    return 2 if is_cold else 3
