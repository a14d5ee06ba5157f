"""What is said of OpenVINO's counters."""

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning

HOW_TO_RECORD = (
    "Run benchmark_app with -report_type average_counters, and give its benchmark_average_counters_report.csv."
)


@note
def openvino_means(requests: int) -> str:
    over = f", over {requests} inference requests" if requests > 1 else ""
    return f"Times are OpenVINO's means, warm-up included{over}. Rows may not be in execution order."


@note
def rows_not_run(rows: int) -> str:
    return f"Left out {plural(rows, 'row')} marked as not run: fused, optimised out or too quick to time."


@warning
def names_cut_short(rows: int) -> str:
    return f"The printed table cuts the names of {plural(rows, 'row')} short. {HOW_TO_RECORD}"


@note
def benchmark_app_latency(latency_us: float, requests: str | None) -> str:
    at_once = f" and {requests} requests running at once" if requests not in (None, "1") else ""
    return f"benchmark_app measured a mean latency of {duration(latency_us)}, with the counters on{at_once}."


@note
def times_from_running_means() -> str:
    return (
        "OpenVINO gives only each layer's mean, in whole microseconds. Layers have no interval, and no time under 1 µs."
    )


@warning
def openvino_graph_not_read() -> str:
    return "The graph could not be read, so layers and their sources have OpenVINO's names."
