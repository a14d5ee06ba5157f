"""What sets two sides apart, other than their layers."""

import re
from typing import Any

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import Note

from ..._model.recording import Recording
from ..._runtimes import runtime
from ..tables.layers import precision_label
from ..text.notes import conditions_differ
from ..text.warnings import warnings_of

OTHER_WORK_RATIO = 1.1


def labels(a: Recording, b: Recording) -> tuple[str, str]:
    """A few words for each side, of what differs between them. Empty if nothing does."""

    def words(side: Recording) -> dict[str, Any]:
        manifest = side.manifest
        own = {name: manifest.settings.get(name) for name in ("option", "arg", "weights")}
        return {
            "runtime": runtime(manifest.runtime).title,
            "version": manifest.runtime_version if a.manifest.runtime == b.manifest.runtime else None,
            "provider": manifest.provider,
            "device": manifest.device_name or manifest.device,
            "precision": precision_label(side),
            "compiled": "compiled" if manifest.compilation else "eager",
            "threads": manifest.threads and plural(manifest.threads, "thread"),
            "batch": manifest.batch_size and f"batch {manifest.batch_size}",
            **{name: " ".join(value) if isinstance(value, list) else value for name, value in own.items()},
        }

    sides = words(a), words(b)
    differing = [name for name in sides[0] if sides[0][name] != sides[1][name]]
    if not differing and a.manifest.model != b.manifest.model:
        return a.manifest.model, b.manifest.model
    first, second = (", ".join(side[name] for name in differing if side[name]) for side in sides)
    return first, second


def does_other_work(a: Recording, b: Recording) -> bool:
    """Whether two scripts' steps have unlike amounts of input, as with another batch size or accumulation."""
    sizes = sorted(side.manifest.step_input_size or 0 for side in (a, b))
    return sizes[1] > OTHER_WORK_RATIO * sizes[0] > 0


def differences(a: Recording, b: Recording) -> list[Note]:
    """Of the conditions, which would change times as a change in the model does."""

    # Runtimes order their inputs and axes differently, and a batch size is named by itself.
    alike = a.manifest.runtime == b.manifest.runtime and a.manifest.batch_size == b.manifest.batch_size

    def conditions(recording: Recording) -> dict[str, Any]:
        manifest = recording.manifest
        processor = manifest.machine.processor if manifest.machine else "processor unknown"
        return {
            "machine": manifest.host and f"{manifest.host} ({processor})",
            "device": manifest.device_name or manifest.device,
            "provider": manifest.provider,
            "threads": manifest.threads,
            "batch size": manifest.batch_size,
            "inputs": " ".join(re.findall(r"=([\dx]+):", " ".join(manifest.inputs))) if alike else None,
            "input in a step": f"{manifest.step_input_size:,.0f} elements" if does_other_work(a, b) else None,
            "mode": manifest.mode,
            "version": manifest.runtime_version if a.manifest.runtime == b.manifest.runtime else None,
        }

    ours, theirs = conditions(a), conditions(b)
    differing = [name for name in ours if ours[name] and theirs[name] and ours[name] != theirs[name]]
    notes = []
    if differing:
        a_values, b_values = [ours[name] for name in differing], [theirs[name] for name in differing]
        notes.append(conditions_differ(differing, a_values, b_values))
    return notes + warnings_of({"A": a, "B": b})
