"""Hugging Face models, and inputs that fit them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from ...errors import Refusal, first_line
from ...inputs import AUDIO_SAMPLES, IMAGE_SIDE
from ...packages import require
from ...protocol import Request


def load(name: str, request: Request) -> Any:
    transformers = require("transformers")
    trust = {"trust_remote_code": request.trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **trust)
        own = getattr(transformers, (config.architectures or [""])[0], None)
        remote = [kind for kind in getattr(config, "auto_map", ()) if kind.startswith("AutoModel")]
        loader = own or getattr(transformers, max(remote, key=len, default="AutoModel"))
        return loader.from_pretrained(name, use_safetensors=None if request.allow_pickle else True, **trust)
    except (OSError, ValueError, ImportError) as error:
        if "trust_remote_code" in str(error):
            remedy = "It comes with code of its own: if you trust that, pass --trust-remote-code."
        elif "safetensors" in str(error):
            remedy = "If its weights are a pickle, which can run code, and you trust it, pass --allow-pickle."
        elif isinstance(error, ImportError):
            raise Refusal(f"Cannot load {name}: {' '.join(str(error).split())[:400]}") from None
        else:
            remedy = "Check the name (hf:ORG/NAME) and the connection."
        raise Refusal(f"Cannot load {name}: {first_line(error)}. {remedy}") from None


def inputs_for(model: Any, request: Request, given: Mapping[str, Any]) -> dict[str, Any]:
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
    if main == "pixel_values" or two_towers:
        made.setdefault("pixel_values", noise(*_image_shape(config)))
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


def _image_shape(config: Any) -> tuple[int, ...]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(vision, "image_size", None) or IMAGE_SIDE
    height, width = (size, size) if isinstance(size, int) else size
    frames = (vision.num_frames,) if hasattr(vision, "num_frames") else ()
    return (*frames, getattr(vision, "num_channels", 3), height, width)
