"""What `record` says while the script runs, and how it keeps the result."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from layerprof_probe.protocol.messages import FAILURE, Stage, Status

from .._model.errors import InputError
from .._render.cells import printable
from . import output, saving
from .show import print_result

if TYPE_CHECKING:
    from .._model.recording import Recording

#: With no step after this long, the user hears what is being waited for.
SILENT_SECONDS = 30


class Keeper:
    def __init__(
        self, folder: Path, script: str, destination: Callable[[], Path], rank: int | None, with_report: bool
    ) -> None:
        self._folder, self._script, self._destination, self._rank = folder, script, destination, rank
        self._with_report = with_report and rank is None
        self._path: Path | None = None

    def save_early(self) -> Path:
        """The script still has the machine, so its peaks are measured only at the end."""
        from .._measure.script import result

        return self._save(result.read(self._folder, self._script, self._rank))

    def save_at_end(self, status: int) -> None:
        from .._measure import ran_out
        from .._measure.cpu_peaks import with_peaks
        from .._measure.script import process, result

        try:
            if not (memory := ran_out.of_script(self._folder, status)):
                process.check_has_result(self._folder, status)
            recording = result.read(self._folder, self._script, self._rank, memory)
            if self._rank is None:
                # Ranks would all measure the machine at once, and find it slow.
                with output.progress() as progress:
                    recording = with_peaks(recording, progress)
            path = self._save(recording)
        except InputError as error:
            has_failed = status > 0 and (self._folder / FAILURE).exists()
            ending = f"The script {process.how_it_ended(status)}. " if has_failed else ""
            output.error(f"No profile was saved. {ending}{error.message}", error.failure.details)
            return
        self._tell(recording, path)
        if status:
            print(f"The script {process.how_it_ended(status)}. The profile has what ran until then.")

    def _save(self, recording: "Recording") -> Path:
        """A recording may have taken hours, so one that cannot go where it should goes elsewhere."""
        from .._storage import lprof

        try:
            self._path = self._path or self._destination()
            lprof.save(recording, self._path)
        except (InputError, OSError) as error:
            name = self._path.name if self._path else "recording.lprof"
            self._path = Path(tempfile.mkdtemp(prefix="layerprof-kept-"), name)
            lprof.save(recording, self._path)
            output.remark(f"Warning: {error} The profile is kept in {self._path}.", output.YELLOW)
        return self._path

    def _tell(self, recording: "Recording", path: Path) -> None:
        if not self._rank:
            output.write("\n")
            print_result(recording)
        try:
            saving.announce(recording, path, self._with_report)
        except InputError as error:
            output.error(f"Saved {path}, but not its report. {error.message} For one: layerprof report {path}")
        if self._rank == 0:
            output.remark(f"That was rank 0. For all ranks: layerprof show {path.parent}")
            if (stale := path.with_name(f"rank-{os.environ['WORLD_SIZE']}.lprof")).exists():
                earlier = f"Warning: {stale} is from an earlier job with more ranks. Remove that job's files."
                output.remark(earlier, output.YELLOW)


class Narrator:
    def __init__(self, keeper: Keeper, stops: bool, is_quiet: bool) -> None:
        self._keeper, self._stops, self._is_quiet = keeper, stops, is_quiet
        self._silent_since: float | None = time.monotonic()

    def hear(self, status: Status | None) -> None:
        if status is None:
            if self._silent_since and time.monotonic() - self._silent_since > SILENT_SECONDS:
                self._silent_since = None
                self._say(
                    f"no loop has been seen in {SILENT_SECONDS} s. If the script is past its start-up, its models "
                    "may run in other processes, or outside any module or compiled function."
                )
            return
        self._silent_since = None
        if status.stage is Stage.FINISHED and not self._stops:
            # The error comes at the end.
            with suppress(InputError):
                self._say(f"saved {self._keeper.save_early()}. The script goes on unprofiled; the summary follows it.")
        elif status.note and (status.stage is not Stage.GOING or sys.stderr.isatty()):
            self._say(status.note.text)

    def _say(self, text: str) -> None:
        """A screen's width of spaces moves the cursor to a new line only if the script has begun the present one."""
        if not self._is_quiet:
            fresh_line = " " * os.get_terminal_size(sys.stderr.fileno()).columns + "\r" if sys.stderr.isatty() else ""
            with suppress(OSError):
                sys.stderr.write(f"{fresh_line}layerprof: {printable(text)}\n")
                sys.stderr.flush()
