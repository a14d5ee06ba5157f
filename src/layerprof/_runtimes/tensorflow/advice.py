"""What to change in TensorFlow, for each finding."""

import re

from ..._model.situation import TOO_SMALL_TO_MIX, Advice, Situation
from ..._model.topics import FindingKind

_AUTOTUNER = (
    "If it is long, tf.data is most often waiting for its autotuner, for a time that varies widely and that recording "
    "can lengthen. To avoid that, give the dataset Options with autotune.enabled = False."
)
REMEDIES = {
    FindingKind.SLOW_CODE: "Do it less often, for a whole batch, or in the tf.data pipeline. Any calls of TensorFlow "
    "in it, such as apply_gradients, belong in the tf.function of the step.",
    FindingKind.TOO_MANY_THREADS: "Call tf.config.threading.set_intra_op_parallelism_threads({cores}).",
    FindingKind.WAITING_FOR_DATA: "End a tf.data dataset with .prefetch(tf.data.AUTOTUNE), and give .map() "
    "num_parallel_calls. Give a Keras PyDataset more workers. A generator runs in one thread, so make it cheaper.",
    FindingKind.HOST_BOUND: "Use a larger batch, or fewer launches: tf.function(jit_compile=True), or "
    "steps_per_execution.",
    **dict.fromkeys(
        (
            FindingKind.UNFUSED_OPERATORS,
            FindingKind.UNFUSED_ATTENTION,
            FindingKind.TINY_OPERATORS,
            FindingKind.FRAMEWORK_OVERHEAD,
        ),
        "Have XLA fuse them, with tf.function(jit_compile=True).",
    ),
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    function, code = situation.rare_work
    if finding is FindingKind.SLOW_CODE and re.search("EpochIterator|_OptionalImpl", situation.slow_function or ""):
        return Advice(
            "This is Keras's own work to fetch each batch, so larger batches need less of it. If you call predict, "
            "evaluate or fit for a single batch, call predict_on_batch, test_on_batch or train_on_batch instead."
        )
    if finding is FindingKind.RARE_WORK and re.search(r"\.(predict|evaluate)\(", code):
        return Advice(
            "Each call of predict or evaluate builds an iterator, which can be slow to close. Call it less often, or "
            "call the model."
        )
    if finding is FindingKind.RARE_WORK and ("EpochIterator" in function or ".fit(" in code):
        return Advice(
            f"This is Keras's own work between epochs. {_AUTOTUNER} Or use fewer and longer epochs, or raise "
            "validation_freq."
        )
    if finding is FindingKind.RARE_WORK and code.lstrip().startswith("for "):
        return Advice(f"This is an iterator's start or end. {_AUTOTUNER}")
    is_about_precision = finding in (
        FindingKind.WHERE_THE_TIME_IS,
        FindingKind.FLOAT32_PRODUCTS,
        FindingKind.DOMINANT_LAYER,
    )
    if is_about_precision and situation.is_about_products and (half := situation.faster_half):
        if situation.is_too_small_to_mix:
            return TOO_SMALL_TO_MIX
        text = f'keras.mixed_precision.set_global_policy("mixed_{half}") before building the model'
        if situation.on_accelerator:
            return Advice(f"Call {text}.")
        return Advice(f"Try {text}, and time it again: on a CPU some layers are far slower in it.")
    return None
