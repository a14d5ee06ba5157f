"""A real example as a model's inputs, made by the model's own Hugging Face processor."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..loading import hub
from ..loading.packages import require
from ..protocol.amounts import plural
from ..protocol.errors import Refusal, first_line
from ..protocol.messages import Request
from ..protocol.note_kinds import chat_template_applied
from ..protocol.notes import Note
from . import media
from .media import Kind
from .notes import example_processed

#: The names that processors give to each kind of data.
INPUT_NAMES = {
    Kind.TEXT: ("input_ids",),
    Kind.IMAGE: ("pixel_values", "flattened_patches"),
    Kind.SOUND: ("input_features", "input_values"),
}
FILES = ("tokenizer.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
USE_INPUT = "give real inputs with --input NAME=FILE.npy"
#: A tokenizer with no limit states a huge one.
NO_LIMIT = 10**9


@dataclass(frozen=True)
class Target:
    """The model that an example is for."""

    #: The repository or the folder that has its processor.
    home: hub.Address
    input_names: Collection[str]
    most_tokens: int | None = None
    #: Whether it takes exactly `most_tokens`, so that a shorter text is padded.
    is_fixed: bool = False


def arrays(example: str, target: Target, request: Request, notes: list[Note]) -> dict[str, Any]:
    """NumPy arrays by input name, with the example in each row of the batch."""
    file = media.file_of(example)
    kind = media.kind_of(file)
    _check_kind(example, file, kind, target)
    item = media.read_text(file) if file and kind is Kind.TEXT else str(file or example)
    made = Processor(target, request, notes).run(kind, item, request.batch or 1)
    taken = {name: array for name, array in made.arrays.items() if name in target.input_names}
    shown = file.name if file else f'"{textwrap.shorten(example, 60, placeholder="...")}"'
    notes.append(example_processed(shown, made.detail, list(taken), request.batch or 1))
    return taken


def check_other_options(request: Request, from_example: Collection[str], others: Collection[str]) -> None:
    """Refuse options that the example would silently override. `others` are the inputs that were made up."""
    for spec in request.inputs:
        if spec.name is None or spec.name in from_example:
            raise Refusal(
                f"--example gives {', '.join(from_example)}. Use --input only for the model's other inputs, by name."
            )
    if request.sequence_length != Request.sequence_length and not any("ids" in name for name in others):
        raise Refusal("--example sets the input's length, so --sequence-length cannot apply. Leave one of them out.")


def _check_kind(example: str, file: Path | None, kind: Kind, target: Target) -> None:
    taken = [each for each, names in INPUT_NAMES.items() if any(name in target.input_names for name in names)]
    if not taken:
        raise Refusal(
            f"No processor makes this model's inputs ({', '.join(target.input_names)}). Leave out --example, and "
            f"{USE_INPUT}."
        )
    if kind not in taken:
        found = f"{file} is {kind.value}" if file else f"there is no file {example}"
        raise Refusal(f"The model takes {' or '.join(each.value for each in taken)}, but {found}. Correct --example.")


def load_tokenizer(target: Target, request: Request) -> Any:
    tokenizer = _load("AutoTokenizer", "tokenizer", target, request)
    # Where there are no files, transformers 5 makes a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise _missing("tokenizer", target)
    return tokenizer


@dataclass(frozen=True)
class Processed:
    arrays: dict[str, Any]
    #: Its size, and how it was fitted.
    detail: str
    is_cut: bool = False


class Processor:
    """A model's own, loaded once."""

    def __init__(self, target: Target, request: Request, notes: list[Note]) -> None:
        self._target, self._request, self._notes = target, request, notes
        self._loaded: dict[str, Any] = {}

    def run(self, kind: Kind, item: str, batch: int) -> Processed:
        """`item` is a text, or the path of an image or a sound."""
        if kind is Kind.TEXT:
            return self._from_text(item, batch)
        return self._from_image(Path(item), batch) if kind is Kind.IMAGE else self._from_sound(Path(item), batch)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._target, self._request)

    def _part(self, loader: str, what: str) -> Any:
        if loader not in self._loaded:
            self._loaded[loader] = _load(loader, what, self._target, self._request)
        return self._loaded[loader]

    def _from_text(self, text: str, batch: int) -> Processed:
        tokenizer, target = self._tokenizer, self._target
        is_chat = self._request.mode == "generate" and bool(tokenizer.chat_template)
        if is_chat:
            message = {"role": "user", "content": text}
            text = tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)
            if chat_template_applied() not in self._notes:
                self._notes.append(chat_template_applied())
        # A template writes the special tokens itself.
        encode = functools.partial(tokenizer, add_special_tokens=not is_chat)
        whole = len(encode(text, verbose=False)["input_ids"])
        limit = min(target.most_tokens or NO_LIMIT, NO_LIMIT if target.is_fixed else tokenizer.model_max_length)
        fitting: dict[str, Any] = {}
        detail = plural(whole, "token")
        if whole > limit:
            fitting = {"truncation": True, "max_length": limit}
            detail += f", cut to the model's limit of {limit:,}"
        elif whole < limit and target.is_fixed:
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            fitting = {"padding": "max_length", "max_length": limit}
            detail += f", padded to {limit:,}"
        return Processed(_as_arrays(encode([text] * batch, return_tensors="np", **fitting)), detail, whole > limit)

    def _from_image(self, file: Path, batch: int) -> Processed:
        image = media.read_image(file)
        detail = f"{image.height}×{image.width} pixels"
        if "input_ids" in self._target.input_names:
            processor = self._part("AutoProcessor", "processor")
            # A language model that sees needs a place for the image in its prompt.
            if marker := getattr(processor, "image_token", None):
                made = processor(text=[str(marker)] * batch, images=[[image]] * batch, return_tensors="np")
                return Processed(_as_arrays(made), detail)
        processor = self._part("AutoImageProcessor", "image processor")
        return Processed(_as_arrays(processor(images=[image] * batch, return_tensors="np")), detail)

    def _from_sound(self, file: Path, batch: int) -> Processed:
        samples, rate = media.read_sound(file)
        extractor = self._part("AutoFeatureExtractor", "feature extractor")
        seconds, wanted = len(samples) / rate, extractor.sampling_rate
        detail = f"{seconds:.1f} s"
        if rate != wanted:
            detail += f", resampled from {rate:,} to {wanted:,} Hz"
        if window := getattr(extractor, "chunk_length", None):
            detail += f", {'cut' if seconds > window else 'padded'} to {window} s"
        made = extractor([media.resampled(samples, rate, wanted)] * batch, sampling_rate=wanted, return_tensors="np")
        return Processed(_as_arrays(made), detail, is_cut=bool(window and seconds > window))


def _as_arrays(made: Any) -> dict[str, Any]:
    """A processor may add lists of sizes, of uneven lengths, which are no inputs."""
    return {name: value for name, value in made.items() if isinstance(value, require("numpy").ndarray)}


def home_of(model: str) -> str | None:
    """Where the processor of a MODEL is, as --processor would name it, if that is known without loading the model."""
    if model.startswith(hub.PREFIX):
        return model
    path = Path(model).absolute()
    # Repositories keep their graphs in a folder of their own, and the processor above it.
    folders = [path] if path.is_dir() else list(path.parents)[:2] if path.is_file() else []
    return next((str(each) for each in folders if model and any((each / name).is_file() for name in FILES)), None)


def address_of(home: str) -> hub.Address:
    folder = home.removeprefix(hub.PREFIX)
    return hub.Address(folder) if Path(folder).is_dir() else hub.parse(home)


def _load(loader: str, what: str, target: Target, request: Request) -> Any:
    home = target.home
    try:
        return getattr(require("transformers"), loader).from_pretrained(
            home.repository, revision=home.revision, trust_remote_code=request.trust_remote_code
        )
    except ImportError as error:
        raise Refusal(f"Cannot load the {what} of {home.repository}: {' '.join(str(error).split())[:400]}") from None
    except (OSError, ValueError, TypeError, KeyError) as error:
        if "trust_remote_code" in str(error):
            raise Refusal(
                f"The {what} of {home.repository} comes with code of its own: if you trust that, pass "
                "--trust-remote-code."
            ) from None
        raise _missing(what, target, f" ({textwrap.shorten(first_line(error), 100, placeholder='...')})") from None


def _missing(what: str, target: Target, why: str = "") -> Refusal:
    return Refusal(
        f"Real examples need the model's {what}, and {target.home.repository} has none that loads{why}. Save it beside "
        f"the model with save_pretrained, or {USE_INPUT}."
    )
