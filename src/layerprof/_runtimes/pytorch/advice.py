"""What to change in PyTorch, for each finding."""

from collections.abc import Callable
from dataclasses import replace

from layerprof_probe.protocol.messages import LOADER_START

from ..._model.situation import LESS_WORK, TUNE, Advice, Situation
from ..._model.topics import FindingKind, Missing

_CHANNELS_LAST = "Make the model and its inputs channels-last, with .to(memory_format=torch.channels_last)."
_SPARSE = "To update only the rows in use, give nn.Embedding sparse=True, and its weights to SparseAdam or SGD."

REMEDIES = {
    FindingKind.TOO_MANY_THREADS: "Call torch.set_num_threads({cores}), or set OMP_NUM_THREADS={cores}.",
    FindingKind.GRAPH_BREAKS: "Run with TORCH_LOGS=graph_breaks to find the lines, and move prints and .item() "
    "out of forward.",
    FindingKind.RECOMPILES: "Run with TORCH_LOGS=recompiles to see which guard fails, and keep shapes and "
    "Python values fixed.",
}
HOW_TO_CAPTURE = {
    Missing.RANGES: "Use layerprof record on the script, or mark its parts with torch.profiler.record_function.",
    Missing.MEMORY: "Use layerprof run, or torch.profiler's profile_memory=True.",
    Missing.SHAPES: "Use layerprof run, or record_shapes=True.",
    Missing.GRAPH_OPERATORS: "For their operators, profile the capture too, with record_shapes=True and "
    "with_stack=True, and run: layerprof import REPLAY CAPTURE -o both.lprof",
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    return _BY_FINDING[finding](situation) if finding in _BY_FINDING else None


def _lower_precision(situation: Situation) -> Advice | None:
    half, device = situation.faster_half, "cuda" if situation.device == "rocm" else situation.device or "cpu"
    if half and situation.is_training:
        scaler = ", with a GradScaler" if half == "float16" else ""
        return Advice(f'Run the forward pass under torch.autocast("{device}", dtype=torch.{half}){scaler}.')
    if half:
        how = f"Convert it with model.to(torch.{half}), which this device has units for, and check the outputs."
        return Advice(how, ("--with", f"dtype={half}"))
    if situation.precision is None or (situation.on_accelerator and situation.precision in ("float32", "tf32")):
        return None
    if situation.is_training or situation.is_quantised or situation.category == "attention":
        return LESS_WORK
    if situation.on_accelerator:
        how = "--quantization fp8" if situation.is_serving else "torchao's quantize_()"
        return (
            Advice(f"Quantise the products, with {how}, and check the outputs.")
            if situation.category == "matmul"
            else LESS_WORK
        )
    return TUNE if situation.precision == "float32" else LESS_WORK


def _layout(situation: Situation) -> Advice:
    if situation.category != "convolution":
        return Advice(
            "The weights are packed again at each call. Use a larger batch, or a runtime that packs them once."
        )
    if situation.has_channels_last:
        return Advice("It is channels-last already. Use a larger batch, over which each weight's reordering is shared.")
    return Advice(_CHANNELS_LAST)


def _by_category(situation: Situation) -> Advice | None:
    if situation.is_about_products:
        return _lower_precision(situation)
    if situation.category == "pooling" and not situation.has_channels_last:
        return Advice(_CHANNELS_LAST)
    if situation.category in ("elementwise", "activation", "normalization", "reduction"):
        return _fusion(situation)
    return _conversions(situation) if situation.category == "conversion" else None


def _below_roof(situation: Situation) -> Advice | None:
    if situation.category == "convolution" and situation.device in ("cuda", "rocm"):
        return Advice(
            "Use a larger batch, and let the library choose its kernels: torch.backends.cudnn.benchmark = True."
        )
    if situation.category == "convolution":
        return _layout(situation)
    if situation.is_about_products:
        return Advice("Use a larger batch, or merge small products into one.")
    return _by_category(situation)


def _fusion(situation: Situation) -> Advice:
    if situation.is_compiled or situation.is_serving:
        return Advice("Use a larger batch, or write the loop that makes these calls as one batched operation.")
    return Advice("Fuse such layers, with torch.compile(model).", ("--with", "compile"))


def _fewer_calls(situation: Situation) -> Advice:
    if situation.is_compiled or situation.is_serving:
        return _fusion(situation)
    return Advice("Fuse the calls with torch.compile(model), or use a larger batch.", ("--with", "compile"))


def _host_bound(situation: Situation) -> Advice | None:
    if situation.uses_graphs:
        return None
    if situation.is_serving:
        return Advice(
            "This step ran without graphs. Leave out --enforce-eager or --disable-cuda-graph (in newer SGLang, check "
            "--cuda-graph-backend-decode), or capture this size too."
        )
    if situation.device not in ("cuda", "rocm"):
        return Advice("Use a larger batch, or fewer kernels, as with torch.compile(model).")
    return Advice('Use a larger batch, or CUDA graphs, as with torch.compile(model, mode="reduce-overhead").')


def _decoding(situation: Situation) -> Advice:
    batch = "Decode more sequences at once, which reads each weight once for all of them."
    if situation.is_quantised:
        return Advice(batch)
    if situation.on_accelerator:
        return Advice(f"{batch} Or make the weights smaller, with fp8 or 4-bit quantisation, if they are not so yet.")
    if half := situation.faster_half:
        return Advice(f"Halve the weights, with model.to(torch.{half}). {batch}", ("--with", f"dtype={half}"))
    return Advice(batch)


def _conversions(situation: Situation) -> Advice:
    if situation.on_accelerator:
        return Advice(
            "Keep tensors on the device, in one type. For those that must be copied, use pin_memory=True and "
            ".to(device, non_blocking=True)."
        )
    return Advice("Convert the model and its inputs once, before the loop, and take .to() and .float() out of forward.")


def _optimizer(situation: Situation) -> Advice | None:
    ways = []
    # Fused optimizers refuse sparse gradients.
    if not situation.has_sparse_gradients and not any("fused" in each.lower() for each in situation.types):
        able = "Adam, AdamW and SGD" if situation.on_accelerator else "Adam, AdamW, SGD and Adagrad"
        ways.append(f"Make the optimizer with fused=True, which {able} take.")
    if situation.trains_unused_rows:
        ways.append(_SPARSE)
    return Advice(" ".join(ways)) if ways else None


def _data(situation: Situation) -> Advice:
    if LOADER_START in situation.types:
        return Advice("Give the DataLoader persistent_workers=True, so that each epoch does not start them again.")
    return Advice("Give the DataLoader num_workers, or more of them, and do less in __getitem__ and collate_fn.")


def _communication(situation: Situation) -> Advice:
    if situation.is_serving or not situation.is_training:
        return Advice("Use fewer ranks for one model, or a faster link between them.")
    return Advice(
        "Synchronise less often, with accumulation under no_sync(). If DistributedDataParallel sends float32 "
        "gradients, halve them with register_comm_hook(None, bf16_compress_hook)."
    )


def _saying(text: str, *trial: str) -> Callable[[Situation], Advice]:
    return lambda situation: Advice(text, trial)


_BY_FINDING: dict[FindingKind, Callable[[Situation], Advice | None]] = {
    FindingKind.WHERE_THE_TIME_IS: _by_category,
    FindingKind.FLOAT32_PRODUCTS: lambda situation: _lower_precision(replace(situation, precision="float32")),
    FindingKind.DOMINANT_LAYER: _by_category,
    FindingKind.FAR_BELOW_ROOF: _below_roof,
    FindingKind.UNFUSED_OPERATORS: _fusion,
    FindingKind.TINY_OPERATORS: _fewer_calls,
    FindingKind.FRAMEWORK_OVERHEAD: _fewer_calls,
    FindingKind.SLOW_OPTIMIZER: _optimizer,
    FindingKind.DENSE_GRADIENTS: _saying(_SPARSE),
    FindingKind.HOST_BOUND: _host_bound,
    FindingKind.MEMORY_BOUND_DECODING: _decoding,
    FindingKind.CONVERSIONS: _conversions,
    FindingKind.HIDDEN_REORDERS: _layout,
    FindingKind.EXPOSED_COMMUNICATION: _communication,
    FindingKind.WAITING_FOR_DATA: _data,
    FindingKind.SYNCS: _saying(
        "Keep values on the device: call .item(), .cpu() and print only every so many steps, and copy inputs with "
        "pin_memory=True and non_blocking=True."
    ),
    FindingKind.UNFUSED_ATTENTION: _saying(
        "Call torch.nn.functional.scaled_dot_product_attention, or pass need_weights=False to MultiheadAttention. In "
        'Transformers, load the model with attn_implementation="sdpa".'
    ),
    FindingKind.EMULATED_PRECISION: _saying("Convert it with model.float().", "--with", "dtype=float32"),
    FindingKind.QUANTISATION_OVERHEAD: _saying(
        "Quantise a longer run of layers, with one QuantStub and one DeQuantStub around them."
    ),
    FindingKind.SLOW_ONCE_QUANTISED: _saying(
        "Leave them in float: set qconfig = None on those modules before converting."
    ),
    FindingKind.ACTIVATIONS: _saying(
        "Wrap each block in torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False), or in Transformers call "
        "model.gradient_checkpointing_enable(). It costs one more forward pass."
    ),
}
