"""From a MODEL string or a live object to the runtime that can run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..protocol.errors import WEIGHTS_ONLY, Refusal, suggestion
from ..protocol.messages import Request
from ..protocol.note_kinds import options_ignored
from ..protocol.options import DECLARED, flag
from ..runtimes import specs
from ..runtimes.base import Context, Live, Spec
from . import hub, model_code
from .factories import from_factory


def forms() -> dict[str, str]:
    """Each way to write a MODEL, and what it is."""
    own = {form: meaning for spec in specs() for form, meaning in spec.forms.items()}
    return {
        **own,
        "FILE.py:NAME": "a model's class, or a function that builds it",
        "PACKAGE.MODULE:NAME": "the same, found as by python -m",
    }


def recognise(context: Context, live: Live | None) -> tuple[Spec, Live | None]:
    """The runtime, and the model if it is in memory. A factory is called, since only its result tells."""
    request = context.request
    if live is None and (reference := model_code.parse(request.model)):
        live = from_factory(reference, context)
    spec = _chosen(request, _runtimes_of_name(request.model) if live is None else [_runtime_of_object(live)])
    if ignored := [flag(name) for name in request.optional if not _follows(spec, request, name)]:
        context.notes.append(options_ignored(spec.title, ignored))
    return spec, live


def check_without_loading(request: Request) -> None:
    """Refuse what is known from the MODEL string alone to be bad usage."""
    if model_code.parse(request.model):
        _check_runtime_exists(request)
    else:
        _chosen(request, _runtimes_of_name(request.model))


def local_path(model: str) -> Path | None:
    """The file or folder on this machine that a MODEL names, if it names one."""
    if reference := model_code.parse(model):
        return reference.file
    return None if _runtimes_that_fetch(model) else Path(model)


def has_model_suffix(name: str) -> bool:
    name = name.lower()
    return any(name.endswith(spec.suffixes) and not name.endswith(spec.other_files) for spec in specs())


def _runtimes_that_fetch(model: str) -> list[Spec]:
    prefix, colon, _ = model.partition(":")
    return [spec for spec in specs() if model in spec.built_in or (colon and prefix in spec.prefixes)]


def _chosen(request: Request, able: Sequence[Spec]) -> Spec:
    """Of the runtimes that can run the model, the one that was asked for, or else the first."""
    _check_runtime_exists(request)
    spec = next((each for each in able if each.name == request.runtime), able[0])
    if not _follows(spec, request, "runtime") and "runtime" not in request.optional:
        asked = next(each for each in specs() if each.name == request.runtime)
        raise Refusal(
            f"{asked.title} cannot run this model, which is for {_listed([each.title for each in able], 'or')}. It "
            f"takes {_listed(list(asked.forms), 'or')}. Give it one of those, or leave --runtime out."
        )
    _check_options(request, spec, able)
    return spec


def _check_runtime_exists(request: Request) -> None:
    names = [spec.name for spec in specs()]
    if request.runtime is not None and request.runtime not in names:
        hint = suggestion(request.runtime.lower(), names)
        raise Refusal(f"There is no runtime {request.runtime}.{hint} --runtime takes {_listed(names, 'or')}.")


def _follows(spec: Spec, request: Request, option: str) -> bool:
    if option == "runtime":
        return request.runtime in (None, spec.name)
    return option in spec.options or not DECLARED[option].needs_support


def _check_options(request: Request, spec: Spec, able: Sequence[Spec]) -> None:
    if request.arg and not model_code.parse(request.model) and "arg" not in request.optional:
        raise Refusal("--arg is for a function or a class, named as FILE.py:NAME or PACKAGE.MODULE:NAME. Leave it out.")
    for name, value in request.settings().items():
        if not _follows(spec, request, name) and name not in request.optional:
            given = f"{flag(name)} {value}" if isinstance(value, str) else flag(name)
            others = _listed([each.title for each in specs() if name in each.options], "and")
            switch = "".join(f", or use --runtime {each.name}" for each in able if name in each.options)
            raise Refusal(f"{given} is for {others} models, and this one runs on {spec.title}. Leave it out{switch}.")


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def _runtimes_of_name(model: str) -> list[Spec]:
    """Those that can run it, the default first."""
    path = Path(model)
    file = hub.parse(model).file if model.startswith(hub.PREFIX) else model
    by_suffix = [spec for spec in specs() if file.lower().endswith(spec.suffixes)]
    if built_in := [spec for spec in specs() if model in spec.built_in]:
        return built_in
    if fetching := _runtimes_that_fetch(model):
        return [spec for spec in fetching if spec in by_suffix] or fetching[:1]
    choices = f"MODEL is one of: {', '.join(forms())}."
    if not path.exists():
        raise Refusal(f"There is no file or folder {model}. {choices}")
    by_content = [spec for spec in specs() if any((path / name).exists() for name in spec.folder_markers)]
    # A folder saved by two runtimes has the more general marker of the earlier one too.
    if found := by_content[-1:] if path.is_dir() else by_suffix:
        return found
    if path.suffix.lower() == ".py":
        raise Refusal(f"Name the model's class, or the function that builds it, as {model}:NAME.")
    if path.suffix.lower() == ".safetensors":
        raise Refusal(f"{model} {WEIGHTS_ONLY}")
    raise Refusal(f"{model} is not a model that layerprof can run. {choices} For a trace, use layerprof show.")


def runtime_of_class(model: Any) -> Spec | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((spec for spec in specs() if not packages.isdisjoint(spec.class_packages)), None)


def runtime_of_live(live: Live) -> Spec | None:
    return runtime_of_class(live.model) or next((spec for spec in specs() if spec.claims(live)), None)


def _runtime_of_object(live: Live) -> Spec:
    model = live.model
    if isinstance(model, Mapping):
        raise Refusal(f"What was given as the model {WEIGHTS_ONLY}")
    if spec := runtime_of_live(live):
        return spec
    titles = ", ".join(spec.title for spec in specs() if spec.class_packages)
    raise Refusal(
        f"A {type(model).__name__} is not a model that layerprof can run. Give a model of {titles}, or the path of a "
        "model's file."
    )
