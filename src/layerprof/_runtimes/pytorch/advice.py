"""What to change in PyTorch, for each finding."""

from collections.abc import Callable
from dataclasses import replace

from layerprof_probe.protocol.messages import LOADER_START, Role
from layerprof_probe.runtimes.pytorch import CUDNN_BENCHMARK

from ..._model.situation import AWKWARD_SHAPES, LESS_WORK, TOO_SMALL_TO_MIX, TUNE, Advice, Situation
from ..._model.topics import FindingKind, Missing
from .script_tuning import FUSED_OPTIMIZERS, without_checkpointing

_CHANNELS_LAST = Advice(
    "Make the model channels-last, with model.to(memory_format=torch.channels_last).", is_for_script_tune=True
)
_FAST_PATHS = ("aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention")
_SPARSE = "To update only the rows in use, give nn.Embedding sparse=True, and its weights to SparseAdam or SGD."

REMEDIES = {
    FindingKind.TOO_MANY_THREADS: "Call torch.set_num_threads({cores}), or set OMP_NUM_THREADS={cores}.",
    FindingKind.GRAPH_BREAKS: "Run with TORCH_LOGS=graph_breaks to find the lines, and move prints and .item() "
    "out of forward.",
    FindingKind.RECOMPILES: "Run with TORCH_LOGS=recompiles to see which guard fails, and keep shapes and "
    "Python values fixed.",
}
HOW_TO_CAPTURE = {
    Missing.OPERATORS: "Give torch.profiler ProfilerActivity.CPU too, and run the model in the thread that starts it.",
    Missing.DEVICE_ACTIVITY: "Use layerprof record on the script, or give torch.profiler ProfilerActivity.CUDA too.",
    Missing.STEADY_STATE: "Record later steps, with torch.profiler.schedule(wait=5, warmup=2, active=5).",
    Missing.STEPS: "Give torch.profiler a schedule, and call its step() after each step.",
    Missing.RANGES: "Use layerprof record on the script, or mark its parts with torch.profiler.record_function.",
    Missing.MEMORY: "Use layerprof run, or torch.profiler's profile_memory=True.",
    Missing.SHAPES: "Give torch.profiler record_shapes=True, or use layerprof run.",
    Missing.GRAPH_OPERATORS: "For their operators, profile the capture too, with record_shapes=True and "
    "with_stack=True, and run: layerprof import REPLAY CAPTURE -o both.lprof",
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    return _BY_FINDING[finding](situation) if finding in _BY_FINDING else None


def _lower_precision(situation: Situation) -> Advice | None:
    half, device = situation.faster_half, "cuda" if situation.device == "rocm" else situation.device or "cpu"
    if half and (situation.is_training or situation.is_beside_training):
        scaler = ", with a GradScaler" if half == "float16" and situation.is_training else ""
        if situation.usage.mixed_type:
            return Advice("These layers run outside autocast, or it leaves them in float32. Move them inside it.")
        text = f'Run the forward pass under torch.autocast("{device}", dtype=torch.{half}){scaler}.'
        if situation.is_too_small_to_mix:
            return TOO_SMALL_TO_MIX
        # With several models, the line that calls one of them may not be this layer's.
        role = Role.MODEL_CALL if len(situation.usage.models) <= 1 else None
        return Advice(text, role=role, is_for_script_tune=half == "bfloat16")
    if half:
        how = f"Convert it with model.to(torch.{half}), which this device has units for, and check the outputs."
        return Advice(how, ("--with", f"dtype={half}"))
    if situation.precision is None or (situation.on_accelerator and situation.precision in ("float32", "tf32")):
        return None
    if (
        situation.is_training
        or situation.is_beside_training
        or situation.is_quantised
        or situation.category == "attention"
    ):
        return LESS_WORK
    if situation.on_accelerator:
        how = "--quantization fp8" if situation.is_serving else "torchao's quantize_()"
        if situation.category != "matmul":
            return LESS_WORK
        if situation.has_quantised_layers:
            return Advice("The model is quantised, at least in part. Use a larger batch, or quantise what is left.")
        return Advice(f"Quantise the linear layers, with {how}, and check the outputs.")
    return TUNE if situation.precision == "float32" else LESS_WORK


def _layout(situation: Situation) -> Advice:
    if situation.category != "convolution":
        return Advice(
            "The weights are packed again at each call. Use a larger batch, or a runtime that packs them once."
        )
    if situation.has_channels_last:
        return Advice("It is channels-last already. Use a larger batch, over which each weight's reordering is shared.")
    return _CHANNELS_LAST


def _by_category(situation: Situation) -> Advice | None:
    if situation.is_about_products:
        return _lower_precision(situation)
    if situation.category == "pooling" and not situation.has_channels_last:
        if situation.on_accelerator or not any("2d" in each.lower() for each in situation.types):
            return None
        return replace(_CHANNELS_LAST, text=f"On a CPU, pooling is slow in the default layout. {_CHANNELS_LAST.text}")
    if situation.category in ("elementwise", "activation", "normalization", "reduction"):
        return _fusion(situation)
    return _conversions(situation) if situation.category == "conversion" else None


def _below_roof(situation: Situation) -> Advice | None:
    if situation.category == "convolution" and situation.device in ("cuda", "rocm"):
        if CUDNN_BENCHMARK in situation.usage.switches:
            return Advice("Use a larger batch.")
        text = "Use a larger batch, and let the library choose its kernels: torch.backends.cudnn.benchmark = True."
        return Advice(text, is_for_script_tune=True)
    if situation.category == "convolution":
        return _layout(situation)
    if situation.is_about_products:
        small = Advice("Use a larger batch, or merge small matmuls into one.")
        return AWKWARD_SHAPES if situation.has_large_calls and situation.category == "matmul" else small
    return _by_category(situation)


def _fusion(situation: Situation) -> Advice:
    if situation.is_compiled or situation.is_serving:
        return Advice("Use a larger batch, or merge neighbouring calls into one kernel.")
    return Advice("Fuse such layers, with torch.compile(model).", ("--with", "compile"), is_for_script_tune=True)


def _fewer_calls(situation: Situation) -> Advice:
    if situation.is_compiled or situation.is_serving:
        return _fusion(situation)
    return Advice(
        "Fuse the calls with torch.compile(model), or use a larger batch.",
        ("--with", "compile"),
        is_for_script_tune=True,
    )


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
    if (half := situation.faster_half) and not situation.is_beside_training:
        return Advice(f"Halve the weights, with model.to(torch.{half}). {batch}", ("--with", f"dtype={half}"))
    return Advice(batch)


def _conversions(situation: Situation) -> Advice:
    if situation.on_accelerator:
        return Advice(
            "Keep tensors on the device, in one type. If some must come from the host, use pin_memory=True and "
            ".to(device, non_blocking=True)."
        )
    return Advice("Convert the model and its inputs once, before the loop, and take .to() and .float() out of forward.")


def _optimizer(situation: Situation) -> Advice | None:
    usage, names = situation.usage, " ".join([*situation.types, *situation.operators]).lower()
    is_adam = usage.optimizer in ("Adam", "AdamW") if usage.optimizer else "lerp" in names and "addcdiv" in names
    # Fused optimizers refuse sparse gradients.
    can_fuse = not situation.has_sparse_gradients and "fused" not in names
    if usage.optimizer:
        # On a CPU, SGD is one pass over its data already.
        can_help = usage.optimizer != "SGD" or situation.on_accelerator
        can_fuse = usage.can_fuse and usage.optimizer in FUSED_OPTIMIZERS and can_help
    ways = []
    if can_fuse and usage.optimizer:
        ways.append(f"Make the {usage.optimizer} with fused=True.")
    elif can_fuse:
        able = "Adam, AdamW and SGD" if situation.on_accelerator else "Adam, AdamW, SGD and Adagrad"
        ways.append(f"Make the optimizer with fused=True, which {able} take.")
    if situation.trains_unused_rows:
        ways.append(_SPARSE)
    if not ways:
        return None
    is_known = can_fuse and is_adam and not situation.on_accelerator
    return Advice(" ".join(ways), role=Role.OPTIMIZER, is_for_script_tune=can_fuse, has_known_gain=is_known)


def _data(situation: Situation) -> Advice:
    loading, loader = situation.loading, situation.usage.loader
    cheaper = f"Make {situation.slow_function or '__getitem__'} cheaper, or do its work once and keep the results."
    if situation.slow_function in ("TensorDataset.__getitem__", "default_collate"):
        cheaper = "Samples are fetched one by one and stacked. If they are in one tensor, index it by whole batches."
    if LOADER_START in situation.types:
        if loader and loader.is_persistent:
            return Advice("The workers persist already. Use longer epochs, or make the first batch cheaper.")
        text = "Give the DataLoader persistent_workers=True, so that each epoch does not start them again."
        return Advice(text, role=Role.LOADER, is_for_script_tune=True, has_known_gain=True)
    if not loading or not loading.is_known:
        return Advice("Give the DataLoader num_workers, or more of them, and do less in __getitem__ and collate_fn.")
    if loading.loader.epoch_batches == 1:
        return Advice(f"Each pass over the DataLoader gives one batch, so workers could make none ahead. {cheaper}")
    if loading.gain_us < 0.05 * loading.step_us:
        workers = "more workers" if loading.loader.workers else "workers"
        if loading.has_free_core:
            return Advice(f"With {workers}, handing batches over would cost as much as it wins. {cheaper}")
        return Advice(f"No core is free for {workers}. {cheaper}")
    text = f"Give the DataLoader num_workers={loading.best_workers}"
    if loading.loader.epochs > 1 and not loading.loader.is_persistent:
        text += " and persistent_workers=True"
    if loading.loader.is_stream:
        share = "Each worker goes through all of an IterableDataset, so first give each a share, by get_worker_info()"
        return Advice(f"{text}. {share}.", role=Role.LOADER)
    if loading.mostly_waits or loading.has_free_core:
        return Advice(f"{text}.", role=Role.LOADER, is_for_script_tune=True, has_known_gain=True)
    if loading.cores > loading.busy_cores:
        return Advice(f"{text}.", role=Role.LOADER, is_for_script_tune=True)
    crowded = "The model's threads use every core, so workers may win only with fewer of those."
    return Advice(f"{cheaper} {crowded}", is_for_script_tune=True)


def _attention(situation: Situation) -> Advice:
    if any(name in situation.operators for name in _FAST_PATHS):
        return Advice(
            "This is the fast path of PyTorch's own Transformer layers, which stores the whole matrix of scores. Time "
            "it after torch.backends.mha.set_fastpath_enabled(False), and keep that if it is faster."
        )
    if "aten::_scaled_dot_product_attention_math" not in situation.operators:
        return Advice(
            "Call torch.nn.functional.scaled_dot_product_attention, or pass need_weights=False to MultiheadAttention. "
            'In Transformers, load the model with attn_implementation="sdpa".'
        )
    start = "scaled_dot_product_attention took its unfused path"
    if not situation.on_accelerator and any("bernoulli" in name for name in situation.operators):
        return Advice(
            f"{start}, since on a CPU the fused one has no dropout. If training can do without it, set the "
            "attention's dropout to 0."
        )
    return Advice(
        f"{start}. The fused ones need inputs with four axes, of one type and head size, and a mask with no gradient."
    )


def _emulated(situation: Situation) -> Advice:
    if situation.usage.mixed_type:
        text = "Turn autocast off, with enabled=False."
        return Advice(text, role=Role.MIXED_PRECISION, is_for_script_tune=True, has_known_gain=True)
    if any("_to_copy" in name for name in situation.operators):
        return Advice("Turn autocast off, or remove the casts, so that it runs in float32.", has_known_gain=True)
    return Advice("Convert it with model.float().", ("--with", "dtype=float32"), has_known_gain=True)


def _recomputation(situation: Situation) -> Advice:
    text = without_checkpointing(situation.usage)
    if situation.usage.free_bytes is None:
        text = "If that much memory is free, switch checkpointing off."
    elif Role.CHECKPOINTING not in situation.usage.lines:
        text = "Have the forward pass keep these layers' results, so that its backward need not call them again."
        return Advice(text, has_known_gain=True)
    return Advice(text, role=Role.CHECKPOINTING, is_for_script_tune=True, has_known_gain=True)


def _converted_weights(situation: Situation) -> Advice:
    text = "Convert the weights once, when the model is loaded, and take the conversion out of forward."
    return Advice(f"{text} They will then take more memory.", has_known_gain=not situation.usage.mixed_type)


def _communication(situation: Situation) -> Advice:
    if situation.is_serving or not situation.is_training:
        return Advice("Use fewer ranks for one model, or a faster link between them.")
    if "all_to_all" in situation.types:
        return Advice(
            "Most of it is all-to-all, as for sharded embeddings or experts. Start it earlier, with async_op=True, so "
            "that other work runs beside it, or send a 16-bit type."
        )
    if {"all_gather", "reduce_scatter"} & set(situation.types):
        return Advice(
            "Most of it gathers or scatters shards. With FSDP, prefetch the next block, use a 16-bit param_dtype and "
            "reduce_dtype, or shard within each machine only."
        )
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
    FindingKind.UNFUSED_ATTENTION: _attention,
    FindingKind.EMULATED_PRECISION: _emulated,
    FindingKind.RECOMPUTATION: _recomputation,
    FindingKind.WEIGHTS_CONVERTED: _converted_weights,
    FindingKind.ANOMALY_DETECTION: lambda situation: Advice(
        "Switch it off, except while you look for a NaN.", role=Role.ANOMALY_DETECTION, is_for_script_tune=True
    ),
    FindingKind.NO_KV_CACHE: _saying(
        "Keep each layer's keys and values, and give the model only the newest token. In Transformers, that is "
        "use_cache=True."
    ),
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
