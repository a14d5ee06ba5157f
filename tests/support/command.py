"""Runs the command line in a scratch folder, and checks that it shows the user none of our own frames."""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

from layerprof import _cli
from layerprof._cli.stopping import SIGNALS

TERMINAL = {"COLUMNS": "80"}
PYTHONPATH = os.environ.get("PYTHONPATH")

#: A `preexec_fn` would fork this process, which can hang beside the frameworks' threads.
WITH_FILE_LIMIT = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, [int(sys.argv[1])] * 2)
os.execv(sys.argv[2], sys.argv[2:])
"""


class Command:
    """A command runs in this process, which saves a second of imports.

    With any option of `subprocess.Popen`, such as `env` or `stdin`, or with a changed PYTHONPATH, it runs in a new one.
    """

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, largest_file=None, **options):
        command = [sys.executable, "-m", "layerprof", *map(str, arguments)]
        if largest_file:
            command = [sys.executable, "-c", WITH_FILE_LIMIT, str(largest_file), *command]
        options = {"stdout": subprocess.PIPE, "env": os.environ | TERMINAL} | options
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True, **options)

    def __call__(self, *arguments, status=0, environment=None, **options):
        """`environment` has more variables, for the processes that the command starts."""
        if options or os.environ.get("PYTHONPATH") != PYTHONPATH:
            process = self.start(*arguments, **options)
            out, err = process.communicate(timeout=600)
            returned = process.returncode
        else:
            returned, out, err = self._run_here(arguments, environment or {})
        assert returned == status, err
        assert "/src/layerprof" not in err and "probe.d" not in err, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def rows(self, *arguments):
        return json.loads(self(*arguments, "--format", "json").stdout)

    def refused(self, *arguments):
        """The one message of a command that ends with status 2."""
        done = self(*arguments, status=2)
        assert done.stdout == ""
        assert done.stderr.count("Error:") == 1 and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def _run_here(self, arguments, environment):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with (
                chdir(self.folder),
                _process_state(["layerprof", *map(str, arguments)], environment),
                _stream_to(out, 1) as stdout,
                _stream_to(err, 2) as stderr,
                redirect_stdout(stdout),
                redirect_stderr(stderr),
                _warnings_printed(),
            ):
                status = _exit_status()
            out.seek(0)
            err.seek(0)
            return status, out.read(), err.read()


def _exit_status():
    """An exception that would be a user's traceback is raised, and fails the test."""
    try:
        _cli.main()
    except SystemExit as ended:
        return ended.code or 0
    return 0


@contextmanager
def _process_state(argv, environment):
    """Sets the arguments and the terminal's width, and afterwards undoes what a command sets for its process."""
    with ExitStack() as undo:
        undo.enter_context(mock.patch.object(sys, "argv", argv))
        undo.enter_context(mock.patch.dict(os.environ, TERMINAL | environment))
        undo.callback(gc.set_threshold, *gc.get_threshold())
        for number in SIGNALS:
            undo.callback(signal.signal, number, signal.getsignal(number))
        yield


@contextmanager
def _stream_to(file, descriptor):
    """Redirects the descriptor itself, so that what native code and child processes print is seen too."""
    original = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with open(descriptor, "w", buffering=1, closefd=False) as stream:
            yield stream
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextmanager
def _warnings_printed():
    """As Python prints them for a user. pytest would keep them for its summary."""

    def show(message, category, filename, lineno, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))

    with warnings.catch_warnings():
        for hidden in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden)
        warnings.showwarning = show
        yield
