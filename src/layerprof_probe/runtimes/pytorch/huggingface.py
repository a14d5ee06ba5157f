"""Hugging Face models, and inputs that fit them."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ...inputs import examples
from ...inputs.described import AUDIO_SAMPLES, IMAGE_SIDE
from ...loading import hub
from ...loading.packages import require
from ...protocol.errors import Refusal, first_line
from ...protocol.messages import Request
from ...protocol.notes import Note
from . import tensors
from .notes import image_size_chosen, runs_in_saved_dtype

#: Some processors give a number of pixels under the same keys as a side.
LONGEST_SIDE = 4096


def load(request: Request, notes: list[Note]) -> Any:
    transformers = require("transformers")
    address = address_of(request.model)
    name, options = address.repository, {"trust_remote_code": request.trust_remote_code, "revision": address.revision}
    try:
        loader = loader_for(transformers.AutoConfig.from_pretrained(name, **options))
        with _without_conversion(transformers):
            model = loader.from_pretrained(name, use_safetensors=None if request.allow_pickle else True, **options)
    except (OSError, ValueError, ImportError) as error:
        if "trust_remote_code" in str(error):
            remedy = "It comes with code of its own: if you trust that, pass --trust-remote-code."
        elif "safetensors" in str(error):
            remedy = "If its weights are a pickle, which can run code, and you trust it, pass --allow-pickle."
        elif isinstance(error, ImportError):
            raise Refusal(f"Cannot load {name}: {' '.join(str(error).split())[:400]}") from None
        else:
            raise hub.refusal(address, error) from None
        raise Refusal(f"Cannot load {name}: {first_line(error)}. {remedy}") from None
    if not request.dtype and model.dtype != torch.float32:
        notes.append(runs_in_saved_dtype(tensors.dtype_name(model)))
    return model


def _without_conversion(transformers: Any) -> AbstractContextManager[object]:
    """For pickled weights it would ask a Space to open a pull request on the model. Early versions have no switch."""
    return mock.patch.object(transformers.modeling_utils, "auto_conversion", return_value=(None,) * 3, create=True)


def address_of(model: str) -> hub.Address:
    name = model.removeprefix(hub.PREFIX)
    if Path(name).is_dir():
        return hub.Address(name)
    address = hub.parse(model)
    if address.file:
        raise Refusal(f"Of the files in a repository, only .onnx can be run. For the model: hf:{address.repository}")
    return address


def loader_for(config: Any) -> Any:
    transformers = require("transformers")
    # A timm checkpoint names no architecture, and AutoModel would leave its classifier out.
    if config.model_type == "timm_wrapper" and config.num_labels:
        return transformers.AutoModelForImageClassification
    own = getattr(transformers, (config.architectures or [""])[0], None)
    remote = [kind for kind in getattr(config, "auto_map", ()) if kind.startswith("AutoModel")]
    return own or getattr(transformers, max(remote, key=len, default="AutoModel"))


def renamed(model: Any, state: Mapping[str, Any]) -> dict[str, Any] | None:
    """A checkpoint under the model's names, since transformers renames weights as it saves and loads."""
    if not hasattr(model, "main_input_name") or not hasattr(type(model), "from_pretrained"):
        return None
    try:
        twin, report = type(model).from_pretrained(
            None,
            config=copy.deepcopy(model.config),
            state_dict=dict(state),
            dtype=model.dtype,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (RuntimeError, ValueError, TypeError, OSError):
        return None
    found = {key: value for key, value in twin.state_dict().items() if key not in report["missing_keys"]}
    # What does not fit is kept, without its values, so that it is reported as for any other model.
    found |= {key: torch.empty(0) for key in sorted(report["unexpected_keys"])}
    for mismatch in report["mismatched_keys"]:
        if isinstance(mismatch, str):  # transformers 4 does not give the shape
            return None
        found[mismatch[0]] = torch.empty(mismatch[1], device="meta")
    return found


def from_example(model: Any, example: str, request: Request, notes: list[Note]) -> dict[str, Any]:
    name = getattr(getattr(model, "config", None), "name_or_path", None)
    if not name or not hasattr(model, "main_input_name"):
        raise Refusal(
            f"--example needs a processor, and this {type(model).__name__} has none: only a model loaded from Hugging "
            f"Face or a saved folder does. Leave it out, and {examples.USE_INPUT}."
        )
    home = address_of(request.model) if request.model.startswith(hub.PREFIX) else hub.Address(name)
    parameters = inspect.signature(model.forward).parameters
    names = [key for key, each in parameters.items() if each.kind != each.VAR_KEYWORD]
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    # Some configurations say -1 for no limit.
    target = examples.Target(home, names, limit if limit and limit > 0 else None)
    return {key: torch.from_numpy(array) for key, array in examples.arrays(example, target, request, notes).items()}


def processor_of(model: Any) -> str | None:
    """That of the first Hugging Face model within it."""
    names = (getattr(getattr(each, "config", None), "name_or_path", None) for each in model.modules())
    return next((hub.PREFIX + name for name in names if name), None)


def tokenizer_of(model: Any, request: Request) -> Any | None:
    own = request.model if request.model.startswith(hub.PREFIX) else getattr(model.config, "name_or_path", None)
    for home in filter(None, (own, request.processor)):
        with suppress(Refusal):
            return examples.load_tokenizer(examples.Target(address_of(home), ()), request)
    return None


def without_cache(value: Any) -> Any:
    """A KV cache is state, and no output. Older models keep it as tuples, under a name of its own."""
    kinds = [kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("transformers.")]
    if any(kind.endswith("Cache") for kind in kinds):
        return None
    if "ModelOutput" in kinds:
        return {name: item for name, item in value.items() if name != "past_key_values"}
    return value


def inputs_for(model: Any, request: Request, given: Mapping[str, Any], notes: list[Note]) -> dict[str, Any]:
    """Inputs of each kind that the model takes. Those that it makes follow the sizes of the `given` ones."""
    config = model.config
    accepted = inspect.signature(model.forward).parameters
    main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    batch = next((len(tensor) for tensor in given.values() if tensor.ndim > 1), request.batch or 1)
    text = config.get_text_config()
    random = torch.Generator().manual_seed(request.seed)

    def ids(limit_name: str) -> Any:
        length = min(request.sequence_length, getattr(text, limit_name, None) or request.sequence_length)
        # The first ids are padding and markers, which some models treat apart.
        tokens = torch.randint(
            min(10, text.vocab_size - 1), min(1000, text.vocab_size), (batch, length), generator=random
        )
        # Classifiers built on BART read the last end-of-sequence token, and fail without one.
        if config.is_encoder_decoder and isinstance(getattr(text, "eos_token_id", None), int):
            tokens[:, -1] = text.eos_token_id
        return tokens

    def noise(*shape: int) -> Any:
        return torch.randn((batch, *shape), generator=random)

    made = dict(given)
    two_towers = hasattr(config, "vision_config") and hasattr(config, "text_config") and not model.can_generate()
    if main == "input_ids" or two_towers:
        made.setdefault("input_ids", ids("max_position_embeddings"))
        if "attention_mask" in accepted:
            made.setdefault("attention_mask", torch.ones_like(made["input_ids"]))
    if (main == "pixel_values" or two_towers) and "pixel_values" not in made:
        made["pixel_values"] = noise(*_image_shape(config, request, notes))
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        made.setdefault(main, noise(config.num_mel_bins, 2 * config.max_source_positions))
    if main == "input_values":
        spectrogram = hasattr(config, "num_mel_bins") and hasattr(config, "max_length")
        made.setdefault(main, noise(config.max_length, config.num_mel_bins) if spectrogram else noise(AUDIO_SAMPLES))
    if main not in made:
        raise Refusal(f"layerprof cannot make up this model's input {main}. Give it with --input {main}=SHAPE.")
    if config.is_encoder_decoder and "decoder_input_ids" in accepted and request.mode != "generate":
        made.setdefault("decoder_input_ids", ids("max_target_positions"))
    return made


def _image_shape(config: Any, request: Request, notes: list[Note]) -> tuple[int, ...]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    of_timm = (getattr(config, "pretrained_cfg", None) or {}).get("input_size", [])[1:]
    size = _processor_size(_processor_settings(config, request)) or of_timm or getattr(vision, "image_size", None)
    height, width = size if isinstance(size, (list, tuple)) else (size or IMAGE_SIDE,) * 2
    notes.append(image_size_chosen(height, width, is_stated=bool(size)))
    frames = (vision.num_frames,) if hasattr(vision, "num_frames") else ()
    return (*frames, getattr(vision, "num_channels", 3), height, width)


def _processor_settings(config: Any, request: Request) -> dict[str, Any]:
    """From the file, since making the processor may need torchvision. For a live model nothing is downloaded."""
    revision = address_of(request.model).revision if request.model.startswith(hub.PREFIX) else None
    for name in ("preprocessor_config.json", "processor_config.json") if config.name_or_path else ():
        with suppress(OSError, ValueError, TypeError):
            file = require("transformers").utils.cached_file(
                config.name_or_path, name, revision=revision, local_files_only=not request.model
            )
            settings = json.loads(Path(file).read_text(encoding="utf-8"))
            return settings.get("image_processor", settings)
    return {}


def _processor_size(settings: Mapping[str, Any]) -> Any:
    """What it crops to, or else resizes to: a side, or a height and a width."""
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = crop or (settings.get("size") if settings.get("do_resize", True) else None)
    if not isinstance(size, Mapping):
        return size
    if size.get("height") and size.get("width"):
        return size["height"], size["width"]
    side = size.get("shortest_edge") or size.get("longest_edge")
    return side if side and side <= LONGEST_SIDE else None
