"""The work in an XSpace, and what must be said about it."""

from dataclasses import dataclass

from layerprof_probe.protocol.notes import Note

from ...._model.manifest import Manifest
from . import notes, planes, work
from .events import Space
from .labels import Label, Labels

#: NVIDIA's, from Ampere on. XLA's own kernels are named after their fusions, so only the HLO tells of TF32.
TF32_GENERATIONS = tuple(map(str, range(8, 20)))


@dataclass(frozen=True)
class Reading:
    activity: planes.Activity
    executions: list[work.Work]
    device_work: list[work.Work]
    #: Says which lines were not understood, if any.
    unread: Note | None


def read(space: Space, manifest: Manifest) -> Reading:
    activity, labels = planes.sort_lines(space, manifest), Labels(space.programs)
    executions, device_work = work.on_host(activity, labels), work.on_devices(activity, labels)
    if (
        any(plane.stats.get("compute_cap_major") in TF32_GENERATIONS for plane in space.planes)
        and manifest.device == "cuda"
    ):
        for signature in (label.signature for label in labels.instructions if label.signature):
            if signature.attributes.get("multiply_adds") and not signature.attributes["is_exact"]:
                signature.attributes["allows_tf32"] = True
    unread = planes.unread_warning(activity.unread) if activity.unread else None
    if unread:
        manifest.notes.append(unread)
    if labels.damaged:
        manifest.notes.append(notes.damaged_hlo(len(labels.damaged)))
    if labels.named_by_kernel:
        manifest.notes.append(notes.kernels_matched_by_name(labels.named_by_kernel))
    if names := [label.name for label in labels.instructions if label.spans_modules]:
        manifest.notes.append(notes.fusions_span_modules(names))
    if borrowed := sum(label.borrows_scopes for label in labels.instructions):
        manifest.notes.append(notes.layers_named_by_use(borrowed))
    if not device_work and (narrow := _widened(labels.instructions)):
        manifest.notes.append(notes.matmuls_widened(narrow))
    return Reading(activity, executions, device_work, unread)


def _widened(labels: list[Label]) -> str | None:
    """The 16-bit type that a program has, if none of its matmuls reads one."""
    anywhere: set[str | None] = set()
    in_matmuls: set[str | None] = set()
    for label in labels:
        if label.signature:
            anywhere.update(label.signature.input_types or ())
            if label.signature.attributes.get("multiply_adds"):
                in_matmuls.update(label.signature.input_types or ())
    narrow = [each for each in ("bfloat16", "float16") if each in anywhere]
    return narrow[0] if narrow and in_matmuls == {"float32"} else None
