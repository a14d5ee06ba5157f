"""A factory that fails unless the probe that calls it is the one in the first folder of PYTHONPATH."""

import os
import sys
from pathlib import Path

import models


def check():
    """The probe runs from a zip, so its path tells nothing, and the text of its modules is compared."""
    source = Path(os.environ["PYTHONPATH"].split(os.pathsep)[0])
    names = [name for name in sys.modules if name.partition(".")[0] == "layerprof_probe"]
    if not names:
        raise RuntimeError("No probe is loaded in the model's process.")
    for name in names:
        module = sys.modules[name]
        file = source.joinpath(*name.split("."))
        file = file / "__init__.py" if file.is_dir() else file.with_suffix(".py")
        if module.__loader__.get_data(module.__file__) != file.read_bytes():
            raise RuntimeError(f"The probe's {name} is not {file}.")
    return models.tiny(1)
