"""layerprof run"""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from .._model.errors import InputError
from . import flags
from .flags import option, switch

SLOWEST = 10


def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", show_default=False)],
    input: flags.Input = None,
    fetch: Annotated[
        list[str] | None, option("NODE", "An output of a frozen TensorFlow graph. Default: those that nothing reads.")
    ] = None,
    seed: flags.Seed = 0,
    batch: Annotated[
        int | None, option("N", "The batch size. It overrides the first axis of --input. Default: 1.")
    ] = None,
    sequence_length: flags.SequenceLength = 128,
    device: Annotated[
        str | None, option("cpu|cuda", "Where the model runs. Default: where it already is, or cpu.")
    ] = None,
    threads: Annotated[int | None, option("N", "Threads within an operator. Default: the runtime's choice.")] = None,
    runs: flags.Runs = None,
    warmup: flags.Warmup = None,
    processes: flags.Processes = 1,
    python: flags.Python = None,
    timeout: flags.Timeout = None,
    mode: flags.Mode = "infer",
    new_tokens: flags.NewTokens = 16,
    compile: flags.Compile = False,
    dtype: Annotated[str | None, option("float16|bfloat16|float32", "Convert a PyTorch model and its inputs.")] = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    allow_pickle: flags.AllowPickle = False,
    output: Annotated[
        Path | None, option("FILE.lprof", "Where to save. Default: a name not in use.", "-o", "--output")
    ] = None,
    no_report: Annotated[bool, switch("--no-report", "Do not write the web report beside the profile.")] = False,
) -> None:
    """Profile a model, layer by layer.

    \b
    MODEL is one of:
      demo                    MobileNet v1, built in: needs no download
      FILE                    .onnx, .pt2, .keras, .h5, frozen .pb, -symbol.json
      FOLDER                  a SavedModel, or a saved Hugging Face model
      hf:ORG/NAME             a Hugging Face model, in PyTorch
      hf:ORG/NAME/PATH.onnx   an ONNX file from Hugging Face
      keras:NAME              a Keras application, with random weights
      gluoncv:NAME            a GluonCV model, with random weights
      FILE.py:FUNCTION        a function that returns (model, inputs)
    """
    settings = {name: value for name, value in locals().items() if name not in ("model", "output", "no_report")}
    from .._analysis import tables
    from .._capture.options import Options
    from .._capture.run import measure
    from .._storage import atomic, lprof
    from . import output as out
    from .show import print_summary

    options = Options(**{name: value for name, value in settings.items() if value is not None})
    if output and output.suffix.lower() == ".html":
        raise InputError(f"-o names the profile, and the report goes beside it. Use -o {output.with_suffix('.lprof')}.")
    if output:
        atomic.check_not_source(output, [Path(model)])
    atomic.check_writable(output or _unused_name(model))
    with out.progress() as progress:
        recording = measure(model, options, progress)
    path = output or _unused_name(model)
    lprof.save(recording, path)
    print_summary(recording)
    layers = tables.table(recording, "layers")
    out.write("\n")
    out.heading(f"Slowest of {layers.frame.height:,} layers")
    out.table(layers.sort("duration_us").top(SLOWEST), explain=False)
    if (findings := tables.table(recording, "findings")).frame.height:
        out.write("\n")
        out.heading("Findings")
        out.table(findings)
    if no_report:
        out.remark(f"Saved {path}.")
        return
    from .._api.reports import write_report
    from .._api.sources import Opened

    out.remark(f"Saved {path}, and its report {write_report(Opened.of(recording), path.with_suffix('.html'))}.")


def _unused_name(model: str) -> Path:
    from .._capture.run import file_stem

    stem = file_stem(model)
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(
        Path(f"{name}.lprof") for name in names if not any(Path(name + end).exists() for end in (".lprof", ".html"))
    )
