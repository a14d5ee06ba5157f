"""What colours mean. A type, a phase or a part of a step has the same one in every chart."""

from collections.abc import Mapping, Sequence

#: Okabe and Ito's colours, which stay apart under each kind of colour blindness, and a grey for all else.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
GREY = "#949ba5"
#: For marks that are of no type, since the palette's colours mean types.
SLATE = "#5d7290"
BRANCH, RANGE = "#c3cbd6", "#b9d8c5"
PHASES = {
    "forward": "#5d7290",
    "backward": "#a678c8",
    "optimizer": "#b39b5a",
    "prefill": "#5d7290",
    "decode": "#a678c8",
}
SLOWER, FASTER, ERROR = "#d55e00", "#0072b2", "#a678c8"

Colours = Mapping[str, str]
#: Partly transparent, for what is only context.
DIM = "#8b949e40"


def of_types(names: Sequence[str]) -> dict[str, str]:
    """The first few names, which should be those that matter most, get a colour of their own."""
    return dict.fromkeys(names, GREY) | dict(zip(names, PALETTE, strict=False))
