"""layerprof fit"""

from enum import StrEnum
from typing import Annotated, Any

import typer

from . import flags
from .flags import Form, option
from .model_options import with_model_options


class By(StrEnum):
    batch = "batch"
    sequence_length = "sequence-length"


@with_model_options()
def fit(
    model: Annotated[str, typer.Argument(metavar="MODEL", show_default=False)],
    memory: Annotated[str, option("SIZE", "What there is to fit in, such as 24GiB.")],
    by: Annotated[By, typer.Option(case_sensitive=False, help="What to find the largest of.")] = By.batch,
    form: flags.Format = Form.table,
    **settings: Any,
) -> None:
    """Find the largest batch or sequence that fits in memory.

    MODEL is as for run. A few small sizes are measured, and larger ones are predicted without being run. With --mode
    train, it also says which blocks to checkpoint to go further.
    """
    from .._analysis import fit as fitting
    from .._api.fits import fitted
    from .._render.comparison import labelled_markdown
    from . import output

    with output.progress() as progress:
        found = fitted(model, settings, memory, by, progress)
    if form == Form.table:
        output.labelled(fitting.lines(found))
        output.write("\n")
    elif form == Form.markdown:
        output.write(labelled_markdown(fitting.lines(found)) + "\n\n")
    else:
        output.remark(fitting.sentence(found))
    output.table(fitting.table(found), form, explain=False)
