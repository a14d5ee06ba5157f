"""Findings about a step as a whole: threads, data, the user's code, the optimizer, an idle device and communication."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.messages import UNNAMED, RangeKind
from layerprof_probe.script.results import NO_FORWARD

from ..._model.topics import Missing
from ..._runtimes import runtime
from ..tables import device
from ..tables.collectives import straggler
from ..tables.idle import PAUSE_US, idle_times
from ..tables.ranges import range_times
from ..text.remedies import how_to_capture
from .case import LEAST_PCT, QUEUED_PCT, Case, Finding, by_time, main, names

#: Shares of a step, in percent. A profiler's own cost leaves a device idle too, so that needs more.
WAITING_PCT, OPTIMIZER_PCT, HOST_BOUND_PCT = 10, 25, 30
PREFETCH = "Load the next batch in other processes, while the model runs."
SPEED_UP = "Do it less often, do it once and keep the result, do it for a whole batch, or move it to the data workers."


def too_many_threads(case: Case) -> Iterator[Finding]:
    """Threads that wait for each other's cores slow every layer, so nothing else can be read from such a profile."""
    threads, stated = case.manifest.threads or 0, case.manifest.machine and case.manifest.machine.cores
    ranks = case.figures.ranks if case.manifest.is_script and case.figures.ranks == case.manifest.world_size else 1
    if case.manifest.on_accelerator or not stated or threads <= (cores := max(1, stated // ranks)):
        return
    roof_us = float((case.layers["duration_us"] * case.layers["pct_of_roof"].clip(0, 100)).sum()) / 100
    cost = case.time_us(case.layers) - roof_us / case.overlap
    each = f" for each of {ranks} ranks" if ranks > 1 else ""
    evidence = f"It ran on {threads} threads, and the machine has {plural(cores, 'core')}{each}."
    advice = runtime(case.manifest.runtime).remedies.get("too many threads", "Use {cores} threads.").format(cores=cores)
    for found in case.claim("too many threads", evidence, "", cost, case.layers):
        yield replace(found, advice=advice + case.trial("--with", f"threads={cores}"))


def outside_models(case: Case) -> Iterator[Finding]:
    """The host's time costs nothing while a device is busy, so there the idle time tells."""
    if case.manifest.on_accelerator:
        return
    is_model_unseen = any(note.text == NO_FORWARD for note in case.manifest.notes)
    rows = range_times(case.recording)
    for name, kind, own, location in rows.drop_nulls("self_us").select("name", "kind", "self_us", "location").rows():
        within = rows.filter(within=name).sort("duration_us").select("name", "duration_us").rows()[-1:]
        most = "".join(f", mostly in {inner}" for inner, time in within if time > own / 2)
        if kind == RangeKind.DATA:
            evidence = f"{case.share(own)} waits for the {name}{most}."
            yield from case.claim("waiting for data", evidence, PREFETCH, own, least_pct=WAITING_PCT)
        elif name != UNNAMED and not is_model_unseen:
            evidence = f"{case.share(own)} is in {name}{f' ({location})' if location else ''}{most}, and in no layer."
            yield from case.claim("slow code", evidence, SPEED_UP, own, least_pct=WAITING_PCT)


def optimizer(case: Case) -> Iterator[Finding]:
    """A dense update reads and writes every row of an embedding, however few of them the batch used."""
    found = case.layers.filter(phase="optimizer")
    if case.pct(case.time_us(found)) < OPTIMIZER_PCT:
        return
    evidence = f"{case.share(case.time_us(found))} is the optimizer's update of the weights."
    if case.situation.trains_unused_rows:
        evidence += " Most of those are in embeddings, of which a batch uses few rows."
        found = pl.concat([found, case.layers.filter(phase="backward", category="embedding")])
    advice = "Update less often, with a larger batch or by accumulating gradients, or train fewer weights."
    yield from case.claim("slow optimizer", evidence, advice, case.time_us(found), found)


def dense_gradients(case: Case) -> Iterator[Finding]:
    """With a quick optimizer, most of the cost of an embedding's unused rows is in making their gradient."""
    gradients = case.layers.filter(phase="backward", category="embedding")
    if not gradients.height or not case.situation.trains_unused_rows:
        return
    found = pl.concat([gradients, case.layers.filter(phase="optimizer")])
    cost = case.time_us(found)
    evidence = f"{case.share(cost)} makes and applies gradients for whole embeddings, of which a batch uses few rows."
    advice = "Use sparse gradients, which hold only the rows in use."
    yield from case.claim("dense gradients", evidence, advice, cost, found, OPTIMIZER_PCT)


def idle_device(case: Case) -> Iterator[Finding]:
    """Only time in which the next launch had not begun is the host's fault."""
    if not device.has_device_clock(case.recording) or case.pct(case.figures.framework_us or 0) < WAITING_PCT:
        return
    causes = idle_times(case.recording)
    # Where there are plain steps, the profiler's own cost is no part of their idle time.
    kept = min(1, (case.figures.framework_us or 0) / (float(causes["duration_us"].sum()) or 1))
    if case.straggler is not None:
        # Its own idle time is what the others wait for, and is counted there.
        causes = causes.filter(pl.col("rank") != case.straggler)
        kept *= case.figures.ranks / (case.figures.ranks - 1)
    causes = causes.with_columns(pl.col("duration_us") * kept)
    data, late = causes.filter(cause="data"), causes.filter(pl.col("cause").is_in(["host", "sync"]))
    cost = float(data["duration_us"].sum())
    evidence = f"The device is idle for {case.share(cost)}, while the host waits for the {main(data, 'range')}."
    yield from case.claim("waiting for data", evidence, PREFETCH, cost, least_pct=WAITING_PCT)

    is_host_bound = case.pct(float(causes.filter(cause="host")["duration_us"].sum())) >= HOST_BOUND_PCT
    synced = late.drop_nulls("sync")
    cost, where = float(synced["duration_us"].sum()), ", ".join(by_time(synced, "sync")[:3])
    evidence = (
        f"The device is idle for {case.share(cost)} after the host has waited for it, in {where}{_range(synced)}."
    )
    advice = "Keep values on the device, and read them back less often."
    for found in case.claim("syncs", evidence, advice, cost, least_pct=WAITING_PCT):
        late = late.filter(pl.col("sync").is_null())
        yield found

    if is_host_bound:
        yield from _host_bound(case, late.filter(cause="host"))

    queued = float(causes.filter(cause="queued", is_pause=True)["duration_us"].sum())
    if case.pct(queued) >= QUEUED_PCT and not case.is_one_traced_step:
        evidence = f"For {case.share(queued)} the device has work queued, and runs nothing that this source shows."
        advice = "It cannot tell why. Check whether another process uses the device, and record with Nsight Systems."
        yield Finding("where the time is", [], evidence, advice, case.pct(queued))


def _host_bound(case: Case, late: pl.DataFrame) -> Iterator[Finding]:
    """Many short gaps come of launching, which graphs cure. A few long ones are other work of the host's."""
    cost, pauses = float(late["duration_us"].sum()), late.filter("is_pause")
    evidence = f"The device is idle for {case.share(cost)}, before the host has launched its next work{_range(late)}."
    advice = "Use a larger batch, or CUDA graphs."
    if case.situation.uses_graphs:
        advice = "Graphs are already in use. Use a larger batch, or shorten or overlap the host's work between them."
    slowest = names(case.all_layers.with_columns(duration_us="host_us"))[:5]
    for found in case.claim("host-bound", evidence, advice, cost):
        if 2 * float(pauses["duration_us"].sum()) <= cost:
            yield replace(found, layers=slowest)
        else:
            evidence += f" Most of that is pauses of over {PAUSE_US // 1000} ms, and not the cost of launching."
            yield replace(found, evidence=evidence, advice=_about_pauses(case, pauses))


def _about_pauses(case: Case, pauses: pl.DataFrame) -> str:
    find_out = how_to_capture(
        case.recording, Missing.RANGES, "Mark the parts of the loop as ranges, and record it again."
    )
    if case.is_one_traced_step:
        return f"They may be start-up or compilation, so record later steps. If they remain: {find_out}"
    if _range(pauses):
        return f"Look at the host's own code in {main(pauses, 'range')}. {SPEED_UP}"
    return f"This trace cannot tell what the host does then, such as loading data. {find_out}"


def _range(pieces: pl.DataFrame) -> str:
    name = main(pieces, "range")
    is_most = name and 2 * float(pieces.filter(range=name)["duration_us"].sum()) > float(pieces["duration_us"].sum())
    return f", mostly within {name}" if is_most else ""


def communication(case: Case) -> Iterator[Finding]:
    """A collective's own time may be hidden behind other work, so it is no other finding's."""
    collectives = case.layers.filter(category="communication")
    case.layers = case.layers.filter(pl.col("category") != "communication")
    if device.has_device_clock(case.recording):
        exposed = device.device_steps(case.recording).select(pl.col("exposed_communication_us").mean()).item() or 0
    else:
        # On a CPU they run in threads of their own, and the step waits for what does not fit beside its layers.
        others = case.time_us(case.layers) * case.overlap + (case.figures.data_us or 0) + (case.figures.code_us or 0)
        exposed = min(float(collectives["duration_us"].sum()), case.step_us - others)
    if last := straggler(case.recording):
        wait_us = min(last.wait_us, exposed * case.figures.ranks / (case.figures.ranks - 1))
        evidence = f"The other ranks wait for rank {last.rank} in collectives, for {case.share(wait_us)}."
        evidence += _idleness_of(case, last.rank)
        advice = f"Open rank {last.rank}'s file alone, and look for more data, a slower loader or a slower device."
        for found in case.claim("straggler", evidence, advice, wait_us, least_pct=WAITING_PCT):
            exposed -= wait_us * (1 - 1 / case.figures.ranks)
            case.straggler = last.rank
            yield found
    evidence = f"Collectives run with nothing beside them for {case.share(exposed)}."
    if case.figures.ranks == 1:
        evidence += " One rank's trace cannot tell how much of that is waiting for the others: give all of them."
    advice = "Overlap it with computation, or send less: less often, or in a lower precision."
    yield from case.claim("exposed communication", evidence, advice, exposed, collectives, WAITING_PCT)


def _idleness_of(case: Case, rank: int) -> str:
    if not device.has_device_clock(case.recording):
        return ""
    causes = idle_times(case.recording).filter(pl.col("cause") != "queued")
    own = causes.filter(rank=rank)
    # Each rank's times are weighted as one part of the mean over ranks.
    own_us = float(own["duration_us"].sum()) * case.figures.ranks
    if case.pct(own_us - float(causes["duration_us"].sum())) < LEAST_PCT:
        return ""
    waits_for = "data" if main(own, "cause") == "data" else "its host"
    return f" Its device is idle for {case.share(own_us)}, waiting for {waits_for}."
