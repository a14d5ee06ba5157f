"""What is said of benchmark_model's log."""

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning


@note
def delegate_counted_once() -> str:
    return "The log also times what runs inside a delegate or a subgraph. That is counted once, in its caller."


@note
def litert_means(runs: int | None) -> str:
    return f"Times are LiteRT's means over {plural(runs, 'run') if runs else 'its runs'}."


@note
def benchmark_model_latency(latency_us: float) -> str:
    return f"benchmark_model measured a mean latency of {duration(latency_us)}, with the profiler on."


@note
def rows_are_partitions(rows: int, types: list[str]) -> str:
    return (
        f"{plural(rows, 'row')} of type {', '.join(types)}: each is a delegate's whole partition, which may hold "
        "many layers. A run without the delegate lists them, but at other speeds."
    )


@note
def delegate_rows_unnamed(rows: int, are_shared: bool) -> str:
    text = f"A delegate timed {plural(rows, 'row')}, and gives no layer names for them."
    if are_shared:
        text += " Operators of several partitions share a row where their label and number are the same."
    return text


@warning
def log_ends_before_node_count() -> str:
    return "The log ends before its count of nodes, so the last and quickest layers may be missing."
