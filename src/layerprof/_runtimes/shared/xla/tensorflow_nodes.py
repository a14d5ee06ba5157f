"""What holds for TensorFlow's nodes both in an XSpace and in its older traces."""

import polars as pl

DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64", 10: "bool",
    11: "int8", 12: "uint8", 13: "int32", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32",
    23: "uint64",
}  # fmt: skip
#: Keras 3 writes AdamW as adam_w, and RMSprop as rm_sprop.
_OPTIMIZER_SCOPE = (
    r"(?i)(^|/)((schedule_free_)?adam(_?w|ax|weightdecay)?|nadam|sgd|gradientdescent|rm_?sprop|ada(grad|delta|factor)"
    r"|ftrl|lion|lamb|muon|loss_scale_optimizer)(_\d+)?/"
)


def phase(name: pl.Expr, kind: pl.Expr) -> pl.Expr:
    """Keras may compute gradients inside its optimizer's scope, as in training/Adam/gradients/..."""
    return (
        pl.when(kind.str.contains("^(Resource)?(Sparse)?Apply"))
        .then(pl.lit("optimizer"))
        .when(name.str.contains(r"(^|/)gradient(s|_tape)(_\d+)?/"))
        .then(pl.lit("backward"))
        .when(name.str.contains(_OPTIMIZER_SCOPE))
        .then(pl.lit("optimizer"))
        .otherwise(pl.lit("forward"))
    )
