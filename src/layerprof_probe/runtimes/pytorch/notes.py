"""Notes and warnings about PyTorch models."""

from __future__ import annotations

from ...protocol.amounts import duration
from ...protocol.notes import note, warning


@note
def exported_in_training_mode() -> str:
    return "It was exported in training mode, so dropout and batch statistics run. Export it after eval()."


@note
def modules_not_rebuilt(error: str) -> str:
    return f"PyTorch could not rebuild the modules ({error}), so each operator is a layer."


@note
def runs_in_saved_dtype(dtype: str) -> str:
    return f"It runs in {dtype}, as it was saved. --dtype float32 converts it."


@note
def image_size_chosen(height: int, width: int, is_stated: bool) -> str:
    why = "the size that the model is made for" if is_stated else "since the model states no size"
    return f"The image is {height}×{width}, {why}. --input changes it."


@note
def weights_loaded(tensors: int, file: str, adjustments: list[str]) -> str:
    return ", ".join([f"Loaded {tensors:,} tensors from {file}", *adjustments]) + "."


@note
def inputs_made_up(made_up: list[str]) -> str:
    return f"The example does not give {', '.join(made_up)}, so those values are made up."


@note
def compiler_gave_no_paths() -> str:
    return "This compiler did not say where its kernels came from, so layers have no module paths."


@note
def default_loss() -> str:
    return "The loss is the output's own `loss` if it has one, else the mean square of its first tensor."


@note
def default_optimizer(learning_rate: float) -> str:
    return f"The optimizer is SGD, with no momentum and a learning rate of {learning_rate}."


@note
def end_of_text_ignored(tokens: int) -> str:
    return f"The model stopped after {tokens} token(s), so its end of text is ignored."


@note
def tokens_differ() -> str:
    return "The model gave different tokens in different steps, so their work may differ too."


@note
def library_kernels_skipped() -> str:
    return "The generation is long, so the CPU libraries' kernels were not recorded."


@warning
def layers_were_waited_for(device: str, least_ns: int) -> str:
    cause = " CUPTI may be missing, or in use by another profiler." if device == "cuda" else ""
    return (
        f"No kernels can be recorded on {device}, so the layers' times are upper bounds. In steps of their own, the "
        f"device was waited for around each layer, and even the smallest then reads {duration(least_ns / 1000)}. The "
        f"time of a whole step comes from other steps, with no such waits.{cause}"
    )


@warning
def cupti_was_attached() -> str:
    return (
        "This process has traced CUDA before. CUPTI stays attached, and can slow the unprofiled steps by 10 to 20%. "
        "Measure in a new process."
    )


@note
def cupti_stays_attached() -> str:
    return (
        "PyTorch leaves CUPTI attached, which can slow the rest of the script by 10 to 20%. --stop ends the script "
        "once its steps are recorded."
    )


@warning
def script_has_own_profiler() -> str:
    return (
        "The script runs PyTorch's profiler, and two cannot run in one process. Steps under it are left out, and "
        "operators, FLOPs and memory are not recorded after it starts. Switch it off to get them."
    )


@warning
def anomaly_detection_is_on() -> str:
    return (
        "Autograd's anomaly detection is on. It slows every operator, and that time is inside the layers' times. "
        "Remove set_detect_anomaly or detect_anomaly, and record again before you follow other advice."
    )


@note
def export_takes_shapes(inputs: list[str], has_ranges: bool) -> str:
    ranges = " It was checked within those ranges, and also takes sizes outside them." * has_ranges
    return (
        f"The file takes {', '.join(inputs)}.{ranges} To free a size that is fixed, tune it on .npz examples that "
        "differ in it."
    )


@warning
def export_keeps_one_outcome(lines: list[str]) -> str:
    return (
        f"The model decides in Python by its inputs, at {', '.join(lines[:3])}, and the file keeps the outcome for "
        "the examples. On inputs for which it would decide otherwise, such as longer ones, the file is wrong."
    )
