"""What a runtime can give advice about."""

from enum import StrEnum


class FindingKind(StrEnum):
    """A value is what the `findings` table calls it."""

    TOO_MANY_THREADS = "too many threads"
    ANOMALY_DETECTION = "anomaly detection"
    WAITING_FOR_DATA = "waiting for data"
    SLOW_CODE = "slow code"
    OTHER_CALLS = "other calls of models"
    RARE_WORK = "rare work"
    STRAGGLER = "straggler"
    EXPOSED_COMMUNICATION = "exposed communication"
    SYNCS = "syncs"
    HOST_BOUND = "host-bound"
    SLOW_OPTIMIZER = "slow optimizer"
    DENSE_GRADIENTS = "dense gradients"
    RECOMPUTATION = "recomputation"
    NO_KV_CACHE = "no KV cache"
    WEIGHTS_CONVERTED = "weights converted in every call"
    GRAPH_BREAKS = "graph breaks"
    RECOMPILES = "recompiles"
    CPU_FALLBACK = "fell back to the CPU"
    EMULATED_PRECISION = "emulated precision"
    SLOW_ONCE_QUANTISED = "slow once quantised"
    QUANTISATION_OVERHEAD = "quantisation overhead"
    UNFUSED_ATTENTION = "unfused attention"
    CONVERSIONS = "conversions"
    HIDDEN_REORDERS = "hidden reorders"
    TINY_OPERATORS = "swarm of tiny operators"
    FRAMEWORK_OVERHEAD = "framework overhead"
    MEMORY_BOUND_DECODING = "memory-bound decoding"
    FLOAT32_PRODUCTS = "float32 products"
    DOMINANT_LAYER = "dominant layer"
    UNFUSED_OPERATORS = "unfused operators"
    FAR_BELOW_ROOF = "far below its roof"
    WHERE_THE_TIME_IS = "where the time is"
    OUT_OF_MEMORY = "out of memory"
    MEMORY_GROWS = "memory grows"
    OUTSIZED_WORKSPACE = "outsized workspace"
    ACTIVATIONS = "activations"


class Missing(StrEnum):
    """What a source may lack, and a table or a finding needs."""

    RANGES = "ranges"
    MEMORY = "memory"
    SHAPES = "roofline"
    GRAPH_OPERATORS = "graph replay"
