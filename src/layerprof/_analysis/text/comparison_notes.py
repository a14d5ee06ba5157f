"""The notes and warnings of a diff or a comparison."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning

_USE_REAL_INPUTS = "Use --dataset or --example."
_BY_CHANCE = "Times differ between processes by chance, so with under 3 a side every verdict is unsure."
_MISLEADING = "A quantised model can read far better or worse on random inputs than on real ones."


@warning
def inputs_differ(flag: str) -> str:
    return f"B has its own {flag}, so the inputs differ."


@warning
def values_unreadable(runtime: str) -> str:
    return f"layerprof cannot read the outputs of {runtime} models, or share their inputs."


@note
def random_inputs() -> str:
    return f"The inputs were random. {_USE_REAL_INPUTS}"


@warning
def random_inputs_for_quantised() -> str:
    return f"The inputs were random. {_MISLEADING} {_USE_REAL_INPUTS}"


@note
def own_inputs_for_quantised() -> str:
    return f"The inputs came with A, and may be random. {_MISLEADING} {_USE_REAL_INPUTS}"


@warning
def layer_errors_withheld() -> str:
    return "So no layer's error is given. For those, make A the model in float."


@warning
def tapping_changed_outputs(side: str, sqnr_db: float) -> str:
    return (
        f"Reading {side}'s layers changed its outputs (SQNR {sqnr_db:.1f} dB to its usual ones), so the layers' "
        "errors are not quite those of a usual run. The outputs' figures are from usual runs."
    )


@note
def outputs_of_one_inference() -> str:
    return "Outputs are those of one inference, and layers have no errors, which need --mode infer."


@note
def no_tensors_paired() -> str:
    return "No layers' tensors could be paired, as in compiled code, so only the outputs are compared."


@note
def times_per_call() -> str:
    return "The traces mark no steps and hold different numbers of calls, so times are per call."


@note
def errors_by_channel() -> str:
    return "B is quantised, so a local error is the median over channels, and may be below the SQNR."


@warning
def only_totals() -> str:
    return "A side has only totals by type, so they are compared by category."


@warning
def models_unrelated() -> str:
    return "Few of the layers line up and the models seem unrelated, so they are compared by category."


@note
def one_run_a_side() -> str:
    return (
        "Times differ between runs by chance, so with one run a side a change is unsure, unless it is in a script "
        "and at least twofold. To see how much they differ, record one side twice. For two scripts, use layerprof "
        "compare OLD.py NEW.py."
    )


@note
def live_models_share_a_process() -> str:
    return f"{_BY_CHANCE} Live models share one process: for verdicts, name them as FILE.py:NAME."


@note
def too_few_processes(were_timed_together: bool) -> str:
    remedy = "Use a longer --time, or" if were_timed_together else "Profile each side with"
    return f"{_BY_CHANCE} {remedy} --processes 5."


@note
def more_processes_would_help(processes: int, were_timed_together: bool) -> str:
    remedy = "use" if were_timed_together else "profile each side with"
    return f"Where a verdict is unsure, {remedy} --processes {processes}, on a quiet machine."


@warning
def outputs_differ_in_number(a_outputs: list[str], b_outputs: list[str], example: str) -> str:
    a, b = (f"{plural(len(names), 'output')} ({_some(names)})" for names in (a_outputs, b_outputs))
    return f"The outputs differ in number{_on(example)}: A gives {a}, and B gives {b}."


@warning
def outputs_differ_in_shape(output: str, a_shape: list[int], b_shape: list[int], example: str) -> str:
    a, b = ("×".join(map(str, shape)) or "a scalar" for shape in (a_shape, b_shape))
    return f"The outputs differ in shape{_on(example)}: for “{output}”, A gives {a}, and B gives {b}."


@warning
def outputs_differ_in_type(output: str, side_with_text: str) -> str:
    return f"The outputs differ in type: for “{output}”, only {side_with_text} gives text."


@warning
def output_not_finite(side: str, output: str, example: str) -> str:
    return f"{side} gives NaN or infinity in “{output}”{_on(example)}."


@warning
def output_unreadable(side: str, output: str, type_name: str) -> str:
    return f"{side}'s output “{output}” is a {type_name}, which layerprof cannot read. Return its values as arrays."


@warning
def padding_differs(output: str, example: str) -> str:
    return (
        f"In “{output}”, A and B differ{_on(example)} at positions that the attention mask marks as padding, and those "
        "were not judged. If its second axis is not one of tokens, compare on examples that have no padding."
    )


@warning
def processors_differ(count: int, total: int, example: str) -> str:
    return (
        f"B's own processor makes other inputs than A's for {count:,} of {total:,} examples, such as {example}. B's "
        "outputs are those on its own inputs. To compare the weights alone, name one processor with --processor."
    )


@warning
def own_processor_unusable(reason: str) -> str:
    return f"B was given A's inputs, so its own processor is not checked. {reason}"


@warning
def labels_moved(number: int, a_name: str, b_name: str) -> str:
    return f"B's labels are in another order: in config.json, class {number} is “{a_name}” in A, and “{b_name}” in B."


@warning
def labels_renamed(number: int, a_name: str, b_name: str) -> str:
    return f"B's config.json names the classes differently: class {number} is “{a_name}” in A, and “{b_name}” in B."


@warning
def outputs_empty(outputs: list[str]) -> str:
    return f"There was nothing to compare in {_some([f'“{name}”' for name in outputs])}. Use inputs that give a result."


@warning
def no_outputs() -> str:
    return "The models return nothing, so there was nothing to compare."


@warning
def only_b_is_random(sqnr_db: float, layers: list[str]) -> str:
    return f"B differs from itself from run to run (SQNR {sqnr_db:.1f} dB), and A does not.{_drawn_by(layers)}"


@warning
def a_is_random(layers: list[str]) -> str:
    return (
        f"A is random: it differs from itself from run to run, so its outputs cannot be compared with B's."
        f"{_drawn_by(layers)} Switch the noise off in both, as by setting its scale to 0 in the inputs, or make it an "
        "input. Or judge by a --metric that allows for it."
    )


@note
def seed_fixed(layers: list[str]) -> str:
    return (
        f"A is random, so both sides' seeds were fixed to compare their outputs.{_drawn_by(layers)} A change that "
        "draws other random numbers reads as different: then switch the noise off in both, as by setting its scale "
        "to 0 in the inputs."
    )


@note
def dataset_files_ignored(count: int, first: str) -> str:
    return f"The dataset's folder has {plural(count, 'other file')}, such as {first}. Only the examples were read."


@note
def examples_cut(count: int, total: int, first: str) -> str:
    return f"{count:,} of {plural(total, 'example')} were cut to the model's limit, such as {first}."


def _on(example: str) -> str:
    return f" on {example}" if example else ""


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")


def _drawn_by(layers: list[str]) -> str:
    return f" Random numbers are drawn in {_some(layers)}." if layers else ""
