"""An MXNet graph on the serial engine, and on the default one in another process."""

from __future__ import annotations

import os
import subprocess
import sys

import mxnet as mx

from ... import machine
from ...inputs import described
from ...protocol.errors import Refusal
from ...protocol.messages import Facts
from ..base import Context, Live, Recorder, Workload
from . import SERIAL_ENGINE, loading, runner
from .recorder import MXNetRecorder


class SymbolWorkload(Workload):
    has_native_form = True

    def __init__(self, context: Context, live: Live | None) -> None:
        self._context = context
        self.request, self.folder, self.cleanup = context.request, context.folder, context.cleanup
        if self.request.device not in (None, "cpu"):
            raise Refusal("layerprof runs MXNet on the CPU only. Use --device cpu, or import a trace from the GPU.")
        if not self.request.model:
            raise Refusal("MXNet must be started on its serial engine. Return the block from a FILE.py:FUNCTION.")
        self.model = loading.load(self.request, live, context.notes)
        self._export()
        self._run = runner.stepper(self.folder)
        self.default_engine = self._start_default_engine()

    def step(self) -> None:
        self._run()

    def native_step(self) -> int:
        assert self.default_engine.stdout
        print(file=self.default_engine.stdin, flush=True)
        answer = self.default_engine.stdout.readline()
        if not answer:
            raise RuntimeError("The model failed on MXNet's default engine.")
        return int(answer)

    def recorder(self) -> Recorder:
        return MXNetRecorder(self._context, self.model)

    def facts(self) -> Facts:
        return Facts(
            mx.__version__,
            threads=self.request.threads or machine.cores(),
            batch_size=self.request.batch or described.batch_size(self.model.arrays),
            inputs=described.describe(self.model.arrays),
            native_form="MXNet's default engine",
        )

    def _export(self) -> None:
        self.model.symbol.save(str(self.folder / runner.SYMBOL), remove_amp_cast=False)
        needed = set(self.model.symbol.list_inputs())
        if parameters := {name: each for name, each in self.model.parameters.items() if name in needed}:
            mx.nd.save(str(self.folder / runner.PARAMETERS), parameters)
        arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in self.model.arrays.items()}
        mx.nd.save(str(self.folder / runner.INPUTS), arrays)

    def _start_default_engine(self) -> subprocess.Popen[str]:
        """A process has one engine for life, so the default one's steps run in another, between ours."""
        environment = {name: value for name, value in os.environ.items() if name not in SERIAL_ENGINE}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-c", f"from {runner.__name__} import serve; serve()", str(self.folder)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        self.cleanup.callback(process.kill)
        assert process.stdout
        process.stdout.readline()
        return process
