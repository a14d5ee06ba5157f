"""Nsight Systems' own `.nsys-rep`, which only its `nsys` can read."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from . import systems

MOST_MESSAGE = 1000


def recognises(source: Source) -> bool:
    if systems.recognises(source):
        return False
    return source.magic.startswith(b"NVIDIA Tegra Profiler") or source.path.suffix.lower() in (".nsys-rep", ".qdrep")


def read(source: Source, manifest: Manifest) -> Trace:
    nsys = shutil.which("nsys")
    if nsys is None:
        raise source.broken(
            "is in Nsight's own format, and nsys is not on the PATH. Convert it with: nsys export --type sqlite FILE"
        )
    with tempfile.TemporaryDirectory(prefix="layerprof-") as name:
        folder = Path(name)
        report, exported = source.plain_file, folder / "exported.sqlite"
        if report is None or report.suffix not in (".nsys-rep", ".qdrep"):
            report = folder / "unpacked.nsys-rep"
            with report.open("wb") as file:
                file.writelines(source.unpacked())
        command = [nsys, "export", "--type=sqlite", f"--output={exported}", str(report.absolute())]
        ended = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if ended.returncode or not exported.is_file():
            said = " ".join((ended.stderr.strip() or ended.stdout).split())[-MOST_MESSAGE:]
            raise source.broken(
                f"could not be exported. nsys says: {said or f'nothing, with status {ended.returncode}'}"
            )
        return systems.read(Source(exported), manifest)
