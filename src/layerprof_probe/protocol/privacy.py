"""Values that must reach no file and no suggested command, told by their names and by their forms."""

from __future__ import annotations

import re
from collections.abc import Iterable

MASK = "<secret>"
_NAME = re.compile(
    r"(?i)(^|[_.-])(token|auth|authorization|bearer|pwd|pass|pat|dsn|cookie)$"
    r"|secret|passw(or)?d|passphrase|credential|(api|access|private|license|account|auth|encryption)[_-]?key"
    r"|(api|access|auth|hub|refresh)token"
)
#: A tokenizer's, which are no secret.
_SPECIAL_TOKEN = re.compile(r"(?i)(^|_)(pad|eos|bos|unk|sep|cls|class|mask|start|stop|end|image|first|last|per)_token$")
_FORM = re.compile(
    r"(?<![\w-])(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
    r"|(?<=://)[^\s/@]{1,200}(?=@)|(?<=Bearer )[\w.~+/=-]{8,}|(?:(?<=[?&]sig=)|(?<=Signature=))[^\s&'\"]+"
)
#: A name and its value inside another value, as in a dictionary or a URL.
_INNER = re.compile(r"""(?<![\w.-])(?=([\w.-]{1,60})["']?\s*[:=]\s*["']?([^\s"'&,;{}]{1,4096}))""")
_NO_VALUE = ("", "true", "false", "none")
#: A shorter secret is masked where it is given, but in other text it may be part of anything.
SHORTEST_SEARCHED = 6


def is_secret(name: str, value: str) -> bool:
    return _has_secret_name(name, value) or bool(secrets_in([value]))


def _has_secret_name(name: str, value: str) -> bool:
    name = name.strip()
    return bool(_NAME.search(name)) and not _SPECIAL_TOKEN.search(name) and value.strip().lower() not in _NO_VALUE


def secrets_in(settings: Iterable[str]) -> list[str]:
    """Of texts such as `NAME=VALUE`. The longest come first."""
    found = []
    for text in settings:
        name, _, value = text.partition("=")
        found += [value.strip().strip("\"'")] if name.strip().isidentifier() and _has_secret_name(name, value) else []
        found += [each[2] for each in _INNER.finditer(text) if _has_secret_name(*each.groups())]
        found += [each[0] for each in _FORM.finditer(text)]
    return sorted(set(found) - {MASK}, key=len, reverse=True)


def masked_setting(text: str) -> str:
    name, equals, value = text.partition("=")
    if equals and name.strip().isidentifier() and _has_secret_name(name, value):
        return f"{name}={MASK}"
    for secret in secrets_in([text]):
        text = text.replace(secret, MASK)
    return text


def masked(text: str, settings: Iterable[str]) -> str:
    """Any text, such as an error, without the secrets of these settings, or anything of a secret's form."""
    for secret in secrets_in(settings):
        text = text.replace(secret, MASK) if len(secret) >= SHORTEST_SEARCHED else text
    return _FORM.sub(MASK, text)
