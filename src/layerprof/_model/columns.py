"""Every column that a user sees, declared once. This drives types, formatting, tooltips and the reference page."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from .schema import Names, Shapes

#: How a column combines over rows. A "sum" with an unknown part is unknown; a "known sum" leaves such parts out.
Aggregate = Literal["sum", "known sum", "max"]

_LABELS = {
    "allocated_bytes": "Newly allocated",
    "layer_allocated_bytes": "Allocated, as XSP",
    "layer_allocator_name": "Allocator",
    "occurrence percentage (%)": "Share of layers",
    "duration percentage (%)": "Share of time",
    "allocated memory percentage (%)": "Share of memory",
    "flops": "FLOPs",
    "dram_bytes": "DRAM",
    "dram_read_bytes": "DRAM read",
    "dram_write_bytes": "DRAM written",
    "product_flops": "FLOPs in matmuls",
    "counted_flops": "Counted FLOPs",
    "gflops_per_s": "Rate",
    "gb_per_s": "Bandwidth",
    "bus_gb_per_s": "Bus bandwidth",
    "pct_of_roof": "Of the peak",
    "short_name": "Kernel",
    "parameter_bytes": "Parameters",
    "flops_coverage_pct": "FLOPs coverage",
    "layer_us": "In layers",
    "series_name": "Series",
    "series": "Series number",
    "source": "File",
    "delta_us": "Change",
    "a_us": "A",
    "b_us": "B",
    "memory_pct": "Share",
    "bytes_per_step": "Each step",
    "gain_us": "Expected gain",
    "cost_us": "At most",
    "step_pct": "Of a step",
    "loop_pct": "Of the loop",
    "a_bytes": "A allocates",
    "b_bytes": "B allocates",
    "a_flops": "A's FLOPs",
    "b_flops": "B's FLOPs",
    "delta_bytes": "Change in memory",
    "delta_flops": "Change in FLOPs",
    "adjusted_pct": "Change, less noise",
    "sqnr_db": "SQNR",
    "local_sqnr_db": "Local SQNR",
    "effect_db": "Effect",
    "top1_agreement_pct": "Top-1 agreement",
    "max_abs_error": "Largest error",
    "a_label": "A's label",
    "b_label": "B's label",
    "a_text": "A's text",
    "b_text": "B's text",
    "top1_low_pct": "Agreement, low",
    "top1_high_pct": "Agreement, high",
    "speedup": "Speed-up",
    "speedup_low": "Speed-up, low",
    "speedup_high": "Speed-up, high",
}


@dataclass(frozen=True)
class Column:
    name: str
    dtype: Any
    unit: str
    meaning: str
    aggregate: Aggregate | None = None

    @property
    def numeric(self) -> bool:
        return self.dtype in (pl.Int64, pl.Float64)

    @property
    def label(self) -> str:
        """The name in words, for where the unit is shown beside it."""
        words = re.sub(r"^layer_(?!us|sum)|_(us|bytes|pct|per_s)$| \(.*\)| percentage.*", "", self.name).replace(
            "_", " "
        )
        return _LABELS.get(self.name, words.capitalize())

    def combined(self) -> pl.Expr:
        values = pl.col(self.name)
        if self.aggregate == "max":
            return values.max()
        return pl.when(values.null_count() == 0).then(values.sum()) if self.aggregate == "sum" else known_sum(values)


def known_sum(values: pl.Expr) -> pl.Expr:
    """Polars sums nothing but nulls to 0, which would show an unknown as a figure."""
    return pl.when(values.count() > 0).then(values.sum())


def _text(name: str, meaning: str, dtype: Any = pl.String) -> Column:
    return Column(name, dtype, "", meaning)


def _count(name: str, meaning: str, aggregate: Aggregate | None = None) -> Column:
    return Column(name, pl.Int64, "", meaning, aggregate)


def _time(name: str, meaning: str, aggregate: Aggregate | None = None) -> Column:
    return Column(name, pl.Float64, "µs", meaning, aggregate)


def _bytes(name: str, meaning: str, aggregate: Aggregate | None = None) -> Column:
    return Column(name, pl.Int64, "bytes", meaning, aggregate)


def _percent(name: str, meaning: str, aggregate: Aggregate | None = None) -> Column:
    return Column(name, pl.Float64, "%", meaning, aggregate)


def _number(name: str, unit: str, meaning: str, aggregate: Aggregate | None = None) -> Column:
    return Column(name, pl.Float64, unit, meaning, aggregate)


_DECLARED = [
    # The profile
    _text("source", "The file that the row comes from, where SOURCE is a folder."),
    _text("model", "The model, as it was named."),
    _text("runtime", "The framework that ran the model."),
    _text("device", "cpu, or the kind of accelerator."),
    _text("host", "The name of the machine."),
    _count("batch_size", "The size of the inputs' first axis."),
    _count("threads", "The threads that the runtime could use within one operator."),
    _count("steps", "The steps that the layers' times come from (excluding warm-up)."),
    _count("processes", "The fresh processes that the measurement was repeated in."),
    _time("latency_us", "One step with no instrumentation. Unknown for a trace, whose steps are all instrumented."),
    _time("latency_low_us", "The low end of the latency's 95% interval."),
    _time("latency_high_us", "The high end of the latency's 95% interval."),
    _time("native_latency_us", "The latency of the model in the user's own form, where another had to be traced."),
    _time("traced_us", "One step while its layers were being timed."),
    _number("throughput_per_s", "/s", "The batch size over the latency."),
    _time("layer_sum_us", "The sum of the layers' times."),
    _time("framework_us", "Time in no layer or range: Python, dispatch, an idle accelerator, a trace's unmarked code."),
    _time("data_us", "The wait for a data loader."),
    _time("code_us", "The user's own code, outside models and data loaders."),
    _time("unattributed_us", "The latency less layers, framework time, data and the user's code. It may be negative."),
    _percent("explained_pct", "Layers, framework time, data and the user's code, as a share of the latency."),
    _number("overhead_ratio", "×", "A step while its layers were being timed, over the latency."),
    _time("timer_us", "The calibrated cost of the timers, which was subtracted from layers and framework time."),
    _bytes("peak_memory_bytes", "The most memory in use during a step (excluding weights and inputs)."),
    _percent("flops_coverage_pct", "The share of layer time whose FLOPs have a formula."),
    # Layers
    Column("index", pl.Int64, "id", "The layer's place in the order of execution."),
    _text("name", "The name of the row's subject. A layer's is its module path or its node's name."),
    _text("type", "The runtime's own name for the operation or the module."),
    _text("category", "The kind of work, under a name that all runtimes share."),
    _text("phase", "forward, backward, optimizer, prefill or decode."),
    _text("phases", "The phases that it ran in, longest first.", Names),
    _text("sources", "The original layers behind this one.", Names),
    _text("module", "The module that an exported or compiled model's node came from, such as blocks.3.up."),
    _text("inserted", "True where the runtime added the layer, such as a change of layout.", pl.Boolean),
    _text("runtime_name", "The runtime's name for the layer, where its optimiser replaced the user's."),
    _text("operators", "The operators that ran inside the layer, longest first.", Names),
    _text("kernels", "The kernels that the layer launched, longest first.", Names),
    _text("input_shapes", "The shapes of the input tensors.", Shapes),
    _text("output_shapes", "The shapes of the output tensors.", Shapes),
    _text("input_range", "Where its calls differ in shape: the least and the most of each axis of an input."),
    _text("dtype", "The element type of the first output."),
    _time("duration_us", "Time per step: on the device where an accelerator ran the model, else on the host.", "sum"),
    _time("low_us", "The low end of the duration's 95% interval."),
    _time("high_us", "The high end of the duration's 95% interval."),
    _time("raw_us", "The duration before the timer's calibrated cost was subtracted.", "sum"),
    _text("estimated", "True where the time comes from the operator pass, whose overhead is higher.", pl.Boolean),
    _text("inferred", "True where a graph replay's kernels are grouped by their names alone.", pl.Boolean),
    _percent("ran_pct", "The share of steps in which the layer ran. Its duration is weighted by this."),
    _percent("share_pct", "The share of the time of all layers or, for kernels, of all device work.", "sum"),
    _time("host_us", "Time on the host.", "known sum"),
    _time("device_us", "The summed time of the kernels, copies and memsets that it launched.", "known sum"),
    _bytes("output_bytes", "The size of the outputs, whether new or not.", "sum"),
    _bytes("allocated_bytes", "Newly allocated and still alive at the layer's end: 0 if it works in place.", "sum"),
    _bytes("peak_bytes", "The layer's highest use of memory above the level at its start.", "max"),
    _bytes("in_use_bytes", "In use at the layer's end (excluding weights and inputs).", "max"),
    _bytes(
        "retained_bytes",
        "Allocated by the layer and alive when its phase ends: results, caches, saved activations.",
        "sum",
    ),
    _bytes("live_at_peak_bytes", "Allocated by the layer and alive at the step's peak.", "sum"),
    _bytes("temp_bytes", "Allocated and freed within the layer.", "sum"),
    _bytes("persistent_bytes", "Allocated by the layer and kept beyond the step, such as a cache.", "sum"),
    _bytes("parameter_bytes", "The size of the weights. A tied weight counts once.", "known sum"),
    _text("allocator", "The allocator that the memory comes from."),
    _number(
        "flops",
        "FLOP",
        "Floating-point operations, from shapes; for a kernel, by counters. A multiply-add is 2.",
        "known sum",
    ),
    # Types, modules and operators
    _count("occurrences", "The layers of this type in a step.", "sum"),
    _count("depth", "The number of levels below the root of the name tree."),
    _count("calls", "The times it ran: per step for a module or a range, and otherwise in all.", "sum"),
    _time("layer_us", "The time of the layers beneath it, without framework time.", "sum"),
    *(
        _time(f"{phase}_us", f"The time of its layers or launches in the {phase} phase, if the profile has one.", "sum")
        for phase in ("forward", "backward", "optimizer", "prefill", "decode")
    ),
    _time("self_us", "Its time less that of its children: a module's framework time, a range's own code.", "sum"),
    _time("total_us", "The time of all its calls, children included.", "sum"),
    # The user's code
    _percent("step_pct", "The duration as a share of a step."),
    _text("sampled", "True where the time comes from sampling the stack, and not from a timer.", pl.Boolean),
    _text("within", "The range that a function was called in, whose own time includes it."),
    _text("location", "The line that calls a layer or an activity, that defines a function, or that advice is about."),
    _text(
        "hottest_line", "The line with most of a function's time. For a library's function, your line that calls it."
    ),
    _text("code", "The code at that line, with its strings masked and without its comment."),
    _percent("loop_pct", "The share of the recorded stretch of the loop.", "sum"),
    _text("function", "The function that most of its time is in, if one has that much."),
    # Kernels and devices
    _text(
        "kind",
        "kernel, copy or memset; for a range, data, range or function; in a loop, steps, calls, inner calls or rare; "
        "for a holder, weights, gradients, optimizer, activations, variable or other.",
    ),
    _text("short_name", "The kernel's name without its template arguments."),
    _text("layer", "The layer that launched it. A name in brackets says why there is none."),
    _text(
        "operator",
        "The operator; for a kernel, the innermost around its launch; for idle time, a slow one on the host.",
    ),
    _text("stream", "The device and stream that it ran on."),
    Column("rank", pl.Int64, "id", "The rank in a distributed job."),
    Column("step", pl.Int64, "id", "The step, counted from 0 on each rank."),
    _count("ranks", "The ranks that the profile holds. Per-step figures are means over them."),
    _time("start_us", "The start, from that of the profile."),
    _time("mean_us", "The mean time of a call, or of a folded layer."),
    _number("kernel_count", "", "The kernels that the layer launches in a step.", "known sum"),
    _time("busy_us", "The time in which the device ran anything. Overlapping streams count once."),
    _time("idle_us", "The time in which the device ran nothing."),
    _time("compute_us", "The time in which a kernel other than a collective ran."),
    _time("copy_us", "The time in which a copy or a memset ran."),
    _time("communication_us", "The time in which a collective ran."),
    _time("exposed_communication_us", "The time in which a collective ran and no other kernel did."),
    _percent("attributed_pct", "The share of device time that is tied to a layer, without work from before the trace."),
    Column("device_index", pl.Int64, "id", "The device's number, as the source gives it."),
    _text("cause", "Why the device was idle: data, host (not yet launched), sync or queued."),
    _text("range", "The innermost range of the user's that the host was in."),
    _bytes(
        "bytes", "What a holder holds; for a collective, the larger of each call's input and output, summed.", "sum"
    ),
    _time(
        "wait_us",
        "The wait for the last rank: each call's time less the least over the ranks, summed. Calls whose sizes or "
        "ends differ between ranks are left out.",
        "sum",
    ),
    _time("exposed_us", "The time in which it ran and no computing kernel did."),
    _number("bus_gb_per_s", "GB/s", "Bus bandwidth as nccl-tests defines it, waiting included."),
    _bytes("dram_bytes", "Read from and written to the device's memory, by hardware counters.", "sum"),
    _percent("occupancy_pct", "Active warps as a share of the most possible, by hardware counters, weighted by time."),
    # Work, rooflines and counters
    _number("product_flops", "FLOP", "The part of the FLOPs in matmuls, convolutions and attention.", "known sum"),
    _bytes(
        "moved_bytes", "Each input read once and each output written once; by counters, the DRAM traffic.", "known sum"
    ),
    _number("intensity", "FLOP/B", "FLOPs for each byte moved."),
    _number("gflops_per_s", "GFLOP/s", "FLOPs over time."),
    _number("gb_per_s", "GB/s", "Bytes moved over time."),
    _text("precision", "The element type that the arithmetic is done in."),
    _text("bound", "compute or memory: which of the device's peaks limits it. Unknown where there is no peak."),
    _percent("pct_of_roof", "The least time that the device's peaks allow, over the time taken. Never clamped."),
    _text("above_roof", "True past 110% of the peak: it did less than was counted, or the peak is wrong.", pl.Boolean),
    _text("basis", "analytic where the figures come from shapes, counters where from the hardware."),
    _number("counted_flops", "FLOP", "FLOPs by hardware counters, which leave out matrix units.", "sum"),
    _count("tensor_instructions", "Instructions on matrix units, whose FLOPs the counters leave out.", "sum"),
    _bytes("dram_read_bytes", "Read from the device's memory, by hardware counters.", "sum"),
    _bytes("dram_write_bytes", "Written to the device's memory, by hardware counters.", "sum"),
    Column("launch", pl.Int64, "id", "The kernel's place among those that were counted."),
    _text("counter", "The hardware counter or metric."),
    _number("value", "", "The counter's value, in bytes, seconds or events."),
    _percent("convolution_pct", "The share of layer time in convolutions."),
    _text("time_third", "The third of the layers with the most time: beginning, middle or end."),
    _text("memory_third", "The third of the layers with the most bytes of output: beginning, middle or end."),
    # Holders of memory
    _percent("memory_pct", "The share of all that is held.", "sum"),
    _text("holder", "What holds the memory, by the script's own name for it."),
    _number("bytes_per_step", "bytes", "What it gains in a step: arrays, their graphs, and Python's objects."),
    _number("objects_per_step", "", "The objects, and the nodes of graphs, that it gains in a step."),
    _text("made_by", "The layer that returned what it holds, if one did."),
    _bytes("grown_bytes", "What it gained while it was watched."),
    _count("sequence_length", "The tokens in each example."),
    _bytes("total_bytes", "The peak, with weights, optimizer state and inputs, and without the allocator's margin."),
    _text("fits", "Whether that peak and the allocator's margin are within --memory.", pl.Boolean),
    _text("measured", "True where the size was run, and false where it is predicted.", pl.Boolean),
    _bytes("checkpointed_bytes", "The same peak, with the advised checkpoints."),
    _text("fits_checkpointed", "Whether that fits.", pl.Boolean),
    # Findings
    _text("finding", "The kind of finding."),
    _text("layers", "The layers that it concerns, most costly first, up to 20.", Names),
    _time("cost_us", "The most time that following the advice could win in a step."),
    _time("gain_us", "The time that it should win, from measurements on this machine. Unknown where there are none."),
    _bytes("cost_bytes", "The most memory that following the advice could win."),
    _percent("stake_pct", "That as a share of a step or of the peak memory; with no cost, the share that it is about."),
    _text("evidence", "What was measured."),
    _text("advice", "What to change, and the command that would test it."),
    # Training, generation, compilation and repeated blocks
    _text("recomputed", "True where a forward layer ran again in the backward pass, under checkpointing.", pl.Boolean),
    _time("first_token_us", "The time to the first new token, with no instrumentation."),
    _time("per_token_us", "The time of each later token: with no instrumentation, or in one decode layer."),
    _number("tokens_per_s", "/s", "The new tokens of the whole batch, over the latency."),
    _bytes("kv_cache_bytes", "The KV cache after the last token."),
    _bytes("kv_cache_bytes_per_token", "What each new token of the batch adds to the KV cache."),
    _time("compile_us", "The first step, which is mostly compiling. It is in no step's time."),
    _count("blocks", "The layers that are folded into the row."),
    _time("least_us", "The time of the quickest of them."),
    _time("most_us", "The time of the slowest of them."),
    _text("odd_block", "The slowest of them, where it takes over 1.5 times as long as the middle one."),
    # Sweeps
    _text("status", "ok, failed or skipped. A cell of a sweep may be out-of-memory, and a variant rejected."),
    _text("optimal", "True on the smallest batch of a series at which doubling gains no more than 5%.", pl.Boolean),
    _text("highest_throughput", "True on the batch of a series with the highest throughput.", pl.Boolean),
    _text("best_in_budget", "True on the batch with the highest throughput within --budget.", pl.Boolean),
    _text("settings", "The inputs and options that set a series apart."),
    Column("series", pl.Int64, "id", "The same for profiles that differ only in batch size."),
    _text("profile", "The profile, by what tells it from the others."),
    _text("series_name", "The series, by what tells it from the others."),
    _text("error", "Why the cell was not measured."),
    _number("growth", "×", "The layer's time at the largest batch over that at the smallest."),
    _time("excess_us", "Its time at the largest batch beyond what growing like the whole model would give."),
    _time("smallest_us", "Its time at the smallest batch."),
    _time("largest_us", "Its time at the largest batch."),
    # Diffs
    *(
        column
        for letter, side in (("a", "A"), ("b", "B"))
        for column in (
            _text(f"{letter}_layers", f"{side}'s layers in the row.", Names),
            _time(f"{letter}_us", f"Their time in {side}."),
            _count(f"{letter}_calls", f"Their calls in {side}, where traces with no step marks are compared per call."),
            _bytes(f"{letter}_bytes", f"What they newly allocate in {side}."),
            _number(f"{letter}_flops", "FLOP", f"Their FLOPs in {side}."),
            _text(f"{letter}_shapes", f"The output shapes of the longest of them in {side}.", Shapes),
            _text(f"{letter}_precision", f"The precision of the longest of them in {side}."),
            _text(f"{letter}_kernels", f"Their kernels in {side}.", Names),
        )
    ),
    _time("delta_us", "B's time less A's."),
    _bytes("delta_bytes", "B's newly allocated memory less A's."),
    _number("delta_flops", "FLOP", "B's FLOPs less A's."),
    _percent("change_pct", "The change in time, as a share of A's."),
    _percent("adjusted_pct", "The change that verdicts judge: of the quicker steps, less drift common to all layers."),
    _text("verdict", "slower, faster, same, unsure, added or removed."),
    _text("matched_by", "name, sources or order; inserted for a conversion that one side added; module or category."),
    _text("changes", "What else differs: memory, flops, shapes, precision, kernels or type.", Names),
    _number("speedup", "×", "A's latency over B's."),
    _number("speedup_low", "×", "The lower end of the speed-up's 95% interval."),
    _number("speedup_high", "×", "The upper end of the speed-up's 95% interval."),
    _time("a_p95_us", "The 95th percentile of A's time over the dataset's examples."),
    _time("b_p95_us", "The 95th percentile of B's time over the dataset's examples."),
    # Comparisons of values
    _number("sqnr_db", "dB", "A's energy over that of B's error, so far. Higher is closer, and equal values give 300."),
    _number(
        "local_sqnr_db", "dB", "The same for the error that this row alone adds. For int8, the median over channels."
    ),
    _number("effect_db", "dB", "The SQNR of the outputs' worst part, if this layer's error were the only one."),
    _number("cosine", "cos", "The cosine between A's values and B's, in the worst part."),
    _number("max_abs_error", "abs", "The largest difference between A's values and B's."),
    _percent("top1_agreement_pct", "The share of rows whose largest class is the same, or of whole numbers that are."),
    _text("holds", "What the output is taken for: scores, embedding, whole numbers, mask, text, joined or values."),
    _text("closeness", "the same, close, different or unchecked."),
    _text("part", "Where its worst part is, if it has several."),
    _count("labels", "The rows that have a largest class, or the whole numbers, over all examples."),
    _count("labels_changed", "Those of them that differ."),
    _percent("top1_low_pct", "The lower end of the agreement's 95% interval."),
    _percent("top1_high_pct", "The upper end of the agreement's 95% interval."),
    Column("a_label", pl.Int64, "id", "A's class, where an example has one."),
    Column("b_label", pl.Int64, "id", "B's class, where an example has one."),
    _number("metric", "score", "What the function of --metric returned."),
    _text("text", "The example's sentence. It is not saved, so only `compare` itself gives it."),
    Column("first_different_token", pl.Int64, "id", "The first generated token that differs, counted from 1."),
    _number("divergence", "nats", "The mean KL divergence of B's next token from A's, along A's text."),
    _text("a_text", "What A generated."),
    _text("b_text", "What B generated."),
    # Tunings
    _text("chosen", "True on the winner, or on the original if nothing is clearly faster.", pl.Boolean),
    _count("examples", "The examples that its accuracy was measured on."),
    _text("held_out", "Whether the search never saw those examples.", pl.Boolean),
    _bytes("file_bytes", "The size of the variant's files."),
    _text("reason", "Why it was not chosen, or not tried."),
    _percent("gradient_error_pct", "How far a script's first gradients, or else its outputs, are from the original's."),
    _percent("loss_error_pct", "The same for the loss, in the worst step."),
    _bytes("extra_bytes", "The peak memory less the original's: a device's, or that of the process and its workers."),
    _time("startup_us", "The time to the end of the first steps, less the original's."),
    _text("alters", "The precision or the random stream, where the change alters them.", Names),
    _text("edit", "What to write in the script, and where."),
    # XSP's Layer Information
    Column("layer_index", pl.Int64, "id", "The layer's place in the order of execution."),
    _text("layer_name", "The layer's name."),
    _text("layer_type", "The operation, after the runtime's graph rewriting."),
    _text("layer_shape", "The shapes of the outputs; for MXNet, of the first input."),
    _time("layer_duration (us)", "Time per step."),
    _bytes("layer_allocated_bytes", "The buffer of the output, counted again by each layer that works in place."),
    _bytes("layer_peak_allocated_bytes", "The most that the layer had allocated at one time."),
    _bytes("layer_allocator_bytes_in_use", "All that the allocator had handed out at the layer's end."),
    _text("layer_allocator_name", "The allocator of the output."),
    _bytes("layer_host_temp_mem_bytes", "Temporary memory on the host."),
    _bytes("layer_device_temp_mem_bytes", "Temporary memory on the accelerator."),
    _bytes("layer_host_persistent_mem_bytes", "Memory on the host that the layer keeps between steps."),
    _bytes("layer_device_persistent_mem_bytes", "Memory on the accelerator that the layer keeps between steps."),
    # XSP's Layer Aggregated Information
    _percent("occurrence percentage (%)", "The type's share of the layers."),
    _time("duration (us)", "The time of the type's layers in a step."),
    _percent("duration percentage (%)", "The type's share of the time of all layers."),
    _bytes("allocated memory (bytes)", "The sum of layer_allocated_bytes over the type's layers."),
    _percent("allocated memory percentage (%)", "The type's share of the allocated memory."),
]
COLUMNS = {column.name: column for column in _DECLARED}

#: A spreadsheet would run a cell that starts like this. In CSV a quote goes in front, and readers take it off.
FORMULA_GUARD = r"'*[=+\-@\t\r]"

#: XSP's headers, to the letter.
XSP_LAYERS = [
    "layer_index", "layer_name", "layer_type", "layer_shape", "layer_duration (us)", "layer_allocated_bytes",
    "layer_peak_allocated_bytes", "layer_allocator_bytes_in_use", "layer_allocator_name", "layer_host_temp_mem_bytes",
    "layer_device_temp_mem_bytes", "layer_host_persistent_mem_bytes", "layer_device_persistent_mem_bytes",
]  # fmt: skip
XSP_TYPES = [
    "type", "occurrences", "occurrence percentage (%)", "duration (us)", "duration percentage (%)",
    "allocated memory (bytes)", "allocated memory percentage (%)",
]  # fmt: skip
