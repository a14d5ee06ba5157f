"""Options that several commands take."""

from enum import StrEnum
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


class Form(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"


Format = Annotated[
    Form, typer.Option("--format", case_sensitive=False, help="CSV and JSON hold every column, unrounded.")
]
Top = Annotated[int | None, typer.Option(min=0, metavar="N", help="Keep the first N rows.")]
Input = Annotated[
    list[str] | None,
    option("[NAME=]SHAPE|FILE", "An input: 1x3x224x224:float32, or a .npy file. Repeat it for each input."),
]
Seed = Annotated[int, option("N", "The seed of random inputs and weights. Default: 0.")]
SequenceLength = Annotated[
    int, option("N", "Tokens in a made-up text input or prompt. Default: 128.", "--sequence-length", "--prompt-length")
]
Runs = Annotated[int | None, option("N", "Steps measured in each pass. Default: 20, or fewer for a slow model.")]
Warmup = Annotated[int | None, option("N", "Steps run before measuring. Default: 3.")]
Processes = Annotated[int, option("N", "Repeat the measurement in N fresh processes. Default: 1.")]
Python = Annotated[str | None, option("PATH", "Another Python that has the framework. It does not need layerprof.")]
Timeout = Annotated[float | None, option("SECONDS", "Stop a process that takes longer, loading included.")]
Mode = Annotated[str, option("infer|train|generate", "What a step is. The last two are for PyTorch. Default: infer.")]
TrustRemoteCode = Annotated[bool, switch("--trust-remote-code", "Run code that comes with a model.")]
AllowPickle = Annotated[bool, switch("--allow-pickle", "Open pickled models and weights, which can run code.")]
Gpu = Annotated[str | None, option("NAME", "The GPU whose peaks are the roof, where the source names none.")]
PeakTflops = Annotated[float | None, option("N", "The device's peak, in TFLOP/s, for the roofline.")]
PeakGbps = Annotated[float | None, option("N", "The device's memory bandwidth, in GB/s, for the roofline.")]
Budget = Annotated[float | None, option("MS", "A latency budget: the sweep table marks the best batch size within it.")]
NewTokens = Annotated[int, option("N", "Tokens to generate in a step. Default: 16.")]
Compile = Annotated[bool, switch("--compile", "Profile the model under torch.compile.")]
