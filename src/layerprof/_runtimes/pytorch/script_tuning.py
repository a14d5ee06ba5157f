"""The changes that `tune` tries on a PyTorch script."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from layerprof_probe.protocol.messages import Role, Usage
from layerprof_probe.protocol.notes import Note
from layerprof_probe.runtimes import pytorch as names

from ..._model.ideas import Edit, Effect, ScriptIdea, ScriptSubject
from . import notes

#: A change is tried only if what it speeds up has this much of a step.
LEAST_SHARE = 0.04
#: Other optimizers have no fused form, or one that is the library's own.
FUSED_OPTIMIZERS = ("Adam", "AdamW", "SGD", "Adagrad")
MOST_MODELS = 4


def ideas(subject: ScriptSubject) -> Iterator[ScriptIdea]:
    usage = subject.manifest.usage or Usage()
    for group in (_debugging, _loader, _precision, _optimizer, _threads, _convolutions, _compiling):
        yield from group(subject, usage)
    lines = {usage.lines.get(Role.LOADER)}
    for activity in subject.activities:
        own = activity.manifest.usage or Usage()
        if (line := own.lines.get(Role.LOADER)) not in lines:
            lines.add(line)
            for idea in itertools.islice(_loader(activity, own), 1):
                yield replace(idea, name=f"{idea.name} at {line}")


def _unless_small(idea: ScriptIdea, share: float, what: str) -> ScriptIdea:
    return idea if share >= LEAST_SHARE else replace(idea, why_not=notes.share_is_small(what, 100 * share))


def _debugging(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    if names.ANOMALY_DETECTION in usage.switches:
        edit = Edit(usage.lines.get(Role.ANOMALY_DETECTION), "Remove this, which switches anomaly detection on.")
        yield ScriptIdea("anomaly detection off", {names.NO_ANOMALY_DETECTION: True}, (edit,))
    if Role.CHECKPOINTING in usage.lines:
        edit = Edit(usage.lines[Role.CHECKPOINTING], without_checkpointing(usage))
        idea = ScriptIdea("checkpointing off", {names.NO_CHECKPOINTING: True}, (edit,), Effect.ROUNDING)
        if usage.free_bytes is not None and 2 * subject.recomputed_bytes > usage.free_bytes:
            idea = replace(idea, why_not=notes.activations_would_not_fit(subject.recomputed_bytes, usage.free_bytes))
        yield idea


def without_checkpointing(usage: Usage) -> str:
    if names.LIBRARY_CHECKPOINTING in usage.switches:
        return "Leave out gradient_checkpointing_enable(), or the option that calls it."
    return "Call the function itself: write f(x) in place of checkpoint(f, x), here and wherever else it is used."


def _loader(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    loader, line, loading = usage.loader, usage.lines.get(Role.LOADER), subject.loading
    if loader is None or line is None or loading is None:
        return
    kept = {"persistent_workers": True} if loader.epochs > 1 and not loader.is_persistent else {}

    def giving(**arguments: Any) -> ScriptIdea:
        written = ", ".join(f"{name}={value}" for name, value in arguments.items())
        moves_work = "num_workers" in arguments or "persistent_workers" in arguments
        families = {"workers"} if moves_work else set(arguments)
        if arguments.get("num_workers") == 0:
            # A loader with no workers refuses it.
            families.add("prefetch_factor")
        return ScriptIdea(
            written.partition(",")[0],
            {f"{names.LOADER} {line} {next(iter(arguments))}": {"line": line, "arguments": arguments}},
            (Edit(line, f"Give this DataLoader {written}."),),
            alters_random_stream=moves_work and (subject.loader_draws or bool(loader.workers) or bool(kept)),
            families=frozenset(f"{each} {line}" for each in families),
        )

    waiting = "waiting for data"
    more = _unless_small(giving(num_workers=loading.best_workers, **kept), subject.data, waiting)
    yield replace(more, why_not=more.why_not or _why_no_workers(subject))
    threads = subject.manifest.threads or 1
    shares_cores = not subject.manifest.runs_on_device and threads > 1 and not loading.has_free_core
    if shares_cores and not loading.mostly_waits and not more.why_not and not loader.is_stream:
        fewer = max(1, min(threads, loading.cores) - max(1, round(loading.cores * subject.data)))
        yield giving(num_workers=max(loader.workers, loading.cores - fewer), **kept).plus(_with_threads(fewer, usage))
    if loader.workers and kept:
        yield _unless_small(giving(**kept), subject.starting_workers, "starting workers")
    if loader.workers and not loader.is_stream and not loading.has_free_core and not loading.mostly_waits:
        defaults = {"persistent_workers": False} if loader.is_persistent else {}
        yield giving(num_workers=0, **defaults, **({} if loader.prefetch in (None, 2) else {"prefetch_factor": None}))
    if loader.workers and (loader.prefetch or 2) < 4:
        yield _unless_small(giving(prefetch_factor=4), subject.data, waiting)
    if subject.manifest.runs_on_device and subject.manifest.device != "mps" and not loader.pins_memory:
        yield giving(pin_memory=True)


def _why_no_workers(subject: ScriptSubject) -> Note | None:
    assert subject.loading
    if subject.loading.loader.is_stream:
        return notes.workers_would_repeat_data()
    has_no_gain = subject.loading.is_known and subject.loading.gain_us < 0.01 * subject.loading.step_us
    return notes.no_core_for_workers(subject.loading.cores) if has_no_gain else None


def _precision(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    manifest, share = subject.manifest, subject.matmuls + subject.convolutions
    line, device = usage.lines.get(Role.MIXED_PRECISION), "cuda" if manifest.device == "rocm" else manifest.device
    of_autocast: dict[str, Any] = {"effect": Effect.PRECISION, "families": frozenset(["precision"])}
    if usage.mixed_type:
        edit = Edit(line, "Give this autocast enabled=False, and any other.")
        yield ScriptIdea("autocast off", {names.AUTOCAST_TYPE: None}, (edit,), **of_autocast)
        if usage.mixed_type == "float16" and "bfloat16" in subject.faster_types:
            edit = Edit(line, "Give this autocast dtype=torch.bfloat16, and any other.")
            yield ScriptIdea("autocast in bfloat16", {names.AUTOCAST_TYPE: "bfloat16"}, (edit,), **of_autocast)
        return
    if subject.precision not in ("float32", "tf32"):
        return
    text = f'Put the forward pass and the loss under: with torch.autocast("{device}", dtype=torch.bfloat16):'
    edit = Edit(usage.lines.get(Role.MODEL_CALL), text)
    idea = ScriptIdea("autocast in bfloat16", {names.AUTOCAST: "bfloat16"}, (edit,), **of_autocast)
    is_unknown = manifest.runs_on_device and not subject.faster_types
    if "bfloat16" not in subject.faster_types and not is_unknown and not _is_unknown_cpu(subject):
        idea = replace(idea, why_not=notes.device_lacks_type("bfloat16"))
    yield _unless_small(idea, share, "matmuls and convolutions") if not idea.why_not else idea
    if device == "cuda" and names.TF32 not in usage.switches:
        edit = Edit(None, 'Add: torch.set_float32_matmul_precision("high")')
        yield _unless_small(ScriptIdea("TF32", {names.TF32: True}, (edit,), **of_autocast), subject.matmuls, "matmuls")


def _is_unknown_cpu(subject: ScriptSubject) -> bool:
    machine = subject.manifest.machine
    return not subject.manifest.runs_on_device and (machine is None or machine.fast_types is None)


def _optimizer(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    line = usage.lines.get(Role.OPTIMIZER)
    if usage.can_fuse and usage.optimizer in FUSED_OPTIMIZERS and line:
        edit = Edit(line, f"Give this {usage.optimizer} fused=True, and no foreach.")
        changes = {names.FUSED: {"optimizer": usage.optimizer, "line": line}}
        idea = ScriptIdea("fused optimizer", changes, (edit,), Effect.ROUNDING)
        # A device's optimizer may take little of its time, and much of the host's.
        yield idea if subject.manifest.runs_on_device else _unless_small(idea, subject.optimizer, "the optimizer")


def _threads(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    manifest = subject.manifest
    cores, threads = manifest.machine and manifest.machine.cores, manifest.threads
    if manifest.runs_on_device or not cores or not threads:
        return
    counts = {cores} if threads > cores else {max(1, threads // 2), cores if 2 * threads <= cores else threads}
    for count in sorted(counts - {threads}, reverse=True):
        yield _with_threads(count, usage)


def _with_threads(count: int, usage: Usage) -> ScriptIdea:
    line = usage.lines.get(Role.THREADS)
    edit = Edit(line, f"{'Change it to' if line else 'Add'}: torch.set_num_threads({count})")
    name = f"{count} thread{'s' * (count > 1)}"
    return ScriptIdea(name, {names.THREADS: count}, (edit,), Effect.ROUNDING, families=frozenset(["threads"]))


def _convolutions(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    if not subject.convolutions:
        return
    if not subject.manifest.channels_last and 0 < len(usage.models) <= MOST_MODELS:
        edit = _before_loop(usage, "{}.to(memory_format=torch.channels_last)")
        idea = ScriptIdea("channels-last", {names.CHANNELS_LAST: True}, (edit,), Effect.ROUNDING, subject.model_draws)
        yield _unless_small(idea, subject.convolutions, "convolutions")
    if subject.manifest.device in ("cuda", "rocm") and names.CUDNN_BENCHMARK not in usage.switches:
        edit = Edit(None, "Add: torch.backends.cudnn.benchmark = True")
        idea = ScriptIdea("cudnn.benchmark", {names.CUDNN_BENCHMARK: True}, (edit,), Effect.ROUNDING)
        yield _unless_small(idea, subject.convolutions, "convolutions")


def _compiling(subject: ScriptSubject, usage: Usage) -> Iterator[ScriptIdea]:
    if subject.manifest.compilation is None and 0 < len(usage.models) <= MOST_MODELS:
        changes, edit = {names.COMPILE: {"model_draws": subject.model_draws}}, _before_loop(usage, "{}.compile()")
        idea = ScriptIdea("torch.compile", changes, (edit,), Effect.ROUNDING, subject.model_draws, compiles=True)
        yield _unless_small(idea, subject.in_models, "the models")


def _before_loop(usage: Usage, statement: str) -> Edit:
    statements = "; ".join(statement.format(name) for name in usage.models)
    return Edit(usage.lines.get(Role.MODEL_CALL), f"Before the loop that has this line, add: {statements}")
