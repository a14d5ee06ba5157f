"""Findings about a step as a whole: threads, data, the user's code, the optimizer, an idle device and communication."""

from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.messages import IN_WORKERS, LOADER_START, QUEUE_GET, UNNAMED, RangeKind, Role, Threads
from layerprof_probe.protocol.note_kinds import calls_return_early, model_not_seen

from ..._costs.roof import bandwidth
from ..._model.kernel_names import SYNC
from ..._model.schema import LayerKind, SpanKind
from ..._model.situation import Advice
from ..._model.topics import FindingKind, Missing
from ..._runtimes import runtime
from ..measures import device
from ..measures.contents import lacks
from ..measures.pauses import PAUSE_US, host_pauses_us
from ..measures.times import counted_steps
from ..tables.collectives import clock_offsets, most_exposed, straggler
from ..tables.idle import idle_times
from ..tables.ranges import range_times
from ..text import advice, evidence, missing
from .diagnosis import (
    LEAST_PCT,
    QUEUED_PCT,
    REMAINDER_PCT,
    Diagnosis,
    by_time,
    most_time,
    slowest,
    total_us,
)
from .loading import loading

#: Shares of a step, in percent. A profiler's own cost leaves a device idle too, so that needs more.
WAITING_PCT = 10
OPTIMIZER_PCT, FUSED_PCT = 25, 8
HOST_BOUND_PCT = 30
#: Where the device is idle for most of a step, a smaller part of that is worth naming.
MOSTLY_IDLE_PCT, PART_OF_IDLE_PCT = 50, 20
#: Workers that persist must still make an epoch's first batch.
KEPT_WORKERS_SHARE = 0.7
#: A fused Adam reads four values for each weight and writes three, and takes at least this share of the unfused time.
FUSED_PASSES, FUSED_SHARE = 7, 0.3
#: Less of the user's code than this may go unnamed only because samples are too few.
UNNAMED_US, UNNAMED_PCT = 5000, 20
LIVE_HOST_BOUND_PCT = 20
#: So many functions are named for the time that is in no layer.
MOST_SUSPECTS = 3
_LINE = pl.coalesce("hottest_line", "location")


def too_many_threads(diagnosis: Diagnosis) -> None:
    """Threads that wait for each other's cores slow every layer, so nothing else can be read from such a profile."""
    manifest, layers = diagnosis.manifest, diagnosis.layers
    if manifest.runs_on_device or not manifest.threads or not manifest.machine or not manifest.machine.cores:
        return
    ranks_share_cores = manifest.is_script and diagnosis.summary.ranks == manifest.world_size
    ranks = diagnosis.summary.ranks if ranks_share_cores else 1
    cores = max(1, manifest.machine.cores // ranks)
    if manifest.threads <= cores:
        return
    roof_us = float((layers["duration_us"] * layers["pct_of_roof"].clip(0, 100)).sum()) / 100
    cost_us = diagnosis.time_us(layers) - roof_us / diagnosis.overlap
    seen = evidence.more_threads_than_cores(manifest.threads, cores, ranks)
    remedy = advice.for_threads(diagnosis.recording, cores)
    diagnosis.claim(FindingKind.TOO_MANY_THREADS, seen, cost_us, layers, advice=remedy)


def anomaly_detection(diagnosis: Diagnosis) -> None:
    """Its cost is in every layer and between them, so only the models' whole time bounds it."""
    if Role.ANOMALY_DETECTION in diagnosis.situation.usage.lines:
        kind = FindingKind.ANOMALY_DETECTION
        cost_us = diagnosis.take_framework_time() + diagnosis.time_us(diagnosis.layers)
        remedy = diagnosis.advice(kind, diagnosis.layers.clear())
        diagnosis.add(kind, evidence.checks_every_gradient(), remedy, [], diagnosis.pct(cost_us), cost_us)


def outside_models(diagnosis: Diagnosis) -> None:
    """The host's time costs nothing while a device is busy, so in a trace the idle time tells. A script's ranges have
    only the time for which they kept the device idle."""
    if diagnosis.manifest.on_accelerator and not diagnosis.manifest.is_script:
        return
    is_model_unseen = any(note.is_a(model_not_seen) for note in diagnosis.manifest.notes)
    ranges = range_times(diagnosis.recording)
    timed = ranges.drop_nulls("self_us").select("name", "kind", "self_us", _LINE)
    for name, kind, self_us, location in timed.rows():
        pct, inner = diagnosis.pct(self_us), _main_child(ranges, name, self_us)
        if kind == RangeKind.DATA:
            # What is sampled in the wait for a queue only takes from it.
            inner = None if name == QUEUE_GET else inner
            in_workers = ranges.filter(within=IN_WORKERS)["duration_us"]
            if len(in_workers) and name != LOADER_START:
                inner = _main_child(ranges, IN_WORKERS, max(in_workers))
            line = ranges.filter(pl.col("name") == (inner or "")).select(_LINE.first()).item()
            in_threads = (diagnosis.manifest.other_threads or Threads()).loading
            if not inner and in_threads and in_threads.share > 0.5:
                inner, line = in_threads.function, in_threads.location
            seen = evidence.host_waits_for_data(pct, diagnosis.basis, name, inner)
            costs = loading(diagnosis.recording) if name not in (LOADER_START, QUEUE_GET) else None
            situation = replace(diagnosis.situation, types=[name], loading=costs, slow_function=inner)
            remedy = advice.for_finding(diagnosis.recording, FindingKind.WAITING_FOR_DATA, situation)
            gain_us = costs.gain_us if costs else KEPT_WORKERS_SHARE * self_us
            diagnosis.claim(FindingKind.WAITING_FOR_DATA, seen, self_us, None, WAITING_PCT, remedy, gain_us, line)
        elif name == UNNAMED and diagnosis.manifest.is_script and self_us > UNNAMED_US and not is_model_unseen:
            seen = evidence.time_in_unnamed_code(pct, diagnosis.basis, diagnosis.manifest.upper_bounds)
            remedy = advice.to_mark_ranges(diagnosis.recording)
            diagnosis.claim(FindingKind.SLOW_CODE, seen, self_us, None, UNNAMED_PCT, remedy)
        elif name != UNNAMED and not is_model_unseen:
            if diagnosis.manifest.upper_bounds:
                seen = evidence.time_outside_models_on_device(pct, diagnosis.basis, name)
                diagnosis.claim(FindingKind.SLOW_CODE, seen, self_us, None, WAITING_PCT, advice.WAIT_AFTER_EACH_PART)
            else:
                seen = evidence.time_in_range(pct, diagnosis.basis, name, location, inner)
                situation = replace(diagnosis.situation, slow_function=name, slow_location=location or "")
                remedy = advice.for_finding(diagnosis.recording, FindingKind.SLOW_CODE, situation)
                diagnosis.claim(FindingKind.SLOW_CODE, seen, self_us, None, WAITING_PCT, remedy, location=location)


def hidden_code(diagnosis: Diagnosis) -> None:
    """The code that queued work hides may queue work of its own and, on a CPU, still takes cores."""
    if diagnosis.summary.layer_sum_us is None:
        return
    seen = evidence.time_in_eager_operations(min(100, diagnosis.pct(diagnosis.eager_us)), diagnosis.basis)
    is_named = diagnosis.claim(FindingKind.SLOW_CODE, seen, diagnosis.eager_us, advice=advice.JIT_EAGER_OPERATIONS)
    is_queued = any(note.is_a(calls_return_early) for note in diagnosis.manifest.notes)
    if not is_queued or diagnosis.manifest.runs_on_device or not diagnosis.summary.layer_sum_us:
        return
    ranges = range_times(diagnosis.recording).filter(pl.col("within").is_null(), pl.col("kind") != RangeKind.DATA)
    hidden = ranges.with_columns(hidden_us=pl.col("host_us") - pl.col("duration_us")).filter(pl.col("hidden_us") > 0)
    missing_us = (diagnosis.summary.unattributed_us or 0) - (diagnosis.eager_us if is_named else 0)
    if diagnosis.pct(missing_us) >= REMAINDER_PCT:
        names = hidden.top_k(MOST_SUSPECTS, by="hidden_us")["name"].to_list()
        seen = evidence.time_beside_queued_work(diagnosis.pct(missing_us), diagnosis.basis, names)
        diagnosis.claim(FindingKind.SLOW_CODE, seen, missing_us, None, REMAINDER_PCT, advice.WAIT_AFTER_EACH_PART)


def pauses(diagnosis: Diagnosis) -> None:
    """A trace's long gaps are the user's own code, and no part of the cost of calling its layers."""
    if diagnosis.manifest.is_live or diagnosis.pct(diagnosis.framework_us) < WAITING_PCT:
        return
    cost_us = min(diagnosis.framework_us, host_pauses_us(diagnosis.recording))
    seen = evidence.time_between_operators(diagnosis.pct(cost_us), diagnosis.basis)
    remedy = advice.to_mark_ranges(diagnosis.recording)
    if diagnosis.claim(FindingKind.SLOW_CODE, seen, cost_us, least_pct=WAITING_PCT, advice=remedy):
        diagnosis.framework_us -= cost_us


def _main_child(ranges: pl.DataFrame, name: str, self_us: float) -> str | None:
    """The range within another that has most of its time, if any has."""
    children = ranges.filter(pl.col("duration_us") > self_us / 2, within=name)
    if not children.height:
        return None
    # Of those that have the same time, a function says more than a line, and one that is called more than its caller.
    innermost = children.filter(pl.col("duration_us") <= 1.05 * pl.col("duration_us").min())
    is_line = pl.col("location").str.ends_with(pl.col("name"))
    return str(innermost.sort(is_line, pl.col("name").str.ends_with("__"), "duration_us")["name"][0])


def data_in_totals(diagnosis: Diagnosis) -> None:
    """A printed summary has no step, so the wait can be held only against the layers' time."""
    wait_us, layers_us = diagnosis.summary.data_us or 0, total_us(diagnosis.all_layers)
    pct = 100 * wait_us / ((wait_us + layers_us) or 1)
    if pct >= WAITING_PCT:
        seen = evidence.totals_wait_for_data(wait_us, layers_us, diagnosis.manifest.on_accelerator)
        remedy = diagnosis.advice(FindingKind.WAITING_FOR_DATA, diagnosis.layers.clear())
        diagnosis.add(FindingKind.WAITING_FOR_DATA, seen, remedy, [], pct, wait_us)


def data_in_graph(diagnosis: Diagnosis) -> None:
    """A graph may fetch its own batches, and then the wait for them is one of its nodes."""
    if pattern := runtime(diagnosis.manifest.runtime).data_operators:
        waits = diagnosis.layers.filter(pl.col("type").str.contains(pattern))
        seen = evidence.host_waits_for_data(diagnosis.pct_of(waits), diagnosis.basis, "input pipeline", None)
        diagnosis.claim(FindingKind.WAITING_FOR_DATA, seen, diagnosis.time_us(waits), waits, WAITING_PCT)


def optimizer(diagnosis: Diagnosis) -> None:
    """A dense update reads and writes every row of an embedding, however few of them the batch used."""
    layers = diagnosis.layers.filter(phase="optimizer")
    pct = diagnosis.pct(diagnosis.time_us(layers))
    if pct < FUSED_PCT:
        return
    remedy = diagnosis.advice(FindingKind.SLOW_OPTIMIZER, layers)
    if pct < OPTIMIZER_PCT and not remedy.has_known_gain:
        return
    gain_us = _gain_of_fusing(diagnosis, diagnosis.time_us(layers))
    seen = evidence.time_in_optimizer(pct, diagnosis.basis, diagnosis.situation.trains_unused_rows)
    if diagnosis.situation.trains_unused_rows:
        layers = pl.concat([layers, diagnosis.layers.filter(phase="backward", category="embedding")])
    diagnosis.claim(FindingKind.SLOW_OPTIMIZER, seen, diagnosis.time_us(layers), layers, LEAST_PCT, remedy, gain_us)


def _gain_of_fusing(diagnosis: Diagnosis, time_us: float) -> float | None:
    limits = diagnosis.manifest.peaks
    weights = int(diagnosis.all_layers.filter(phase="forward")["parameter_bytes"].sum())
    if diagnosis.manifest.runs_on_device or not limits or not limits.bytes_per_s:
        return None
    rate = pl.select(bandwidth(limits, pl.lit(4 * weights))).item()
    return time_us - min(max(FUSED_SHARE * time_us, 1e6 * FUSED_PASSES * weights / rate), (1 - FUSED_SHARE) * time_us)


def dense_gradients(diagnosis: Diagnosis) -> None:
    """With a quick optimizer, most of the cost of an embedding's unused rows is in making their gradient."""
    gradients = diagnosis.layers.filter(phase="backward", category="embedding")
    if not gradients.height or not diagnosis.situation.trains_unused_rows:
        return
    layers = pl.concat([gradients, diagnosis.layers.filter(phase="optimizer")])
    cost_us = diagnosis.time_us(layers)
    seen = evidence.time_in_dense_gradients(diagnosis.pct(cost_us), diagnosis.basis)
    diagnosis.claim(FindingKind.DENSE_GRADIENTS, seen, cost_us, layers, OPTIMIZER_PCT)


def leave_out_optimizer(diagnosis: Diagnosis) -> None:
    """The later rules advise changes to the model, which do not reach the update of its weights."""
    diagnosis.layers = diagnosis.layers.filter(pl.col("phase").ne_missing("optimizer"))


def idle_device(diagnosis: Diagnosis) -> None:
    """Only time in which the next launch had not begun is the host's fault."""
    idle_us = diagnosis.summary.framework_us or 0
    if not device.has_device_clock(diagnosis.recording) or diagnosis.pct(idle_us) < WAITING_PCT:
        return
    gaps = _unclaimed_gaps(diagnosis, idle_us)

    for_data = gaps.filter(cause="data")
    seen = evidence.idle_for_data(diagnosis.pct(total_us(for_data)), diagnosis.basis, most_time(for_data, "range"))
    diagnosis.claim(FindingKind.WAITING_FOR_DATA, seen, total_us(for_data), least_pct=WAITING_PCT)

    in_syncs = gaps.filter(cause="sync", is_pause=True)
    if (waiting_pct := diagnosis.pct(total_us(in_syncs))) >= QUEUED_PCT:
        seen = evidence.idle_while_host_waits(waiting_pct, diagnosis.basis, most_time(in_syncs, "sync"))
        diagnosis.add(FindingKind.WHERE_THE_TIME_IS, seen, advice.RUNTIME_HOLDS_WORK, [], waiting_pct)
        gaps = gaps.filter(pl.col("cause") != "sync")

    after_syncs = gaps.filter(pl.col("cause").is_in(["host", "sync"])).drop_nulls("sync")
    cost_us, sync_calls = total_us(after_syncs), by_time(after_syncs, "sync")[:3]
    seen = evidence.idle_after_syncs(diagnosis.pct(cost_us), diagnosis.basis, sync_calls, _main(after_syncs, "range"))
    syncs_are_claimed = diagnosis.claim(FindingKind.SYNCS, seen, cost_us, least_pct=WAITING_PCT)

    for_host = gaps.filter(cause="host")
    is_mostly_idle = diagnosis.pct(total_us(gaps)) >= MOSTLY_IDLE_PCT
    # A trace's idle time includes the profiler's cost, and a live run's does not.
    least_pct = LIVE_HOST_BOUND_PCT if diagnosis.manifest.is_live else HOST_BOUND_PCT
    if diagnosis.pct(total_us(for_host)) >= (PART_OF_IDLE_PCT if is_mostly_idle else least_pct):
        _host_bound(diagnosis, for_host.filter(pl.col("sync").is_null()) if syncs_are_claimed else for_host)

    queued_pct = diagnosis.pct(total_us(gaps.filter(cause="queued", is_pause=True)))
    if queued_pct >= QUEUED_PCT and not diagnosis.is_one_traced_step:
        seen = evidence.idle_with_work_queued(queued_pct, diagnosis.basis)
        diagnosis.add(FindingKind.WHERE_THE_TIME_IS, seen, advice.WORK_IS_QUEUED, [], queued_pct)


def _unclaimed_gaps(diagnosis: Diagnosis, idle_us: float) -> pl.DataFrame:
    gaps = idle_times(diagnosis.recording)
    if diagnosis.manifest.is_script:
        gaps = gaps.filter(pl.col("cause") != "data")
    # Where there are plain steps, the profiler's own cost is no part of their idle time.
    scale = min(1, idle_us / (total_us(gaps) or 1))
    if diagnosis.straggler is not None:
        # Its own idle time is what the others wait for, and is counted there.
        gaps = gaps.filter(pl.col("rank") != diagnosis.straggler)
        scale *= diagnosis.summary.ranks / (diagnosis.summary.ranks - 1)
    return gaps.with_columns(pl.col("duration_us") * scale)


def _host_bound(diagnosis: Diagnosis, gaps: pl.DataFrame) -> None:
    """Many short gaps come of launching, which graphs cure. A few long ones are other work of the host's."""
    cost_us, pauses = total_us(gaps), gaps.filter("is_pause")
    pct = diagnosis.pct(cost_us)
    if pct < LEAST_PCT:
        return
    holding = _holding_the_host(diagnosis, cost_us)
    if 2 * total_us(pauses) > cost_us and holding.height and not _main(pauses, "operator"):
        name, host_us = holding.select("name", "host_us").row(0)
        seen = evidence.idle_for_a_layers_code(pct, diagnosis.basis, name, host_us)
        remedy, layers = advice.CODE_IN_LAYER, slowest(holding)
    elif 2 * total_us(pauses) > cost_us:
        operator = _main(pauses, "operator")
        operator_us = total_us(pauses.filter(pl.col("operator") == (operator or "")))
        seen = evidence.idle_before_launches(
            pct, diagnosis.basis, _main(gaps, "range"), PAUSE_US // 1000, operator, operator_us
        )
        remedy = advice.for_pauses(diagnosis.recording, diagnosis.is_one_traced_step, _main(pauses, "range"), operator)
        if Missing.OPERATORS in lacks(diagnosis.recording):
            # Whatever the host does then, such as waiting for data, would be a finding of another kind.
            diagnosis.add(
                FindingKind.WHERE_THE_TIME_IS, seen, Advice(missing.remedy(diagnosis.recording)), [], pct, cost_us
            )
            return
        layers = []
    else:
        seen = evidence.idle_before_launches(pct, diagnosis.basis, _main(gaps, "range"), None, None, 0)
        remedy = diagnosis.advice(FindingKind.HOST_BOUND, diagnosis.layers.clear())
        layers = slowest(diagnosis.all_layers.with_columns(duration_us="host_us"))[:5]
    cost_us = min(cost_us, diagnosis.step_us)
    diagnosis.add(FindingKind.HOST_BOUND, seen, remedy, layers, diagnosis.pct(cost_us), cost_us)


def _holding_the_host(diagnosis: Diagnosis, idle_us: float) -> pl.DataFrame:
    """The module of a live run, if any, in which the host works for about as long as the device is idle."""
    if not diagnosis.manifest.is_live:
        return diagnosis.all_layers.clear()
    # A module that synchronises may have waited for all of the device's work.
    wait_us = pl.when(diagnosis.running(SYNC, SpanKind.LAUNCH)).then(total_us(diagnosis.all_layers)).otherwise(0)
    modules = diagnosis.all_layers.filter(kind=LayerKind.MODULE).with_columns(pl.col("host_us") - wait_us)
    return modules.filter(pl.col("host_us") >= 0.8 * idle_us).top_k(1, by="host_us")


def _main(gaps: pl.DataFrame, column: str) -> str | None:
    """The range or operator that has most of the gaps' time, if any has."""
    name = most_time(gaps, column)
    return name if name and 2 * total_us(gaps.filter(pl.col(column) == name)) > total_us(gaps) else None


def communication(diagnosis: Diagnosis) -> None:
    """A collective's own time may be hidden behind other work, so it is no other finding's."""
    collectives = diagnosis.layers.filter(category="communication")
    diagnosis.layers = diagnosis.layers.filter(pl.col("category") != "communication")
    exposed_us, ranks = _exposed_us(diagnosis, collectives), diagnosis.summary.ranks
    if last := straggler(diagnosis.recording):
        wait_us = min(last.wait_us, exposed_us * ranks / (ranks - 1))
        idle_pct, waits_for_data = _idleness_of(diagnosis, last.rank)
        seen = evidence.ranks_wait_for_one(
            diagnosis.pct(wait_us),
            diagnosis.basis,
            last.rank,
            idle_pct,
            waits_for_data,
            _lateness_us(diagnosis, last.rank, wait_us),
            diagnosis.summary.steps <= ranks,
        )
        remedy = advice.for_straggler(last.rank)
        if diagnosis.claim(FindingKind.STRAGGLER, seen, wait_us, least_pct=WAITING_PCT, advice=remedy):
            exposed_us -= wait_us * (1 - 1 / ranks)
            diagnosis.straggler = last.rank
    seen = evidence.collectives_run_alone(diagnosis.pct(exposed_us), diagnosis.basis, ranks, diagnosis.straggler)
    if diagnosis.pct(exposed_us) >= WAITING_PCT:
        situation = replace(diagnosis.situation, types=most_exposed(diagnosis.recording))
        remedy = advice.for_finding(diagnosis.recording, FindingKind.EXPOSED_COMMUNICATION, situation)
        diagnosis.claim(FindingKind.EXPOSED_COMMUNICATION, seen, exposed_us, collectives, WAITING_PCT, remedy)


def _exposed_us(diagnosis: Diagnosis, collectives: pl.DataFrame) -> float:
    if device.has_device_clock(diagnosis.recording):
        return device.device_steps(diagnosis.recording).select(pl.col("exposed_communication_us").mean()).item() or 0
    # On a CPU they run in threads of their own, and the step waits for what does not fit beside its layers.
    other_work_us = total_us(diagnosis.layers) + (diagnosis.summary.data_us or 0) + (diagnosis.summary.code_us or 0)
    return min(total_us(collectives), diagnosis.step_us - other_work_us)


def _idleness_of(diagnosis: Diagnosis, rank: int) -> tuple[float | None, bool]:
    """The share of its own step that a rank's device is idle, if above the mean, and whether it waits for data."""
    if not device.has_device_clock(diagnosis.recording):
        return None, False
    gaps = idle_times(diagnosis.recording).filter(pl.col("cause") != "queued")
    of_rank = gaps.filter(rank=rank)
    # Each rank's times are weighted as one part of the mean over ranks.
    idle_us = total_us(of_rank) * diagnosis.summary.ranks
    if diagnosis.pct(idle_us - total_us(gaps)) < LEAST_PCT:
        return None, False
    own_step_us = device.device_steps(diagnosis.recording).filter(rank=rank).select(pl.col("traced_us").mean()).item()
    return min(100, 100 * idle_us / own_step_us), most_time(of_rank, "cause") == "data"


def _lateness_us(diagnosis: Diagnosis, rank: int, wait_us: float) -> float | None:
    """How long after the first rank it begins a step, if that is most of the wait."""
    steps = counted_steps(diagnosis.recording).with_columns(turn=pl.int_range(pl.len()).over("rank"))
    steps = steps.join(clock_offsets(diagnosis.recording), on="rank")
    steps = steps.with_columns(pl.col("start_ns") - pl.col("offset_ns"))
    late = steps.with_columns(late_us=(pl.col("start_ns") - pl.col("start_ns").min().over("turn")) / 1000)
    late_us = late.filter(rank=rank).select(pl.col("late_us").mean()).item() or 0
    return late_us if not diagnosis.manifest.is_live and wait_us / 2 < late_us < 2 * wait_us else None
