"""Gets a model and its inputs ready to run, in a way that is undone afterwards."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ...inputs import described, examples, shared_inputs
from ...protocol.errors import Refusal
from ...protocol.messages import Request
from ...protocol.notes import Note
from ..base import Arrays, Live
from . import accelerator, devices, files, huggingface, tensors, transforms, weights
from .call import Call
from .notes import inputs_made_up


@dataclass(frozen=True)
class Prepared:
    model: Any
    call: Call
    #: Empty for a model on the CPU.
    accelerators: list[Any]
    batch: int | None
    #: Whether the model is the user's own object, which must be left as it was found.
    borrowed: bool
    loss: Any
    optimizer: Any
    #: The call with another model's inputs in the places of its own.
    call_for: Callable[[Arrays], Call]


def prepare(request: Request, live: Live | None, cleanup: ExitStack, notes: list[Note]) -> Prepared:
    if request.device:
        accelerator.check_present(request.device)
    if request.threads:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(request.threads)
    cleanup.enter_context(torch.random.fork_rng(devices=[]))
    torch.default_generator.manual_seed(request.seed)
    borrowed = not request.model
    live = live or _load(request, notes)
    model = live.model
    if not isinstance(model, torch.nn.Module):
        raise Refusal(f"A {type(model).__name__} is not a model. Wrap it in a torch.nn.Module.")
    if request.weights:
        if borrowed:
            weights.keep(model, cleanup)
        weights.load(model, Path(request.weights), notes)
    if request.example:
        live = replace(live, inputs=None, batch=None)
    own, call = _calls(live, request, notes)
    device = devices.main_device(model, call, request.device)
    dtype = getattr(torch, request.dtype) if request.dtype else None
    stored = [*model.parameters(), *model.buffers()]
    moves = devices.must_move(model, device, request.device)
    if moves or any(each.is_floating_point() and dtype not in (None, each.dtype) for each in stored):
        model = (copy.deepcopy(model) if borrowed else model).to(device=device if moves else None, dtype=dtype)
    model = transforms.applied(model, request.transforms, borrowed, cleanup)
    accelerators = devices.accelerators_of(model, device)
    if accelerators:
        cleanup.enter_context(accelerator.made_current(accelerators[0]))
        cleanup.enter_context(accelerator.seeded(accelerators, request.seed))
    cleanup.enter_context(torch.no_grad())
    _set_mode(model, request.mode == "train", cleanup)
    floats = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), None)
    wanted = dtype or (floats if live.inputs is None else None)

    as_given = [] if moves or not stored or request.inputs or live.inputs is None else list(call.tensors())

    def copied(tensor: Any) -> Any:
        # Always a copy, since a model may write to its inputs.
        made = tensor.detach().to(dtype=wanted if tensor.is_floating_point() else None, copy=True)
        return made.requires_grad_(tensor.requires_grad)

    def run(each: Call) -> None:
        devices.placed(model, each, device, as_given).run(model)

    call = call.convert(copied)
    call.check(getattr(model, "_orig_mod", model))
    if any(map(torch.nn.parameter.is_lazy, stored)):
        run(call)
    if borrowed:
        _keep_buffers(model, cleanup)
    if own is not None and request.mode != "generate":
        described.check_accepted(run, call, own.convert(copied), Call.describe)
    call = devices.placed(model, call, device, as_given)
    stated = None if request.inputs else request.batch or live.batch
    batch = stated or call.batch_size(model) or request.batch
    plain = getattr(model, "_orig_mod", model)
    as_loaded = Call.of(plain, live.inputs)

    def call_for(example: Arrays) -> Call:
        shared = shared_call(plain, as_loaded, example, request, notes)
        return devices.placed(model, shared.convert(copied), device, as_given)

    return Prepared(model, call, accelerators, batch, borrowed, live.loss, live.optimizer, call_for)


def _load(request: Request, notes: list[Note]) -> Live:
    if request.model.startswith("hf:") or Path(request.model).is_dir():
        return Live(huggingface.load(request, notes))
    if request.model.lower().endswith(".pt2") and request.mode != "infer":
        raise Refusal(f"An exported program has one fixed graph, so --mode {request.mode} cannot apply. Use a factory.")
    return files.load(Path(request.model), request, notes)


def _calls(live: Live, request: Request, notes: list[Note]) -> tuple[Call | None, Call]:
    """The model's own inputs if the user changed them, and the inputs to run."""
    model = getattr(live.model, "_orig_mod", live.model)
    own = Call.of(model, live.inputs)
    if request.shared:
        return None, shared_call(model, own, shared_inputs.read(request.shared), request, notes)
    if request.example:
        return _example_calls(model, request.example, request, notes)
    if live.inputs is None and hasattr(model, "main_input_name"):
        given = own.requested(model, _named_after(model.main_input_name, request))
        call = own.updated(huggingface.inputs_for(model, request, given, notes))
        if not given and request.sequence_length <= Request.sequence_length:
            return None, call
        with suppress(Refusal):
            own = own.updated(huggingface.inputs_for(model, Request(mode=request.mode), {}, []))
        return own, call
    if live.inputs is None:
        _check_described(model, own, request)
    if request.inputs:
        return own, own.updated(own.requested(model, request))
    if request.batch and request.model.lower().endswith(".pt2"):
        rows, batched = torch.arange(request.batch), model.layerprof_batched
        if batched:
            return own, own.convert(lambda tensor: tensor[rows % len(tensor)] if id(tensor) in batched else tensor)
        if request.batch != own.batch_size(model):
            raise Refusal(
                f"The program's inputs have a fixed size ({', '.join(own.describe())}), so --batch {request.batch} "
                "cannot apply. Export it with a dynamic batch axis."
            )
    if live.batch is None and request.batch != own.batch_size(model):
        described.check_batch(own.tensors(), request)
    return None, own


def shared_call(model: Any, own: Call, arrays: Arrays, request: Request, notes: list[Note]) -> Call:
    """The model's call, with another model's inputs in the places of its own."""
    had = own.tensors()
    slots = [described.Slot(name, [None] * each.ndim, tensors.dtype_name(each)) for name, each in had.items()]
    if not had and not own.names:
        data = [array for name, array in arrays.items() if name not in shared_inputs.LABELS]
        return replace(own, args=tuple(map(torch.from_numpy, data)))
    if not had:
        main = getattr(model, "main_input_name", None)
        first = [main] if isinstance(main, str) else _required(model, own) or own.names[:1]
        slots = [described.Slot(name, None, "") for name in first]
    # Given labels, a model computes a loss too, which only training wants.
    takes_labels = request.mode == "train" or any(spec.name in shared_inputs.LABELS for spec in request.inputs)
    optional = [name for name in own.names if name not in had and (takes_labels or name not in shared_inputs.LABELS)]
    found = shared_inputs.repeated(shared_inputs.matched(arrays, slots, optional, notes), request.batch)
    given = {name: torch.from_numpy(array) for name, array in found.items()}
    for slot in slots:
        if slot.name not in given and (made := _made_anew(slot, had, found)) is not None:
            given[slot.name] = made
    if lacking := [slot.name for slot in slots if slot.name not in given]:
        raise Refusal(
            f"The shared inputs ({', '.join(described.describe(arrays))}) have nothing for the model's "
            f"{', '.join(lacking)}. Give both models the same inputs, with --input or --dataset."
        )
    names = iter(had)

    def replaced(tensor: Any) -> Any:
        return given[next(names)].to(tensor.device, tensor.dtype)

    # NumPy saves 64-bit floats by default, which few models take.
    added = {
        name: each.float() if each.is_floating_point() else each for name, each in given.items() if name not in had
    }
    if not had and hasattr(model, "main_input_name"):
        added = huggingface.inputs_for(model, request, added, [])
    return own.convert(replaced).updated(added)


def _made_anew(slot: described.Slot, had: dict[str, Any], example: Arrays) -> Any | None:
    """A mask, token types or positions for an example that lacks them. None where they cannot be known."""
    if not shared_inputs.has_neutral_value(slot):
        return None
    own = had.get(slot.name)
    before, data = (shared_inputs.sequence_for(slot.name, each) for each in (had, example))
    if data is not None and own is None:
        return torch.from_numpy(shared_inputs.neutral(replace(slot, dtype="int64"), data.shape[:2]))
    if data is not None and before is not None and own is not None and _is_per_token(own, before):
        shape = [1] * (own.ndim - 1) + [data.shape[1]]
        if own.ndim > 1 and len(own) == len(before):
            shape[0] = len(data)
        return torch.from_numpy(shared_inputs.neutral(replace(slot, dtype="int64"), shape))
    # Any other, such as a causal mask, holds only for the sizes that it came with.
    is_same_size = all(array.shape == had[name].shape for name, array in example.items() if name in had)
    return own if is_same_size else None


def _is_per_token(tensor: Any, data: Any) -> bool:
    rows, length = data.shape[:2]
    return tensor.ndim > 0 and tensor.shape[-1] == length and tensor.numel() in (length, rows * length)


def _required(model: Any, call: Call) -> list[str]:
    if isinstance(model, torch.jit.ScriptModule):
        return [each.name for each in model.forward.schema.arguments[1:] if not each.has_default_value()]
    parameters = inspect.signature(model.forward).parameters
    return [name for name in call.names if parameters[name].default is inspect.Parameter.empty]


def _example_calls(model: Any, example: str, request: Request, notes: list[Note]) -> tuple[Call | None, Call]:
    real = huggingface.from_example(model, example, request, notes)
    empty = Call.of(model, None)
    given = {**empty.requested(model, request), **real}
    whole = huggingface.inputs_for(model, request, given, notes)
    made_up = [name for name in whole if name not in given]
    examples.check_other_options(request, real, made_up)
    if made_up:
        notes.append(inputs_made_up(made_up))
    own = empty.updated(huggingface.inputs_for(model, request, real, [])) if request.inputs else None
    return own, empty.updated(whole)


def _check_described(model: Any, call: Call, request: Request) -> None:
    """A model that came with no inputs needs an --input for each parameter that has no default."""
    needed = _required(model, call)
    given = [spec.name or next(iter(call.names), None) for spec in request.inputs]
    is_ambiguous = len(given) != len(set(given))
    if is_ambiguous or (set(given) <= set(call.names) and not set(needed) <= set(given)):
        flags = " ".join(f"--input {name}=SHAPE" for name in needed or call.names)
        raise Refusal(
            f"{type(model).__name__} came with no inputs, so describe each: {flags}. A SHAPE is like 1x3x224x224 or "
            "1x128:int64, and a .npy file may take its place."
        )


def _named_after(name: str, request: Request) -> Request:
    return replace(request, inputs=[replace(spec, name=spec.name or name) for spec in request.inputs])


def _set_mode(model: Any, training: bool, cleanup: ExitStack) -> None:
    flags = [(module, module.training) for module in model.modules() if hasattr(module, "training")]
    # In a model that is already training, a module in eval mode was frozen on purpose.
    if all(flag == training for _, flag in flags) or (training and flags[0][1]):
        return

    def restore() -> None:
        # Through train() first, since a module may override it to do more than set the flag.
        model.train(flags[0][1])
        for module, flag in flags:
            module.training = flag

    # An exported graph has its mode built in, and refuses to change it.
    with suppress(NotImplementedError):
        model.train(training)
        cleanup.callback(restore)


def _keep_buffers(model: Any, cleanup: ExitStack) -> None:
    saved = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]

    # An embedding with max_norm rewrites its own weights, even in inference.
    rewritten = [
        (each.weight, each.weight.clone())
        for each in model.modules()
        if isinstance(each, (torch.nn.Embedding, torch.nn.EmbeddingBag)) and each.max_norm
    ]

    def restore() -> None:
        for weight, values in rewritten:
            weight.copy_(values)
        for module, name, buffer, values in saved:
            module._buffers[name] = buffer
            if buffer.shape == values.shape and not torch.equal(buffer, values):
                buffer.copy_(values)

    cleanup.callback(restore)
