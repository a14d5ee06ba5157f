"""layerprof doctor"""

from typing import Annotated

import typer

from . import flags
from .flags import option, switch

_ROW = "  {:<18}{:<16}{:>10}{:>11}  {:<12}{}\n"


def doctor(
    check: Annotated[bool, switch("--check", "Test layerprof's figures against independent ones, here.")] = False,
    device: Annotated[str | None, option("DEVICE", "Check only this. Default: cpu, and the first other.")] = None,
    python: flags.Python = None,
) -> None:
    """List the runtimes and devices found, and how to add others.

    --check runs a few small workloads on each, for about a minute a runtime, and ends with status 1 on a miss.
    """
    if check or device:
        _check(device, python)
    else:
        _list(python)


def _check(device: str | None, python: str | None) -> None:
    import itertools

    from layerprof_probe import machine
    from layerprof_probe.protocol.amounts import plural

    from .._measure.doctor import survey
    from .._measure.self_check import outcomes
    from .._model.version import __version__
    from . import output

    with output.progress() as progress:
        found = outcomes(device, python, progress)
    versions, here = survey(python).found, machine.describe()
    output.heading(f"layerprof {__version__}, {here.system}, {here.processor}")
    for (runtime, name), group in itertools.groupby(found, lambda each: (each.runtime, each.device)):
        output.write("\n")
        output.heading(" on ".join(filter(None, [versions[runtime], name])))
        output.write(_ROW.format("workload", "figure", "layerprof", "expected", "from", ""))
        for each in group:
            if each.error:
                output.write(output.wrapped(f"  {each.workload}: FAILED. {each.error}") + "\n")
            for place, check in enumerate(each.checks):
                cells = (check.figure, check.measured, check.independent, check.source)
                output.write(_ROW.format("" if place else each.workload, *cells, "ok" if check.is_met else "MISS"))
    missed = sum(not each.is_met for each in found)
    if missed:
        verdict = f"{missed} of {plural(len(found), 'workload')} missed. If the machine was idle, please report this."
    else:
        verdict = f"{plural(len(found), 'workload')} passed."
    output.write(f"\n{output.wrapped(verdict)}\n")
    raise typer.Exit(int(missed > 0))


def _list(python: str | None) -> None:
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
    output.remark("To find other accelerators, and to test the figures on each: layerprof doctor --check")
