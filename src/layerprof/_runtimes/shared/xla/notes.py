"""What is said of an XSpace."""

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning

#: XLA's CPU backend names the fusions that it hands to the YNNPACK library so.
_LIBRARY_FUSION = "ynn_fusion"
_MOST_LISTED = 5


@warning
def profiler_reported_problems(problems: int, examples: list[str]) -> str:
    return f"The profiler that wrote this file reported {problems:,} problem(s): {'; '.join(examples)}"


@warning
def untimed_events_skipped(events: int) -> str:
    return f"Skipped {events:,} event(s) with no valid time. They are missing from every figure."


@warning
def timelines_not_read(lines: list[str], events: int, total_us: float) -> str:
    names = ", ".join(lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        names += ", ..."
    return (
        f"{events:,} event(s), {duration(total_us)} in all, are on lines that layerprof does not read ({names}). "
        "Their time is in no figure."
    )


@note
def asynchronous_operations(operations: int) -> str:
    return (
        f"{operations:,} asynchronous operation(s) ran beside the others. "
        "Only the time to start them and to wait for them is counted."
    )


@note
def marked_steps_not_used() -> str:
    return "The marked steps are not used: their work was queued, and ran after they had ended."


@note
def program_runs_taken_as_steps(runs: int, program: str) -> str:
    return f"Each of the {runs:,} runs of {program} is taken as a step."


@note
def no_hlo() -> str:
    return "This file has no HLO, so modules and the backward pass are unknown. Open the .xplane.pb file."


@warning
def damaged_hlo(programs: int) -> str:
    return f"The HLO of {programs:,} program(s) is damaged, so layers may lack paths and shapes."


@note
def kernels_matched_by_name(kernels: int) -> str:
    return (
        f"{kernels:,} kernel(s) of replayed graphs were matched with fusions by name. "
        "Identical fusions share a kernel, so one of them has the time of all."
    )


@note
def fusions_span_modules(layers: list[str]) -> str:
    text = (
        f"XLA fused the matmuls or convolutions of several modules in {plural(len(layers), 'layer')}, such as "
        f"{layers[0]}. Each is named after the module that holds them all, and its sources column lists them."
    )
    if any(_LIBRARY_FUSION in name for name in layers):
        text += (
            " To time them separately, in a different program, set XLA_FLAGS=--xla_cpu_experimental_ynn_fusion_type="
        )
    return text


@note
def layers_named_by_use(layers: int) -> str:
    return (
        f"{plural(layers, 'layer')} that XLA left unnamed took the path of the operation that uses the result. "
        "Their sources column is empty."
    )


@note
def matmuls_widened(dtype: str) -> str:
    return f"The program has {dtype} tensors, but XLA ran its matmuls and convolutions in float32 on this CPU."
