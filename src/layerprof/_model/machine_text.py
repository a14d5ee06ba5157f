"""The machine as a manifest stores it: names with texts, which every release can read."""

from layerprof_probe.protocol.messages import Machine


def as_texts(machine: Machine | None) -> dict[str, str]:
    if machine is None:
        return {}
    texts = {
        "processor": machine.processor,
        "cores": None if machine.cores is None else str(machine.cores),
        "fast types": None if machine.fast_types is None else " ".join(machine.fast_types),
        "system": machine.system,
        "python": machine.python,
    }
    return {name: text for name, text in texts.items() if text is not None} | machine.variables


def from_texts(stored: dict[str, str]) -> Machine | None:
    if not stored:
        return None
    texts = dict(stored)
    cores, fast_types = texts.pop("cores", ""), texts.pop("fast types", None)
    return Machine(
        processor=texts.pop("processor", ""),
        cores=int(cores) if cores.isdecimal() else None,
        fast_types=None if fast_types is None else fast_types.split(),
        system=texts.pop("system", ""),
        python=texts.pop("python", ""),
        variables=texts,
    )
