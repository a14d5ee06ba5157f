"""What is said when a trace is divided into steps, layers and ranks."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning


@warning
def ranks_without_gpu(with_gpu: int, ranks: int) -> str:
    return f"Only {with_gpu} of {ranks} ranks record a GPU. The means are over those."


@warning
def ranks_without_steps(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks))
    return f"Rank {listed} has no steps, marked or inferred, so it counts only in totals. Mark the steps on each rank."


@warning
def ranks_ran_different_layers() -> str:
    return _different_jobs("they ran different layers, as otherwise only the stages of a pipeline do")


@warning
def ranks_recorded_apart(minutes: float) -> str:
    return _different_jobs(f"they were recorded {minutes:,.0f} minutes apart")


def _different_jobs(why: str) -> str:
    return f"These may be ranks of different jobs: {why}. Means over them would then be meaningless."


@warning
def process_used_several_devices(devices: int) -> str:
    return (
        f"One process used {devices} devices. Layers are summed over them, and busy means that any was. For each "
        "by itself, see --table devices."
    )


@note
def replays_matched(replays: int, by_name: bool) -> str:
    if by_name:
        how = "and each kernel's name was checked"
    else:
        how = "by the count and order of kernels, since its launches name none"
    return f"{plural(replays, 'graph replay')} matched the capture, {how}. Their layers have no host time."


@warning
def replays_fit_no_graph(unmatched: int, replays: int) -> str:
    return f"{unmatched:,} of {replays:,} graph replays fit no graph in the capture."


@warning
def replays_fit_several_graphs(replays: int) -> str:
    return (
        f"{plural(replays, 'graph replay')} fit several captured graphs, so their layers have no shapes and may be "
        "misnamed. Give the capture of only the batch size that ran."
    )


@warning
def no_complete_step() -> str:
    return "No step is complete, so the per-step figures are of a part of one."


@note
def unfinished_steps(steps: int) -> str:
    return f"{steps} unfinished step(s) count only in the totals."


@note
def first_steps_skipped(skipped: int, steps: int) -> str:
    return f"The first {plural(skipped, 'step')} of {steps} count only in the totals."
