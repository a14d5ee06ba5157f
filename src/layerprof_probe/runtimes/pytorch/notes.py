"""Notes and warnings about PyTorch models."""

from __future__ import annotations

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


@note
def compiled_module_is_one_layer() -> str:
    return "A compiled module is one layer. For its kernels, use layerprof run --compile."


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
def export_takes_shapes(inputs: list[str]) -> str:
    return (
        f"The file takes {', '.join(inputs)}. A size is fixed unless the examples differ in it: for other batch sizes, "
        "tune it on .npz examples that have them."
    )
