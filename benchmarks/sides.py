"""The two versions of layerprof that are compared: a commit's source, and the working tree's."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
WHERE = "import layerprof, layerprof_probe; print(layerprof.__file__); print(layerprof_probe.__file__)"


@dataclass(frozen=True)
class Side:
    name: str
    source: Path
    #: For what this side writes, its cache included.
    folder: Path

    @property
    def environment(self):
        path = f"{self.source}{os.pathsep}{self.folder / 'packages'}"
        return os.environ | ONE_THREAD | {"PYTHONPATH": path, "XDG_CACHE_HOME": str(self.folder / "cache")}

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True, check=True
        )
        return done.stdout

    def layerprof(self, *arguments):
        return self.python("-m", "layerprof", *arguments)


def base_side(commit, folder):
    git = ["git", "-C", ROOT]
    found = subprocess.run(
        [*git, "rev-parse", "--verify", "--short", "--end-of-options", f"{commit}^{{commit}}"],
        capture_output=True,
        text=True,
    )
    if found.returncode:
        sys.exit(f"--base {commit!r} is not a commit in {ROOT}. See `git log --oneline`.")
    name = found.stdout.strip()
    folder.mkdir()
    archive = folder / "source.zip"
    if subprocess.run([*git, "archive", "-o", archive, name, "src", "pyproject.toml"], capture_output=True).returncode:
        sys.exit(f"--base {commit!r} lacks src or pyproject.toml. Name a later commit.")
    shutil.unpack_archive(archive, folder)
    return Side(name, folder / "src", folder)


def working_side(folder):
    folder.mkdir()
    return Side("the working tree", ROOT / "src", folder)


def install_missing_packages(side):
    """An old commit may need a package, or a version, that is no longer used. It goes into that side's own folder."""
    needed = tomllib.loads((side.source.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    plan = json.loads(side.python(*install, "--dry-run", "--report", "-", *needed))
    missing = ["{name}=={version}".format_map(package["metadata"]) for package in plan["install"]]
    if missing:
        print(f"Installing {', '.join(missing)} in a temporary folder, for {side.name}", file=sys.stderr)
        side.python(*install, "--no-deps", "--target", side.folder / "packages", *missing)


def prepare(side):
    """Compiles the source as pip would, and makes sure that no installed layerprof runs in its place."""
    compileall.compile_dir(side.source, quiet=1)
    try:
        install_missing_packages(side)
        for file in side.python("-c", WHERE).splitlines():
            if not Path(file).is_relative_to(side.source):
                sys.exit(f"Cannot measure {side.name}: it imports {file}, which is not its own.")
        side.layerprof("run", f"{ROOT}/benchmarks/own_probe.py:check", "--threads", 1, "--runs", 3)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Cannot measure {side.name}:\n{error.stderr.strip()}")
