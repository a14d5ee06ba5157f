"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from layerprof_probe.protocol.options import DECLARED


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
Python = Annotated[str | None, option(DECLARED["python"].metavar, DECLARED["python"].help)]
Gpu = Annotated[str | None, option("NAME", "The GPU whose peaks to use, where the source names none.")]
PeakTflops = Annotated[float | None, option("N", "The device's peak, in TFLOP/s, for the roofline.")]
PeakGbps = Annotated[float | None, option("N", "The device's memory bandwidth, in GB/s, for the roofline.")]
Budget = Annotated[float | None, option("MS", "A latency budget: the sweep table marks the best batch size within it.")]
NoReport = Annotated[bool, switch("--no-report", "Do not write the web report beside the profile.")]
Dataset = Annotated[
    Path | None,
    option("PATH", "A text file with an example on each line, or a folder of images, sounds or .npz files."),
]
Processor = Annotated[
    str | None, option("MODEL", "The Hub's name, as for MODEL, or the folder of a processor, if the model has none.")
]
Metric = Annotated[
    str | None, option("FILE.py:NAME", "Your own measure: NAME(a_outputs, b_outputs, example), higher being better.")
]
