"""A script that makes and loads a tuning's winner, with no layerprof."""

import textwrap
from collections.abc import Sequence

from layerprof_probe.protocol.transforms import MODEL_STEM, Call, Origin

_HEAD = '''"""{purpose} It needs no layerprof.

{usage}
"""

from __future__ import annotations

{imports}

HERE = Path(__file__).resolve().parent
'''
LINE_LENGTH = 120


def script(origin: Origin, calls: Sequence[Call], suffixes: Sequence[str], loading: Sequence[str]) -> str:
    """`suffixes` are those of the files that the calls make, and `loading` leaves the winner in `model`."""
    given = "" if origin.lines else "model"
    parts = [_function("original()", origin.lines)] if origin.lines else []
    if calls:
        file = f"HERE / {MODEL_STEM + suffixes[-1]!r}"
        parts += dict.fromkeys(call.definition.rstrip() for call in calls)
        parts.append(_function(f"make({given}{', ' if given else ''}target={file})", _making(given, calls, suffixes)))
        parts.append(_function(f"load(file={file})", [*loading, "return model"]))
        purpose = "Makes the tuned model again, and loads it."
        usage = f"From Python, load() gives the model, ready to run, and make({given}) writes its file again."
    else:
        first = [] if given else [f"{'file' if origin.file else 'model'} = original()"]
        parts.append(_function(f"load({given})", [*first, *loading, "return model"]))
        purpose, usage = "Loads the model as it was timed.", f"From Python, load({given}) gives it, ready to run."
    if given:
        parts.append('if __name__ == "__main__":\n    raise SystemExit("Import this, and give it the original model.")')
    else:
        parts.append('if __name__ == "__main__":\n' + ("    make()\n" if calls else "") + "    load()")
    body = "\n\n\n".join(parts)
    imports = {
        "tempfile.": "import tempfile",
        "Sequence[": "from collections.abc import Sequence",
        "Path": "from pathlib import Path",
        ": Any": "from typing import Any",
    }
    needed = [line for sign, line in imports.items() if sign in body or sign == "Path"]
    return _HEAD.format(purpose=purpose, usage=usage, imports="\n".join(needed)) + f"\n\n{body}\n"


def _making(given: str, calls: Sequence[Call], suffixes: Sequence[str]) -> list[str]:
    lines, source = [], given or "original()"
    for number, (call, suffix) in enumerate(zip(calls, suffixes, strict=True), 1):
        # Each has a folder of its own, since a large model's weights lie beside it.
        target = "Path(target)" if number == len(calls) else f"file{number}"
        if number < len(calls):
            lines.append(f"{target} = Path(tempfile.mkdtemp(dir=folder)) / {MODEL_STEM + suffix!r}")
        lines += _call(call.function, [source, target, *call.arguments])
        source = target
    if len(calls) > 1:
        lines = ["with tempfile.TemporaryDirectory() as folder:", *(f"    {line}" for line in lines)]
    imports = [f"import {name}" for name in dict.fromkeys(name for call in calls for name in call.imports)]
    return [*imports, "", *lines] if imports else lines


def _call(function: str, arguments: Sequence[str]) -> list[str]:
    whole = f"{function}({', '.join(arguments)})"
    if len(whole) <= LINE_LENGTH - 8:
        return [whole]
    return [f"{function}(", *(f"    {each}," for each in arguments), ")"]


def _function(signature: str, lines: Sequence[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")
