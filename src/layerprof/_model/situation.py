"""What advice must fit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from layerprof_probe.protocol.messages import Role, Usage

from .loading import Loading

LARGE_CALL_US = 3000
#: On a CPU, converting costs more than a 16-bit type wins in layers with fewer FLOPs than this in a call.
MIXED_PRECISION_FLOPS = 100e6


@dataclass(frozen=True)
class Situation:
    on_accelerator: bool
    #: The element type of most of the arithmetic, and those that the device has faster units for.
    precision: str | None
    faster_types: Collection[str]
    is_training: bool
    is_serving: bool
    is_compiled: bool
    uses_graphs: bool
    has_channels_last: bool
    has_quantised_layers: bool
    #: Whether most of the weights are in embeddings that get a gradient for every row, though a batch uses few.
    trains_unused_rows: bool
    has_sparse_gradients: bool
    device: str | None = None
    #: As in validation, whose model must keep the weights that are being trained.
    is_beside_training: bool = False
    #: Of the layers that a finding is about: the category with most of their time, and their types, by time.
    #: For a finding about a range, its name is the one type.
    category: str | None = None
    types: Sequence[str] = ()
    #: Whether most of their time is between other layers, and not at the model's inputs or outputs.
    is_inside: bool = False
    #: Of one call of those layers, with most weight on the slowest.
    call_us: float = 0
    call_flops: float | None = None
    #: The names of the operators that those layers ran.
    operators: Collection[str] = ()
    #: Of a script. The second is for a finding about its data. The third has most of that time, or of slow code's.
    usage: Usage = field(default_factory=Usage)
    loading: Loading | None = None
    slow_function: str | None = None
    #: Its `path:line`, which for a library's function starts at the package.
    slow_location: str = ""
    #: For rare work: its function, and the code of its line.
    rare_work: tuple[str, str] = ("", "")

    @property
    def is_quantised(self) -> bool:
        return self.precision in ("int8", "uint8", "int4", "uint4", "float8", "float4", "float4x2")

    @property
    def is_about_products(self) -> bool:
        return self.category in ("matmul", "convolution", "recurrent", "attention")

    @property
    def has_large_calls(self) -> bool:
        """A larger batch then has no fixed cost left to share out."""
        return self.call_us > LARGE_CALL_US

    @property
    def is_too_small_to_mix(self) -> bool:
        is_small = self.call_flops is not None and self.call_flops < MIXED_PRECISION_FLOPS
        return is_small and self.device in (None, "cpu")

    @property
    def fast_half(self) -> str | None:
        """A 16-bit type that the device has faster units for."""
        return next((each for each in ("bfloat16", "float16") if each in self.faster_types), None)

    @property
    def faster_half(self) -> str | None:
        """A 16-bit type that would be faster than the present one."""
        return self.fast_half if self.precision in ("float32", "tf32") else None


@dataclass(frozen=True)
class Advice:
    text: str
    #: What to give `layerprof compare` after the model, to try it: a second model, or --with and an option.
    trial: tuple[str, ...] = ()
    #: Whether `layerprof tune` is the way to try it.
    is_for_tune: bool = False
    #: For a script: the line to change, if it is no layer's, and whether `layerprof tune` can make the change.
    role: Role | None = None
    is_for_script_tune: bool = False
    #: Whether it is the change whose gain the finding can tell.
    has_known_gain: bool = False


#: Where no change of type or of runtime is left to try.
LESS_WORK = Advice("Only less work will shrink it: smaller inputs, or a narrower or shallower model.")
TOO_SMALL_TO_MIX = Advice("Layers this small gain little from a lower precision, and often lose. Try a larger batch.")
AWKWARD_SHAPES = Advice(
    "Its calls are long already, so the kernel suits these shapes badly. Try widths that are multiples of 64, and "
    "contiguous inputs."
)
#: Which form is faster, and still right, differs too much between models and machines to be told without trying.
TUNE = Advice(
    "Let layerprof tune try it in fewer bits and in other runtimes, and check each form on your own examples.",
    is_for_tune=True,
)
TUNE_AGAIN = Advice("Give the float model to layerprof tune, which times and checks other ways to quantise it.")
