"""What several runtimes' ideas for `tune` have in common."""

from layerprof_probe.protocol.notes import Note, note

from ..._model.ideas import Subject

#: A kind of layer with less of the time than this is not worth a variant.
LEAST_SHARE = 0.1


@note
def cpu_lacks_type(dtype: str) -> str:
    return f"This CPU has no instructions for {dtype}, which would be slower than float32."


@note
def too_little_time_in(what: str, share: float) -> str:
    return f"Only {share:.0%} of the layers' time is in {what} that it could speed up."


def why_not_in(dtype: str, subject: Subject) -> Note | None:
    """Where the CPU's instructions are not known, it is tried."""
    return cpu_lacks_type(dtype) if subject.manifest.cpu_lacks(dtype) else None


def why_not_for(what: str, share: float) -> Note | None:
    return too_little_time_in(what, share) if share < LEAST_SHARE else None
