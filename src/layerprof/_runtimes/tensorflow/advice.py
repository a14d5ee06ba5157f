"""What to change in TensorFlow, for each finding."""

from ..._model.situation import Advice, Situation

REMEDIES = {
    "too many threads": "Call tf.config.threading.set_intra_op_parallelism_threads({cores}).",
    "waiting for data": "End the dataset with .prefetch(tf.data.AUTOTUNE), and give .map() num_parallel_calls.",
    "host-bound": "Use a larger batch, or fewer launches: tf.function(jit_compile=True), or steps_per_execution.",
    **dict.fromkeys(
        ("unfused operators", "unfused attention", "swarm of tiny operators", "framework overhead"),
        "Have XLA fuse them, with tf.function(jit_compile=True).",
    ),
}


def advise(finding: str, case: Situation) -> Advice | None:
    is_about_precision = finding in ("where the time is", "float32 products", "dominant layer")
    if is_about_precision and case.is_about_products and (half := case.faster_half):
        return Advice(f'Call keras.mixed_precision.set_global_policy("mixed_{half}") before building the model.')
    return None
