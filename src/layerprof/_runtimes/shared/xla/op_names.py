"""What JAX writes in an instruction's `op_name`: jit(f)/transpose(jvp(Model))/Dense_0/dot_general."""

import re
from typing import NamedTuple

#: The compiled function itself, and JAX's own functions inside it.
_OWN_CALL = re.compile(r"^(p?jit|pmap)\([^()]*\)|\bjit\((main|_[^()]*)\)")
#: A transformation wraps the scope that follows it.
_TRANSFORMATION = re.compile(r"\b\w+\(|\)")
_OWN_SCOPE = re.compile(
    r"checkpoint|remat\d?|rematted_computation|shard_map|closed_call|custom_[jv]\w+_call\w*|p?jit"
    r"|dynamic_(update_)?index_in_dim"
)
_CONTROL_FLOW = re.compile(r"(?<![^/])(while/(body|cond)|cond/branch_\d+_fun)/")


class Origin(NamedTuple):
    #: The user's modules and named scopes, outermost first.
    scopes: tuple[str, ...]
    primitive: str
    is_backward: bool
    #: Whether it is in the forward or the backward pass of a gradient.
    is_differentiated: bool

    @property
    def path(self) -> str:
        return "/".join((*self.scopes, self.primitive))


def origin(op_name: str) -> Origin | None:
    """None where it names no operation, but only the function or one of its arguments."""
    # XLA joins the names of instructions that it merged, and older releases of JAX add a primitive's parameters.
    name = re.split(r"[;\[]", op_name, maxsplit=1)[0]
    if "/" not in name:
        return None
    plain = _CONTROL_FLOW.sub("", _TRANSFORMATION.sub("", _OWN_CALL.sub("", name)))
    *scopes, primitive = plain.split("/")
    if not primitive:
        return None
    kept = tuple(scope for scope in scopes if scope and not _OWN_SCOPE.fullmatch(scope))
    return Origin(kept, primitive, is_backward="transpose(" in name, is_differentiated="jvp(" in name)


def module_path(scopes: tuple[str, ...]) -> str:
    """An einsum opens a scope that is named after its equation, and is no module."""
    return ".".join(scope for scope in scopes if "->" not in scope)
