"""A MODEL on the Hugging Face Hub."""

from __future__ import annotations

import importlib
import re
from dataclasses import dataclass
from pathlib import Path

from ..protocol.errors import Refusal, first_line

PREFIX = "hf:"


@dataclass(frozen=True)
class Address:
    repository: str
    #: Empty for the whole repository.
    file: str = ""
    revision: str | None = None


def parse(model: str) -> Address:
    """ORG/NAME, then /PATH for one file. @REVISION may follow the name or the path."""
    before, at, after = model.removeprefix(PREFIX).partition("@")
    organisation, *rest = before.split("/")
    repository, file = "/".join([organisation, *rest[:1]]), "/".join(rest[1:])
    if at and not after:
        raise Refusal(f"{model} has nothing after its @. Give a branch, a tag or a commit, or leave the @ out.")
    # A branch's name may have slashes too, so a path is told by the suffix of its file.
    if not file and (found := re.fullmatch(r"(refs/\w+/[^/]+|[^/]+)/(.+\.[A-Za-z]+)", after)):
        return Address(repository, found[2], found[1])
    return Address(repository, file, after or None)


def commit(model: str) -> str | None:
    """The one that loading would use now: the latest, or with no connection, the latest that was downloaded."""
    if not model.startswith(PREFIX) or Path(model.removeprefix(PREFIX)).is_dir():
        return None
    address = parse(model)
    name = address.file or "config.json"
    try:
        file = importlib.import_module("huggingface_hub").hf_hub_download(
            address.repository, name, revision=address.revision
        )
    except Exception:
        # Loading it says what is wrong.
        return None
    # The cache keeps each commit's files in a folder of that name.
    return Path(file).parents[len(Path(name).parts) - 1].name


def refusal(address: Address, error: BaseException) -> Refusal:
    kinds = []
    cause: BaseException | None = error
    while cause:
        kinds.append(type(cause).__name__)
        cause = cause.__cause__ or cause.__context__
    if "GatedRepoError" in kinds:
        return Refusal(
            f"{address.repository} is gated. Accept its licence at https://huggingface.co/{address.repository}, and "
            "log in with: hf auth login"
        )
    remedy = "Check the name (hf:ORG/NAME) and the connection. A private model needs a login: hf auth login"
    if address.revision:
        remedy = f"Check that it has a branch, a tag or a commit {address.revision}, and the connection."
    return Refusal(
        f"Cannot load {'/'.join(filter(None, [address.repository, address.file]))}: {first_line(error)}. {remedy}"
    )
