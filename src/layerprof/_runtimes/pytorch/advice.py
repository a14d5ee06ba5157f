"""What to change in PyTorch, for each finding."""

from collections.abc import Callable
from dataclasses import replace

from ..._model.situation import LESS_WORK, Advice, Situation

_CHANNELS_LAST = "Make the model and its inputs channels-last, with .to(memory_format=torch.channels_last)."
_SPARSE = "To update only the rows in use, give nn.Embedding sparse=True, and its weights to SparseAdam or SGD."
_EXPORT = Advice("Export it with torch.onnx.export, and run it in ONNX Runtime.", ("model.onnx",))
#: The modules that dynamic quantisation replaces. It leaves others as they are, such as Transformers' Conv1D.
_QUANTISABLE = {"Linear": ("Linear", "aten::linear"), "LSTM": ("LSTM", "aten::lstm"), "GRU": ("GRU", "aten::gru")}


def advise(finding: str, situation: Situation) -> Advice | None:
    return _BY_FINDING[finding](situation) if finding in _BY_FINDING else None


def _quantising(case: Situation) -> str | None:
    """The call that quantises the layers with most of the time."""
    kinds = [f"torch.nn.{kind}" for kind, types in _QUANTISABLE.items() if case.types and case.types[0] in types]
    return f"torch.ao.quantization.quantize_dynamic(model, {{{kinds[0]}}})" if kinds else None


def _lower_precision(case: Situation) -> Advice | None:
    half, device = case.faster_half, "cuda" if case.on_accelerator else "cpu"
    if half and case.is_training:
        scaler = ", with a GradScaler" if half == "float16" else ""
        return Advice(f'Run the forward pass under torch.autocast("{device}", dtype=torch.{half}){scaler}.')
    if half:
        how = f"Convert it with model.to(torch.{half}), which this device has units for, and check the outputs."
        return Advice(how, ("--with", f"dtype={half}"))
    if case.precision is None or (case.on_accelerator and case.precision in ("float32", "tf32")):
        return None
    if case.is_training or case.is_quantised or case.category == "attention":
        return LESS_WORK
    if case.on_accelerator:
        how = "--quantization fp8" if case.is_serving else "torchao's quantize_()"
        return (
            Advice(f"Quantise the products, with {how}, and check the outputs.")
            if case.category == "matmul"
            else LESS_WORK
        )
    if case.precision != "float32":
        return LESS_WORK
    call = _quantising(case)
    return Advice(f"Quantise the weights to int8, with {call}, and check the outputs.") if call else _EXPORT


def _layout(case: Situation) -> Advice:
    if case.category != "convolution":
        return Advice(
            "The weights are packed again at each call. Use a larger batch, or a runtime that packs them once."
        )
    if case.has_channels_last:
        return Advice("It is channels-last already. Use a larger batch, over which each weight's reordering is shared.")
    return Advice(_CHANNELS_LAST)


def _by_category(case: Situation) -> Advice | None:
    if case.is_about_products:
        return _lower_precision(case)
    if case.category == "pooling" and not case.has_channels_last:
        return Advice(_CHANNELS_LAST)
    if case.category in ("elementwise", "activation", "normalization", "reduction"):
        return _fusion(case)
    return _conversions(case) if case.category == "conversion" else None


def _below_roof(case: Situation) -> Advice | None:
    if case.category == "convolution" and case.on_accelerator:
        return Advice(
            "Use a larger batch, and let the library choose its kernels: torch.backends.cudnn.benchmark = True."
        )
    if case.category == "convolution":
        return _layout(case)
    if case.is_about_products:
        return Advice("Use a larger batch, or merge small products into one.")
    return _by_category(case)


def _fusion(case: Situation) -> Advice:
    if case.is_compiled or case.is_serving:
        return Advice("Use a larger batch, or write the loop that makes these calls as one batched operation.")
    return Advice("Fuse such layers, with torch.compile(model).", ("--with", "compile"))


def _fewer_calls(case: Situation) -> Advice:
    if case.is_compiled or case.is_serving:
        return _fusion(case)
    return Advice("Fuse the calls with torch.compile(model), or use a larger batch.", ("--with", "compile"))


def _host_bound(case: Situation) -> Advice | None:
    if case.uses_graphs:
        return None
    if case.is_serving:
        return Advice(
            "This step ran without graphs. Leave out --enforce-eager or --disable-cuda-graph, or capture this size too."
        )
    return Advice('Use a larger batch, or CUDA graphs, as with torch.compile(model, mode="reduce-overhead").')


def _decoding(case: Situation) -> Advice:
    batch = "Decode more sequences at once, which reads each weight once for all of them."
    if case.is_quantised:
        return Advice(batch)
    if case.on_accelerator:
        return Advice(f"{batch} Or make the weights smaller, with fp8 or 4-bit quantisation, if they are not so yet.")
    if call := _quantising(case):
        return Advice(f"Make the weights smaller, with {call}, and check the outputs. {batch}")
    if half := case.faster_half:
        return Advice(f"Halve the weights, with model.to(torch.{half}). {batch}", ("--with", f"dtype={half}"))
    return Advice(batch)


def _conversions(case: Situation) -> Advice:
    if case.on_accelerator:
        return Advice(
            "Keep tensors on the device, in one type. For those that must be copied, use pin_memory=True and "
            ".to(device, non_blocking=True)."
        )
    return Advice("Convert the model and its inputs once, before the loop, and take .to() and .float() out of forward.")


def _optimizer(case: Situation) -> Advice | None:
    ways = []
    # Fused optimizers refuse sparse gradients.
    if not case.has_sparse_gradients and not any("fused" in each.lower() for each in case.types):
        ways.append("Make the optimizer with fused=True, which Adam, AdamW, SGD and Adagrad take.")
    if case.trains_unused_rows:
        ways.append(_SPARSE)
    return Advice(" ".join(ways)) if ways else None


def _communication(case: Situation) -> Advice:
    if case.is_serving or not case.is_training:
        return Advice("Use fewer ranks for one model, or a faster link between them.")
    return Advice(
        "Synchronise less often, with accumulation under no_sync(). If DistributedDataParallel sends float32 "
        "gradients, halve them with register_comm_hook(None, bf16_compress_hook)."
    )


def _saying(text: str, *trial: str) -> Callable[[Situation], Advice]:
    return lambda case: Advice(text, trial)


_BY_FINDING: dict[str, Callable[[Situation], Advice | None]] = {
    "where the time is": _by_category,
    "float32 products": lambda case: _lower_precision(replace(case, precision="float32")),
    "dominant layer": _by_category,
    "far below its roof": _below_roof,
    "unfused operators": _fusion,
    "swarm of tiny operators": _fewer_calls,
    "framework overhead": _fewer_calls,
    "slow optimizer": _optimizer,
    "dense gradients": _saying(_SPARSE),
    "host-bound": _host_bound,
    "memory-bound decoding": _decoding,
    "conversions": _conversions,
    "hidden reorders": _layout,
    "exposed communication": _communication,
    "waiting for data": _saying(
        "Give the DataLoader num_workers, or more of them, and do less in __getitem__ and collate_fn."
    ),
    "syncs": _saying(
        "Keep values on the device: call .item(), .cpu() and print only every so many steps, and copy inputs with "
        "pin_memory=True and non_blocking=True."
    ),
    "unfused attention": _saying(
        "Call torch.nn.functional.scaled_dot_product_attention, or pass need_weights=False to MultiheadAttention. In "
        'Transformers, load the model with attn_implementation="sdpa".'
    ),
    "emulated precision": _saying("Convert it with model.float().", "--with", "dtype=float32"),
    "quantisation overhead": _saying(
        "Quantise a longer run of layers, with one QuantStub and one DeQuantStub around them."
    ),
    "slow once quantised": _saying("Leave them in float: set qconfig = None on those modules before converting."),
    "activations": _saying(
        "Wrap each block in torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False), or in Transformers call "
        "model.gradient_checkpointing_enable(). It costs one more forward pass."
    ),
}
