"""The kind of work that each type of layer does, under names that all runtimes share."""

import functools
import re

CATEGORIES = (
    "convolution", "matmul", "attention", "recurrent", "normalization", "activation", "elementwise", "pooling",
    "reduction", "embedding", "movement", "conversion", "control", "communication", "other",
)  # fmt: skip

#: The kernels that a compiler generates, each from several operators.
GENERATED = r"^(triton|cpp)_\w*fused"
#: Types that compute in integers, whatever their inputs are.
QUANTISED = r"(?i)^Q(Linear|Gemm|Attention)|Integer|Quantize[dM]|NBits"
#: Operators that run a whole block of a model, through others of several categories.
WHOLE_BLOCK = r"transformer_encoder_layer_fwd$"

#: The categories whose work is mostly matrix products.
PRODUCTS = ("matmul", "convolution", "attention", "recurrent")

# Each pattern must match the whole of a plain name (see `plain`). The first that does decides.
_RULES = {
    "communication": r".*(nccl|rccl|gloo|allreduce|allgather|reducescatter|alltoall|recordparamcomms|collective).*"
    r"|send|recv|hostsend|hostrecv",
    "conversion": r".*(reorder|reformat|convert|layoutoptimizer).*|(de|re|dynamic)?quantize(linear|pertensor|v2)?"
    r"|quantize.*tensor.*|quantizeperchannel|(de)?quantstub|(amp)?cast(like)?|to|tocopy|typeas|totf|todense",
    "attention": r".*(attention|sdpa|flashattn|fusedattn|fmha).*",
    "recurrent": r"(?!.*concat).*(lstm|rnn).*|(quantized|cudnn|thnnfused)?gru(cell|blockcell)?",
    "convolution": r".*conv.*",
    "normalization": r".*(batch|layer|group|instance|rms|lp|localresponse|weight)norm.*|lrn|mvn|(l2)?normaliz.*",
    "pooling": r".*pool(ing)?(\dd)?(v\d|withindices|withargmax|grad)?",
    "embedding": r"(?!.*(loss|rotary|rope)|diag).*(embed|lookupfunction).*|resourcegather",
    "matmul": r".*(matmul|gemm|fullyconnected|matrixmultiply|einsum).*|.*(addmm|packmm|int4mm).*"
    r"|(b|badd?b|addb|int|sparse|(scaled)?(grouped)?)mm(v2)?|(add)?mv|(batch|v|tensor|linalgvec|linalgmulti)?dot"
    r"|(q|bi|lazy|mkl|mkldnn|dynamicquantized|quantized|nondynamicallyquantizable)?linear"
    r"((leaky)?relu|tanh|pointwise)?(dynamic)?(fp16)?|dense|inner|outer|transformerencoderlayerfwd",
    "activation": r".*(relu6?|gelu|activation|softmax(output)?|sigmoid|swish|silu|softplus|softsign)(grad|data)?"
    r"|[sc]?elu|(hard)?tanh(grad)?|mish|glu|clip|threshold|(hard|soft)shrink",
    "reduction": r"reduce.*|sum|mean|prod|a?(max|min)|arg(max|min|sort)|any|all|std|var(mean)?|cumsum|topk(v2)?|sort"
    r"|(linalg)?(vector)?norm|logsumexp|.*loss(forward|nd)?|crossentropy.*|.*nonmaxsuppression.*|boxnms|biasaddgrad",
    "elementwise": r"(broadcast|elemwise|foreach|qlinear)?(r?(add|sub|mul|div|minus|plus|pow(er)?|mod)(n|v2)?(scalar)?"
    r"|addc(mul|div)|(real|true|floor)div(ide)?|floormod|remainder|biasadd|r?sqrt|square(ddifference)?|exp|expm1"
    r"|log(1p|2|10)?|neg(ative)?|abs|erf|reciprocal|sin|cos|tan|floor|ceil|round|sign|lerp|scale"
    r"|(max|min)imum(scalar)?|clamp(min|max)?|clipbyvalue|where|select(v2)|maskedfill|is(nan|inf|finite)"
    r"|eq|ne|[gl][te]|(not)?equal|(greater|less(er)?)(or)?(equal)?(scalar)?|(logical|bitwise)?(and|or|not|xor))"
    r"|multiply|subtract|divide|exponential|compare|.*dropout.*|bernoulli|pointwise.*|elementwise|eltwise|tri[lu]|trilu"
    r"|.*rotary.*|(apply|fused|m)?rope.*",
    "control": r"if|loop(cond)?|scan|(stateless)?(while|if)|(ref)?(enter|exit|merge|switch|nextiteration)|assert|noop"
    r"|(stateful)?partitionedcall|item|localscalardense|isnonzero|shapen?|size|rank|tensor(array|list).*|variable(v2)?"
    r"|readvariableop|varhandleop|placeholder.*|arg|retval|call|conditional",
    "movement": r".*(view|reshape|transpose|permute|slice|concat|squeeze|flatten|gather|scatter|copy|memcpy|memset"
    r"|pad\dd|upsampl|resize|shuffle|identity|split|stack|index|repeat|expand|tile|spaceto|tospace|constant).*"
    r"|t|cat|(un)?pack|select|narrow|chunk|unbind|clone|contiguous|detach|alias|asstrided|(mirror)?pad(v2|circular)?|roll|flip"
    r"|(new)?(empty|zeros?|ones|full)(like|strided)?|fill|a?range|take|swapax[ei]s|broadcast(to|like|axis)|const"
    r"|im2col|col2im|unfold|onehot|liftfresh|scalartensor|stopgradient|blockgrad|nonzero|movedim|broadcast|iota",
}
_PATTERNS = [(category, re.compile(pattern)) for category, pattern in _RULES.items()]


def plain(type_name: str) -> str:
    """A type without its namespace, overload, backward marks, letter case and punctuation."""
    word = type_name.rpartition("::")[2].rpartition(": ")[2] if "c10d" not in type_name else "collective"
    word = re.sub(r"^_?(MklNative|Mkl|Fused|contrib_|backward_|npi_)+|_?[Bb]ackward\d*|\.\w+$", "", word.lstrip("_"))
    return re.sub(r"[^a-z0-9]", "", word.lower())


@functools.lru_cache(maxsize=65536)
def category(type_name: str) -> str:
    """By the words that runtimes share. A runtime lists the types that it uses in another sense."""
    # A compiler names a kernel after every operator that it took in, but leaves products to libraries and templates.
    if generated := re.match(r"(cpp|triton_(poi|per|red|tem|for))_fused", type_name):
        return {"per": "reduction", "red": "reduction", "tem": "matmul"}.get(generated[2], "elementwise")
    # XLA's fusions go by their main instruction, and one with none is a loop over elements.
    if type_name == "loop fusion":
        return "elementwise"
    word = plain(type_name[:200].removesuffix(" fusion"))
    return next((name for name, pattern in _PATTERNS if pattern.fullmatch(word)), "other")


def is_batch_norm(type_name: str) -> bool:
    return "batchnorm" in type_name.lower().replace("_", "")


def is_dropout(type_name: str) -> bool:
    return "dropout" in type_name.lower()
