"""Starts the probe's processes by forking a Python that has imported the framework, which saves seconds each time.

Only commands that run in the test's own process get it. One that is given a process of its own starts cold ones.
"""

import functools
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

TORCH = ("torch", "torch._dynamo")
TRANSFORMERS = (*TORCH, "transformers.modeling_utils", "transformers.models.auto.modeling_auto")
TENSORFLOW = ("tensorflow", "keras")
#: These are read as the frameworks are imported, so each set of values has its own Python.
READ_AT_IMPORT = ("OMP_", "MKL_", "ONEDNN_", "PYTHON", "TORCH", "HF_", "XDG_", "SIM_", "TF_CPP", "TF_ENABLE", "KERAS_")


class Subprocess:
    """Stands for the module, in the code that starts the probe."""

    def __getattr__(self, name):
        return getattr(subprocess, name)

    def Popen(self, command, **options):
        is_probe = command[0] == sys.executable and command[1].endswith("probe.d")
        modules = _modules_for(Path(command[2]), options.get("cwd")) if is_probe else ()
        return Forked(modules, command[1:], **options) if modules else subprocess.Popen(command, **options)


def _modules_for(folder, working_folder):
    request = json.loads((folder / "request.json").read_text())
    return _modules_of(request["command"][0] if "command" in request else request["model"], working_folder)


def printed_by(script, *arguments, folder, environment):
    """The output of a script that runs without layerprof, and must succeed."""
    command, env = [str(script), *map(str, arguments)], os.environ | environment
    if not (modules := _modules_of(str(script), folder)):
        return subprocess.check_output([sys.executable, *command], cwd=folder, env=env, text=True)
    with tempfile.TemporaryFile("w+") as errors:
        process = Forked(modules, command, subprocess.PIPE, errors, folder, env)
        with process.stdin, process.stdout:
            printed = process.stdout.read().decode()
        status = process.wait()
        errors.seek(0)
        assert status == 0, errors.read()
    return printed


def _modules_of(target, working_folder):
    if not hasattr(os, "fork"):
        return ()
    if target.startswith("hf:"):
        return TRANSFORMERS
    name = target.partition(":")[0]
    file = Path(working_folder or "", name)
    if name == "keras" or file.suffix in (".keras", ".h5", ".pb") or (file / "saved_model.pb").exists():
        return TENSORFLOW
    if file.suffix in (".pt", ".pt2"):
        return TORCH
    if file.suffix != ".py" and "/" not in name:
        file = Path(working_folder or "", name.replace(".", "/") + ".py")
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    if b"\nimport tensorflow" in source:
        return TENSORFLOW
    if b"tensorflow" in source or b"torch" not in source:
        return ()
    return TRANSFORMERS if b"\nfrom transformers" in source or b"\nimport transformers" in source else TORCH


class Forked:
    """As much of `Popen` as layerprof uses."""

    def __init__(
        self, modules, arguments, stdin=None, stderr=None, cwd=None, env=None, start_new_session=False, **more
    ):
        start_new_session |= more.get("process_group") == 0
        env, self.returncode = dict(env or os.environ), None
        self._status, status_end = os.pipe()
        streams = [os.dup(0), os.dup(1), os.dup(2)]
        if stdin is subprocess.PIPE:
            list(map(os.close, streams))
            (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
            self.stdin, self.stdout = os.fdopen(our_in, "wb"), os.fdopen(our_out, "rb")
            streams = [their_in, their_out, os.dup(stderr.fileno())]
        job = json.dumps([arguments, str(Path(cwd or "").absolute()), env, start_new_session]).encode()
        settings = tuple(sorted(each for each in env.items() if each[0].startswith(READ_AT_IMPORT)))
        socket.send_fds(_server(modules, settings), [job], [*streams, status_end])
        list(map(os.close, [*streams, status_end]))
        self.pid = int(os.read(self._status, 16))

    def poll(self):
        if self.returncode is None and select.select([self._status], [], [], 0)[0]:
            self.returncode = int(os.read(self._status, 16))
            os.close(self._status)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll() is None and not select.select([self._status], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired("the probe", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


@functools.lru_cache(8)
def _server(modules, settings):
    """It ends when its socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    others = {name: value for name, value in os.environ.items() if not name.startswith(READ_AT_IMPORT)}
    with theirs:
        command, quiet = [sys.executable, "-P", __file__, *modules], subprocess.DEVNULL
        subprocess.Popen(command, stdin=theirs, stdout=quiet, stderr=quiet, env=others | dict(settings), cwd="/")
    return ours


def _serve():
    """Returns only in a process that is to run a job, with that job's arguments."""
    jobs = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        job, descriptors, _, _ = socket.recv_fds(jobs, 2**20, 4)
        if not job:
            os._exit(0)
        if not os.fork():
            jobs.close()
            return _start(*json.loads(job), *descriptors)
        list(map(os.close, descriptors))


def _start(arguments, folder, environment, has_own_session, *descriptors):
    """This process stays as the job's parent, to report its number and its status."""
    *streams, status = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        list(map(os.close, streams))
        os.write(status, b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    if has_own_session:
        os.setsid()
    os.write(status, b"%16d" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    list(map(os.close, descriptors))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


if __name__ == "__main__":
    list(map(importlib.import_module, sys.argv[1:]))
    sys.argv[:] = _serve()
    if not Path(sys.argv[0]).is_dir():
        sys.path.insert(0, str(Path(sys.argv[0]).absolute().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
