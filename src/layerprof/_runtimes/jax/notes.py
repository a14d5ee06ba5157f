"""What is said of a run on JAX."""

from layerprof_probe.protocol.notes import note


@note
def instructions_overlap(summed_over_busy: float, is_script: bool) -> str:
    text = "XLA ran layers at the same time, so their times add up to more than a step."
    return text if is_script else f"{text} Use --threads 1 for times that add up."
