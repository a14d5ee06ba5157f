"""The sentence that gives each finding's evidence. `pct` is a share of the `basis`, in percent."""

from enum import StrEnum

from layerprof_probe.protocol.amounts import duration, plural, size
from layerprof_probe.protocol.notes import note

_CANNOT_TELL = "This source cannot tell where time goes, since"
TOO_QUICK = f"{_CANNOT_TELL} its layers are too quick to time. Use a larger batch."
NO_LAYER_TIMES = f"{_CANNOT_TELL} it has no layer times. Use layerprof run, or record a trace."

_CATEGORY_WORDS = {
    "matmul": "matmuls",
    "convolution": "convolutions",
    "recurrent": "recurrent layers",
    "movement": "moving data",
    "elementwise": "element-wise layers",
    "activation": "activations",
    "other": "layers of no known category",
}


class Basis(StrEnum):
    """What a share is a share of."""

    STEP = "a step"
    TRACED_STEP = "a traced step"
    UNQUEUED_STEP = "a traced step (without the time that work was queued)"
    LAYER_TIME = "layer time"
    #: Where layers and the framework do not add up to a step.
    MEASURED = "layer and framework time"
    ACTIVITY = "their time"


class Unknown(StrEnum):
    """What keeps a source from telling what bounds its layers."""

    LAYERS = "layers"
    PEAKS = "peaks"


_UNKNOWN_WORDS = {
    Unknown.LAYERS: "With only totals, this source cannot tell more: give a trace, or a table of layers.",
    Unknown.PEAKS: "The device's peaks are unknown, so this cannot tell what bounds it: give --peak-tflops or --gpu.",
}


def _share(pct: float, basis: Basis) -> str:
    return f"{min(100, pct):.0f}% of {basis}"


def _on_roofline(bound: str | None, roof_pct: float | None) -> str:
    if roof_pct is None:
        return ""
    decimals = 1 if roof_pct < 10 else 0
    reached = f"at {roof_pct:.{decimals}f}% of the peak"
    return f", {bound}-bound {reached}" if bound else f", {reached} that bounds each"


def _mostly(preposition: str, name: str | None) -> str:
    return f", mostly {preposition} {name}" if name else ""


@note
def more_threads_than_cores(threads: int, cores: int, ranks: int) -> str:
    each = f" for each of {ranks} ranks" if ranks > 1 else ""
    return f"It ran on {threads} threads, and the machine has {plural(cores, 'core')}{each}."


@note
def host_waits_for_data(pct: float, basis: Basis, range_name: str, inner_range: str | None) -> str:
    return f"{_share(pct, basis)} waits for the {range_name}{_mostly('in', inner_range)}."


@note
def totals_wait_for_data(wait_us: float, layers_us: float, is_on_device: bool) -> str:
    text = f"The host waits {duration(wait_us)} for data in all, beside {duration(layers_us)} in layers."
    text += " That includes any wait for workers to start."
    return f"{text} Totals cannot tell whether the device was busy meanwhile." if is_on_device else text


@note
def time_in_range(pct: float, basis: Basis, range_name: str, location: str | None, inner_range: str | None) -> str:
    where = f"{range_name} ({location})" if location and not location.endswith(range_name) else range_name
    return f"{_share(pct, basis)} is in {where}{_mostly('in', inner_range)}, and in no layer."


@note
def time_outside_models_on_device(pct: float, basis: Basis, range_name: str) -> str:
    return (
        f"{_share(pct, basis)} is in no layer. The host spends it in {range_name}, but may only be waiting there for "
        "operators that earlier lines gave to the device."
    )


@note
def time_in_layers_code(pct: float, basis: Basis, layer: str, layers: int, is_backward: bool) -> str:
    where = f"the layer {layer}" if layers == 1 else f"{layers} layers, such as {layer}"
    when = "the backward pass of " if is_backward else ""
    return f"{_share(pct, basis)} is in {when}{where}, but in no operator. It is a hook or other code."


@note
def models_wait_for_thread(pct: float, basis: Basis, function: str, location: str) -> str:
    return (
        f"For {_share(pct, basis)}, the models stand still while another thread runs {function} ({location}). "
        "Python runs one thread at a time."
    )


@note
def time_in_unnamed_code(pct: float, basis: Basis, may_be_operators: bool) -> str:
    what = "your code, or in operators that it runs outside models" if may_be_operators else "your code"
    return f"{_share(pct, basis)} is in {what}. The sampled steps do not show in which function."


@note
def time_in_activity(
    pct: float, activity: str, calls: int, each_us: float, function: str | None, line: str | None, is_rare: bool
) -> str:
    where = _mostly("in", None if function and function in activity else function)
    if line and not activity.endswith(line):
        where += f" ({line})"
    often = f"in {plural(calls, 'step')}, {duration(each_us)} in each"
    if is_rare and calls == 1:
        often = f"{duration(each_us)} at a time"
    elif not is_rare:
        often = f"{plural(calls, 'time')}, {duration(each_us)} each"
    return f"{pct:.0f}% of the loop is {activity}{where}: {often}."


@note
def within_activity(pct: float, activity: str, evidence: str, slowed_pct: float | None) -> str:
    rough = f" That share is rough: the calls took {slowed_pct:.0f}% longer while recorded." if slowed_pct else ""
    return f"{pct:.0f}% of the loop is {activity}. {evidence}{rough}"


@note
def time_in_optimizer(pct: float, basis: Basis, trains_unused_rows: bool) -> str:
    text = f"{_share(pct, basis)} is the optimizer's update of the weights."
    if trains_unused_rows:
        text += " Most of those are in embeddings, of which a batch uses few rows."
    return text


@note
def checks_every_gradient() -> str:
    return "Anomaly detection is on. It saves a stack for every operator, and looks through every gradient."


@note
def time_in_recomputation(pct: float, basis: Basis, needed_bytes: int, free_bytes: int | None) -> str:
    text = f"{_share(pct, basis)} runs forward layers again, for checkpointing."
    if needed_bytes:
        text += f" Keeping their results would take about {size(needed_bytes)}"
        text += f", and {size(free_bytes)} is free." if free_bytes else "."
    return text


@note
def prefix_runs_again(pct: float, basis: Basis, fewest_tokens: int, most_tokens: int) -> str:
    sizes = f"its inputs grow from {fewest_tokens:,} to {most_tokens:,} tokens"
    return f"{_share(pct, basis)} is generation in which the whole prefix runs again for each new token: {sizes}."


@note
def time_converting_weights(pct: float, basis: Basis, count: int) -> str:
    return f"{_share(pct, basis)} converts the weights of {plural(count, 'layer')} to another type, in every call."


@note
def time_in_dense_gradients(pct: float, basis: Basis) -> str:
    return f"{_share(pct, basis)} makes and applies gradients for whole embeddings, of which a batch uses few rows."


@note
def idle_for_data(pct: float, basis: Basis, range_name: str | None) -> str:
    return f"The device is idle for {_share(pct, basis)}, while the host waits for the {range_name}."


@note
def idle_after_syncs(pct: float, basis: Basis, calls: list[str], range_name: str | None) -> str:
    text = f"The device is idle for {_share(pct, basis)} after the host has waited for it, in {', '.join(calls)}."
    return f"{text} The host is then mostly within {range_name}." if range_name else text


@note
def idle_with_work_queued(pct: float, basis: Basis) -> str:
    return f"For {_share(pct, basis)} the device has work queued, and runs nothing that this source shows."


@note
def idle_for_a_layers_code(pct: float, basis: Basis, layer: str, host_us: float) -> str:
    return (
        f"The device is idle for {_share(pct, basis)}, since the host spends {duration(host_us)} in the layer {layer}. "
        "Faster kernels may win nothing until that is shorter."
    )


@note
def idle_while_host_waits(pct: float, basis: Basis, call: str | None) -> str:
    where = f", in {call}" if call else ""
    return f"The device is idle for {_share(pct, basis)} while the host is waiting for it{where}."


@note
def idle_before_launches(
    pct: float,
    basis: Basis,
    range_name: str | None,
    pauses_over_ms: int | None,
    operator: str | None,
    operator_us: float,
) -> str:
    where = _mostly("within", range_name)
    text = f"The device is idle for {_share(pct, basis)}, before the host has launched its next work{where}."
    if pauses_over_ms is not None:
        text += f" Most of that is pauses of over {pauses_over_ms} ms, and not the cost of launching."
    if operator:
        text += f" The host spends {duration(operator_us)} of it in {operator}."
    return text


@note
def ranks_wait_for_one(
    pct: float,
    basis: Basis,
    rank: int,
    idle_pct: float | None,
    waits_for_data: bool,
    late_us: float | None,
    is_one_step: bool,
) -> str:
    text = f"The other ranks wait for rank {rank} in collectives, for {_share(pct, basis)}."
    if idle_pct is not None:
        cause = "data" if waits_for_data else "its host"
        text += f" Its device is idle for {idle_pct:.0f}% of its own step, waiting for {cause}."
    if late_us is not None:
        text += f" It starts the step {duration(late_us)} after the first rank, which is most of the wait."
        if is_one_step:
            text += " Its profiler may only have started late: record more steps to be sure."
    return text


@note
def collectives_run_alone(pct: float, basis: Basis, ranks: int, straggler: int | None) -> str:
    besides = "" if straggler is None else f", besides the wait for rank {straggler}"
    text = f"Collectives run with nothing beside them for {_share(pct, basis)}{besides}."
    if ranks == 1:
        text += " One rank's trace cannot tell how much of that is waiting for the others: give all of them."
    return text


@note
def graph_is_broken(breaks: int, reason: str) -> str:
    return f"The graph breaks {breaks} time(s), most often for: {reason}."


@note
def graphs_compiled_again(graphs: int, stall_us: float) -> str:
    return f"{graphs} graph(s) were compiled again after the first step, and took up to {duration(stall_us)}."


@note
def nodes_on_cpu(nodes: int, types: list[str]) -> str:
    return f"{nodes} node(s) ran on the CPU: {', '.join(types)}."


@note
def time_in_eager_operations(pct: float, basis: Basis) -> str:
    return f"{_share(pct, basis)} is operations that your code starts outside any jitted function, in no layer."


@note
def time_beside_queued_work(pct: float, basis: Basis, functions: list[str]) -> str:
    text = (
        f"{_share(pct, basis)} is in no layer. Your code runs on the same cores as the layers, and may start work of "
        "its own."
    )
    return f"{text} The host is in {', '.join(functions)} meanwhile." if functions else text


@note
def time_in_unfused_attention(pct: float, basis: Basis, places: int) -> str:
    where = plural(places, "place")
    return f"{_share(pct, basis)} is attention that runs as separate matmuls and a softmax, in {where}."


@note
def time_in_conversions(pct: float, basis: Basis, count: int, types: list[str], mostly_crosses: bool) -> str:
    where = f"{plural(count, 'layer')} ({', '.join(types)})"
    text = f"{_share(pct, basis)} only changes layout, type or device, in {where}."
    return f"{text} Most of that is copies between the host and the device." if mostly_crosses else text


@note
def time_in_reorders(pct: float, basis: Basis, library: str, count: int) -> str:
    return f"{_share(pct, basis)} is {library} reordering data, within {plural(count, 'layer')}."


@note
def time_in_light_layers(pct: float, basis: Basis, count: int, types: list[str]) -> str:
    return f"{_share(pct, basis)} is in {plural(count, 'light layer')} ({', '.join(types)}), each a pass over its data."


@note
def time_between_layers(pct: float, basis: Basis, call_us: float, calls: float, is_traced: bool) -> str:
    text = f"{_share(pct, basis)} is between layers: {duration(call_us)} for each of {calls:,.0f} calls."
    if is_traced:
        text += " The profiler's own cost is part of that."
    return text


@note
def time_in_module_code(pct: float, basis: Basis, module: str | None) -> str:
    return f"{_share(pct, basis)} is in no layer, mostly in the own code of {module or 'the model'}."


@note
def time_between_operators(pct: float, basis: Basis) -> str:
    return f"{_share(pct, basis)} is between operators, and in no named range."


@note
def time_in_tiny_layers(
    pct: float, basis: Basis, count: int, types: list[str], type_counts: list[int], lacks_calls: bool
) -> str:
    listed = ", ".join(f"{number} {name}" for name, number in zip(types, type_counts, strict=True))
    text = f"{_share(pct, basis)} is in {count:,} tiny layers that run one after another"
    text += f" ({listed})." if listed else "."
    if lacks_calls:
        text += " The cost of calling them comes on top, and is not in this source."
    return text


@note
def time_in_emulated_products(pct: float, basis: Basis, precision: str) -> str:
    return f"{_share(pct, basis)} computes in {precision}, which this CPU only emulates, slower than float32."


@note
def time_in_slow_int8(pct: float, basis: Basis, types: list[str], converting_pct: float) -> str:
    text = f"{_share(pct, basis)} is in layers that gain nothing from int8 ({', '.join(types)})."
    if converting_pct >= 1:
        text += f" Quantising and dequantising take {converting_pct:.0f}% more."
    return text


@note
def time_in_quantising(
    pct: float, basis: Basis, count: int, float32_pct: float | None, slow_type: str | None, slow_pct: float | None
) -> str:
    text = f"{_share(pct, basis)} only quantises and dequantises, in {plural(count, 'layer')}."
    if float32_pct is not None:
        text += f" Layers that still run in float32 take {float32_pct:.0f}% more."
    if slow_pct is not None:
        text += f" {slow_type} and the like take {slow_pct:.0f}%, and gain nothing from int8."
    return text


@note
def time_in_decoding(pct: float, basis: Basis, bound: str | None, roof_pct: float | None) -> str:
    what = "decoding's matmuls, which read every weight for a few tokens"
    return f"{_share(pct, basis)} is {what}{_on_roofline(bound, roof_pct)}."


@note
def time_in_float32(pct: float, basis: Basis, faster_type: str) -> str:
    return f"{_share(pct, basis)} is in float32 matmuls or convolutions, and this device is faster in {faster_type}."


@note
def time_in_one_layer(
    pct: float,
    basis: Basis,
    layer: str,
    index: int | None,
    bound: str | None,
    roof_pct: float | None,
    may_be_start_up: bool,
) -> str:
    which = "" if index is None else f" (index {index})"
    text = f"{_share(pct, basis)} is in the one layer {layer}{which}{_on_roofline(bound, roof_pct)}."
    if may_be_start_up:
        text += " The trace marks no steps, so that may include start-up."
    return text


@note
def time_below_roof(
    pct: float, basis: Basis, layer_type: str, count: int, bound: str | None, roof_pct: float | None
) -> str:
    return f"{_share(pct, basis)} is in {plural(count, f'{layer_type} layer')}{_on_roofline(bound, roof_pct)}."


@note
def time_in_category(
    pct: float,
    basis: Basis,
    category: str,
    precision: str | None,
    types: list[str],
    bound: str | None,
    roof_pct: float | None,
    unknown: Unknown | None,
    has_attention: bool,
) -> str:
    what = _CATEGORY_WORDS.get(category, category)
    if category == "matmul" and has_attention:
        what += " outside attention"
    if precision:
        what = f"{precision} {what}"
    if listed := ", ".join(types):
        what += f" ({listed})"
    text = f"{_share(pct, basis)} is in {what}{_on_roofline(bound, roof_pct)}."
    return f"{text} {_UNKNOWN_WORDS[unknown]}" if unknown else text


@note
def large_workspace(layer: str, temp_bytes: int) -> str:
    return f"{layer} takes {size(temp_bytes)} of temporary memory, several times the size of its output."


@note
def saved_activations(peak_pct: float) -> str:
    return (
        f"{peak_pct:.0f}% of the peak memory is activations that the forward pass saves for the backward one. "
        "That matters if memory limits the batch."
    )
