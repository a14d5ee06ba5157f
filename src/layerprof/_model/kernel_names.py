"""Kernels' names without the template arguments that make them hundreds of characters long."""

import functools
import re

_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")
#: Kernels that only carry a functor, which is the part that says what they do.
_CARRIER = re.compile(
    r"(\w*elementwise\w*_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|[Kk]ernel2?|device_kernel|MapPlanKernel)"
)
_CARRIED = re.compile(
    r"\b(?!gpu_kernel|\w*elementwise|(?:[AB]?Unary|Binary)Functor)(\w+(?:Functor\w*|_kernel\w*|Ops|_cuda)|CUDAFunctor\w+|cutlass\w{8,}|cublasGemv(?=\w))"
)
COMMUNICATION = (
    r"(?i)nccl|rccl|hccl|xccl|mscclpp|nvshmem|all[-_]?reduce|all[-_]?gather|reduce[-_]?scatter|all[-_]?to[-_]?all"
    r"|cross_device_reduce|dpsk::ep::|deep_ep|collective[-_]permute|hcom_"
)
#: A kernel is of the first family whose pattern is in its name. Each is named with a word of its category.
FAMILIES = {
    "collective": COMMUNICATION,
    "copy": r"(?i)^mem(cpy|set)|_and_cache|store_kv|kv_?cache|copy|gather|index_?(select|put)|CatArray|transpose",
    "attention": r"(?i)attention|attn|fmha|flash(?!infer)|_mha|mla_|BatchPrefill|BatchDecode|reduce_segments",
    "expert matmul": r"(?i)matmul_ogs|fused_moe|fmoe|moe_?gemm|grouped_?gemm|^bmm_.*E\dm\d",
    "expert routing": r"(?i)^(?!triton_).*(moe|routing|topk|bitmatrix|_finalize_matmul)",
    "convolution": r"(?i)conv(?!ert)|[fdw](prop|grad)|winograd|igemm|_[shi]\d*cudnn|^fft2d_",
    "normalization": r"(?i)(rms|layer|batch|group)_?norm|bn_(fw|bw)",
    "matmul": r"(?i)(?<!fb)gemm|gemv|matmul|Cijk_|nvjet|cutlass|xmma|splitKreduce|marlin|wvSplitK|triton_tem",
    "activation": r"(?i)silu|gelu|relu|swiglu|act_and_mul|softmax",
    "elementwise": r"(?i)elementwise|rotary|rope|triton_poi",
    "reduce": r"(?i)reduce|triton_(red|per)",
}
#: Kernels that only training runs. A transposed convolution runs `dgrad` in inference too.
GRADIENT = r"wgrad|bn_bw|(?i:backward|_bwd)"
#: Signs that float32 products ran on matrix units.
TF32 = r"tf32|tensorop_s\d+|_s1688"
#: Libraries' kernels for float32 products on ordinary units.
FLOAT32_PRODUCT = r"_s(gemm|cudnn)_|^sgemm|simt_sgemm|f32f32_f32f32"
#: A CPU library's change of layout.
REORDER = "reorder"
#: The launch that replays a captured graph.
GRAPH_LAUNCH = "GraphLaunch"
#: Calls of a device's API: any; those that start a kernel, or any work; that wait for the device; and around a capture.
API_CALL = r"^(cuda|cu|hip|ze|ur|pi)[A-Z]"
KERNEL_LAUNCH = r"^((cuda|cu|hip)\w*|[a-z]+)Launch\w*Kernel"
WORK_LAUNCH = rf"{KERNEL_LAUNCH}|^(cuda|cu|hip)Mem(cpy|set)"
SYNC = r"^[a-z]+\w*Synchronize|^(cuda|cu|hip)(Memcpy(WithStream|2D|[DH]to[DH])?(_v\d+)?$|Free(Host)?(_v\d+)?$)"
#: A script's wait for results, whose work other threads launch.
WAIT_FOR_RESULTS = "block_until_ready"
#: Kernels that read weights of 4 bits.
SMALL_WEIGHTS = r"(?i)fp4|int4|w4a\d|marlin|awq|gptq"
#: What a device's libraries do only the first time.
LOADING_CODE = r"(Module|Function) Loading$|^(cu|cuda|hip)(Module|Library)Load"
START_UP = {
    "loading GPU code": LOADING_CODE,
    "starting the device": r"^(cu|hip)(Init|CtxCreate\w*|DevicePrimaryCtxRetain)$|^(cu|roc|hip)(blas|dnn)\w*Create$"
    r"|^(cuda|hip)(Get|DeviceGet|SetDevice|FuncGet|StreamCreate|StreamIsCapturing)",
    "compiling": r"^(nvrtc|hiprtc)Compile",
    "autotuning": r"^(cudnn|miopen)Find",
}
#: The type that a library's matmul or convolution computes in is the first whose pattern is in its name.
_PRECISIONS = {
    "float8": r"(?i)e4m3|e5m2|fp8",
    "int8": r"(?i)int8|_i8|_i\d+gemm|imma",
    "bfloat16": r"(?i)bf16|bfloat16|Cijk_\w{4}_\w{4}_B",
    "float16": r"(?i)fp?16|half|_h\d+(gemm|cudnn)|hgemm|Cijk_\w{4}_\w{4}_H",
    "tf32": TF32,
    "float32": rf"{FLOAT32_PRODUCT}|<float[,>]",
}
BEGIN_CAPTURE, END_CAPTURE = "StreamBeginCapture", "StreamEndCapture"


@functools.lru_cache(maxsize=4096)
def family(name: str) -> str | None:
    """By the function's own name before its template arguments, which mention many things."""
    parts = (function(name)[:400], name[:400])
    if re.search(COMMUNICATION, parts[1]):
        return "collective"
    return next((each for part in parts for each, pattern in FAMILIES.items() if re.search(pattern, part)), None)


def precision(name: str) -> str | None:
    return next((each for each, pattern in _PRECISIONS.items() if re.search(pattern, name[:400])), None)


def is_generated(name: str) -> bool:
    """Whether a compiler wrote the GPU kernel. Its operator then has the same name."""
    return name.startswith("triton_")


def function(name: str) -> str:
    """The bare function, which is the same whichever tool wrote the name."""
    bare = name[:4000]
    for _ in range(40):
        bare, count = _BRACKETED.subn("", bare)
        if not count:
            break
    words = re.split(r"[<(]", bare)[0].removeprefix("void ").split("::")
    return re.sub(r"( \[clone )?\.kd\]?$", "", words[-1].strip().removeprefix("type ")) or name


def short(name: str) -> str:
    if name.lower().startswith(("memcpy", "memset")):
        return name
    own = function(name)
    carried = _CARRIED.search(name[:4000].partition(own)[2]) if _CARRIER.fullmatch(own) else None
    return f"{carried[1]} ({own})" if carried else own
