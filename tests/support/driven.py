"""A worker in this process, given and giving arrays in the place of files."""

import itertools

from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.messages import Request
from layerprof_probe.runtimes.base import Live
from layerprof_probe.worker import Worker


class Driven:
    def __init__(self, folder, model, inputs=None, shared=None, **options):
        folder.mkdir(exist_ok=True)
        self._files = (str(folder / f"{number}.npz") for number in itertools.count())
        is_named = isinstance(model, str)
        request = Request(model=model if is_named else "", shared=shared and self.file(shared), **options)
        live = None if is_named else Live(model, inputs)
        self.worker = Worker(request, live, folder, lambda *state: None, lambda: None)

    def __enter__(self):
        try:
            self.worker.load(tracks_files=False)
        except BaseException:
            self.worker.close()
            raise
        return self

    def __exit__(self, *error):
        self.worker.close()

    def file(self, arrays):
        file = next(self._files)
        shared_inputs.write(file, arrays)
        return file

    def outputs(self, example, reference=None):
        file = next(self._files)
        self.worker.outputs([self.file(example)], [file], reference and [self.file(reference)], ["line 7"])
        return shared_inputs.read(file)

    def steadiness(self, example):
        return self.worker.steadiness(self.file(example))
