"""The work in an XSpace, and what must be said about it."""

from dataclasses import dataclass

from layerprof_probe.protocol.amounts import plural

from ...._model.manifest import Manifest
from . import planes, work
from .events import Space
from .labels import Label, Labels

#: XLA's CPU backend names the fusions that it hands to the YNNPACK library so.
_LIBRARY_FUSION = "ynn_fusion"


@dataclass(frozen=True)
class Reading:
    activity: planes.Activity
    executions: list[work.Work]
    device_work: list[work.Work]
    #: Says which lines were not understood, if any.
    unread: str | None


def read(space: Space, manifest: Manifest) -> Reading:
    activity, labels = planes.sort_lines(space, manifest), Labels(space.programs)
    executions, device_work = work.on_host(activity, labels), work.on_devices(activity, labels)
    unread = planes.describe_unread(activity.unread) if activity.unread else None
    if unread:
        manifest.warn(f"{unread} Their time is in no figure.")
    if labels.damaged:
        manifest.warn(f"The HLO of {len(labels.damaged):,} program(s) is damaged, so layers may lack paths and shapes.")
    if labels.named_by_kernel:
        manifest.note(
            f"{labels.named_by_kernel:,} kernel(s) of replayed graphs were matched with fusions by name. "
            "Identical fusions share a kernel, so one of them has the time of all."
        )
    if names := [label.name for label in labels.instructions if label.spans_modules]:
        manifest.note(_describe_spanning(names))
    if borrowed := sum(label.borrows_scopes for label in labels.instructions):
        manifest.note(
            f"{plural(borrowed, 'layer')} that XLA left unnamed took the path of the operation that uses the result. "
            "Their sources column is empty."
        )
    if not device_work and (narrow := _widened(labels.instructions)):
        manifest.note(f"The program has {narrow} tensors, but XLA ran its products in float32 on this CPU.")
    return Reading(activity, executions, device_work, unread)


def _widened(labels: list[Label]) -> str | None:
    """The 16-bit type that a program has, if none of its products reads one."""
    anywhere: set[str | None] = set()
    in_products: set[str | None] = set()
    for label in labels:
        if label.signature:
            anywhere.update(label.signature.input_types or ())
            if label.signature.attributes.get("multiply_adds"):
                in_products.update(label.signature.input_types or ())
    narrow = [each for each in ("bfloat16", "float16") if each in anywhere]
    return narrow[0] if narrow and in_products == {"float32"} else None


def _describe_spanning(names: list[str]) -> str:
    text = (
        f"XLA fused the products of several modules in {plural(len(names), 'layer')}, such as {names[0]}. Each is "
        "named after the module that holds them all, and its sources column lists them."
    )
    if any(_LIBRARY_FUSION in name for name in names):
        text += (
            " To time them separately, in a different program, set XLA_FLAGS=--xla_cpu_experimental_ynn_fusion_type="
        )
    return text
