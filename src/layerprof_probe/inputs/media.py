"""What an example is: a text, or a file that holds a text, an image or a sound."""

from __future__ import annotations

import importlib.util
import re
import wave
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from ..loading.packages import require
from ..protocol.errors import Refusal, first_line

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic",
)  # fmt: skip
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff")
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
_SOUND_START = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]|FORM....AIF", re.DOTALL)
#: One word with a slash or a suffix, or several words that begin as a path does.
_LIKE_A_PATH = re.compile(r"[!-~]*[/\\][!-~]*|\S+\.[A-Za-z][A-Za-z0-9]{1,4}|(\.{1,2}|~)/.*|[A-Za-z]:\\.*")


class Kind(Enum):
    TEXT = "a text"
    IMAGE = "an image"
    SOUND = "a sound"


def file_of(example: str, folder: Path = Path()) -> Path | None:
    """None for a text. What looks like a path must be one, or a typing error would be profiled as a sentence."""
    if not example.strip():
        raise Refusal("--example is empty. Give a sentence, or the path of a text, an image or a sound.")
    with suppress(OSError, ValueError):  # a sentence can be too long for a path
        if (folder / example).is_file():
            return folder / example
        if (folder / example).is_dir() and _LIKE_A_PATH.fullmatch(example):
            raise Refusal(f"--example takes one file, and {example} is a folder. In compare and tune, use --dataset.")
    if re.fullmatch(r"https?://\S+", example):
        raise Refusal(f"--example does not download {example}. Save it as a file, and give that.")
    has_suffix = example.lower().endswith((*IMAGE_SUFFIXES, *SOUND_SUFFIXES, ".txt"))
    if has_suffix or _LIKE_A_PATH.fullmatch(example):
        raise Refusal(
            f"--example {example} looks like a path, but there is no file {folder / example}. Check the path. "
            "If it is meant as text, put it in a .txt file."
        )
    return None


def kind_of(file: Path | None) -> Kind:
    if file is None:
        return Kind.TEXT
    try:
        with file.open("rb") as opened:
            start = opened.read(16)
    except OSError as error:
        raise Refusal(f"Cannot read {file}: {error.strerror}.") from None
    if _IMAGE_START.match(start):
        return Kind.IMAGE
    if _SOUND_START.match(start) or file.suffix.lower() in SOUND_SUFFIXES:
        return Kind.SOUND
    return Kind.IMAGE if file.suffix.lower() in IMAGE_SUFFIXES else Kind.TEXT


def read_text(file: Path) -> str:
    with suppress(UnicodeError):
        text = file.read_text(encoding="utf-8-sig").strip()
        if not text:
            raise Refusal(f"{file} is empty. Give --example a file with some text.")
        if "\0" not in text:
            return text
    raise Refusal(f"{file} is not an image, a sound or UTF-8 text. Give an array with --input NAME=FILE.npy.")


def read_image(file: Path) -> Any:
    """In RGB, and turned as the camera says."""
    require("PIL")
    try:
        with require("PIL.Image").open(file) as image:
            mode, converted = image.mode, require("PIL.ImageOps").exif_transpose(image).convert("RGB")
    except Exception as error:
        raise Refusal(f"Cannot read the image {file}: {first_line(error)}. Save it as PNG or JPEG.") from None
    # Pillow would clip these at 255, and their true range is not in the file.
    if mode.startswith(("I", "F")):
        raise Refusal(
            f"The image {file} has more than 8 bits a pixel, and only you know their range. Save it in 8 bits, or save "
            "the model's inputs as .npz files."
        )
    return converted


def read_sound(file: Path) -> tuple[Any, int]:
    """One channel of samples from -1 to 1, and their rate."""
    try:
        samples, rate = _read_pcm_wave(file)
    except (wave.Error, EOFError, ValueError):
        samples, rate = _read_other_sound(file)
    if not len(samples) or not rate:
        raise Refusal(f"{file} holds no sound. Give --example a recording.")
    return samples.mean(axis=1).astype("float32"), rate


def resampled(samples: Any, rate: int, new_rate: int) -> Any:
    """Through the spectrum, so that tones too high for the new rate are dropped and not folded back."""
    if rate == new_rate:
        return samples
    fft, count = require("numpy").fft, max(1, round(len(samples) * new_rate / rate))
    return (fft.irfft(fft.rfft(samples), count) * (count / len(samples))).astype("float32")


def _read_pcm_wave(file: Path) -> tuple[Any, int]:
    np = require("numpy")
    with wave.open(str(file)) as sound:
        width, channels, rate = sound.getsampwidth(), sound.getnchannels(), sound.getframerate()
        data = np.frombuffer(sound.readframes(sound.getnframes()), np.uint8).reshape(-1, width)
    if width == 1:  # the only width that is unsigned
        return data.reshape(-1, channels) / 128 - 1, rate
    widened = np.pad(data, ((0, 0), (4 - width, 0))).view("<i4")
    return widened.reshape(-1, channels) / 2**31, rate


def _read_other_sound(file: Path) -> tuple[Any, int]:
    if importlib.util.find_spec("soundfile") is None:
        raise Refusal(f"{file} is not a PCM WAV file. Convert it to one, or for other formats: pip install soundfile")
    try:
        return require("soundfile").read(str(file), dtype="float32", always_2d=True)
    except (RuntimeError, OSError, TypeError) as error:
        raise Refusal(f"Cannot read the sound {file}: {first_line(error)}. Convert it to WAV or FLAC.") from None
