"""Kernels' names without the template arguments that make them hundreds of characters long."""

import re

_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")
#: Kernels that only carry a functor, which is the part that says what they do.
_CARRIER = re.compile(
    r"(\w*elementwise\w*_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|Kernel2?|device_kernel|MapPlanKernel)"
)
_CARRIED = re.compile(
    r"\b(?!gpu_kernel|\w*elementwise|(?:[AB]?Unary|Binary)Functor)(\w+(?:Functor\w*|_kernel\w*|Ops|_cuda)|CUDAFunctor\w+|cutlass\w{8,})"
)
COMMUNICATION = r"(?i)nccl|rccl|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all"
#: Signs that float32 products ran on matrix units.
TF32 = r"tf32|tensorop_s\d+|_s1688"
#: A CPU library's change of layout.
REORDER = "reorder"
#: The launch that replays a captured graph.
GRAPH_LAUNCH = "GraphLaunch"


def function(name: str) -> str:
    """The bare function, which is the same whichever tool wrote the name."""
    bare = name[:4000]
    for _ in range(40):
        bare, count = _BRACKETED.subn("", bare)
        if not count:
            break
    words = re.split(r"[<(]", bare)[0].removeprefix("void ").split("::")
    return re.sub(r"( \[clone )?\.kd\]?$", "", words[-1].strip()) or name


def short(name: str) -> str:
    if name.lower().startswith(("memcpy", "memset")):
        return name
    own = function(name)
    carried = _CARRIED.search(name[:4000].partition(own)[2]) if _CARRIER.fullmatch(own) else None
    return f"{carried[1]} ({own})" if carried else own
