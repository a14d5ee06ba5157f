from layerprof._measure.results import staged
from layerprof._measure.variant import Variant
from layerprof_probe.worker import Worker


def record_into(folder, model, options):
    """Runs the probe in this process, and leaves its files in the folder."""
    variant = Variant(model, options)
    live = model if variant.is_live else None
    worker = Worker(staged(variant.request(), folder), live, folder, lambda *state: None, lambda: None)
    try:
        worker.load(tracks_files=False)
        worker.layers(None, options.runs, takes_turns=False)
    finally:
        worker.close()
