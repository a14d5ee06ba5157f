"""layerprof doctor"""

from . import flags


def doctor(python: flags.Python = None) -> None:
    """List the runtimes and devices found, and how to add others."""
    from layerprof_probe import machine

    from .._measure.doctor import survey
    from .._model.version import __version__
    from .._runtimes import all_runtimes
    from . import output

    found = survey(python)
    output.heading(f"layerprof {__version__}")
    output.labelled([("Python", found.python)])
    output.heading("Runtimes")
    output.labelled(found.found.items())
    output.labelled((runtime, f"not found. Add it with: {remedy}") for runtime, remedy in found.missing.items())
    output.heading("Logs, read with no framework")
    output.labelled(
        (runtime.title, each.printed_by) for runtime in all_runtimes() for each in runtime.formats if each.printed_by
    )
    output.heading("Devices")
    output.labelled([("cpu", f"{machine.processor()}, {machine.cores()} cores")])
    output.labelled(("cuda", gpu) for gpu in found.gpus or ["not found (nvidia-smi lists no GPU)"])
