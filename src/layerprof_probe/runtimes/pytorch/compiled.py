"""Compiled models: each call that Inductor's generated Python makes is a layer, whose sources are module paths.

Inductor says where its kernels came from only through private API (seen in PyTorch 2.13). Without it there are no
sites, and the layers are the operators that the profiler sees.
"""

from __future__ import annotations

import ast
import inspect
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...loading.frames import is_our_file
from ...protocol.messages import Compilation
from . import Instrument, private_api, tensors
from .modules import user_path
from .patches import Wrap

_HANDLE = re.compile(r"# \[Provenance debug handles\] (\S+)")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
#: The name, in each generated module, of the list of instruments.
_TABLE = "_layerprof_sites"


def is_compiled(module: Any) -> bool:
    forward = getattr(module, "forward", None)
    return bool(getattr(module, "_compiled_call_impl", None)) or hasattr(forward, "_torchdynamo_orig_callable")


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Compiler:
    def __init__(self, path_of: Callable[[int], str | None], roots: list[str], cleanup: ExitStack) -> None:
        """`path_of` gives the path of a module from its id. `roots` are the paths of the modules that are compiled."""
        self.roots, self._path_of = roots, path_of
        self.sites: list[Instrument] = []
        self._table: list[Callable[..., Any]] = []
        #: Each generated function, its own code, and its code with each site's call going through the table.
        self._twins: list[tuple[Any, Any, Any]] = []
        self._first_ns = self._first_graphs = 0
        # Provenance is only to be had while a graph is being compiled, so none may come from a cache.
        self.counters = private_api.compiler_counters()
        with suppress(ImportError, AttributeError):
            private_api.on_generated_module(self._add, cleanup)

    @classmethod
    def anew(cls, model: Any, roots: list[str], cleanup: ExitStack) -> Compiler:
        """Whatever was compiled before is forgotten."""
        private_api.reset_compiler()
        return cls({id(module): user_path(path) for path, module in model.named_modules()}.get, roots, cleanup)

    def first_step(self, step: Callable[[], object]) -> None:
        start = time.perf_counter_ns()
        step()
        self.count_as_first(time.perf_counter_ns() - start)

    def count_as_first(self, elapsed_ns: int) -> None:
        """The graphs so far were compiled for the first time, and are no recompiles."""
        self._first_ns += elapsed_ns
        self._first_graphs = self.counters["stats"]["unique_graphs"]

    def covers(self, path: str) -> bool:
        return any(not root or f"{path}.".startswith(f"{root}.") for root in self.roots)

    def facts(self) -> Compilation:
        breaks: dict[str, int] = {}
        for reason, count in self.counters["graph_break"].items():
            line = reason.strip().partition("\n")[0][:200]
            breaks[line] = breaks.get(line, 0) + count
        recompiles = self.counters["stats"]["unique_graphs"] - self._first_graphs
        return Compilation(self._first_ns, breaks, recompiles)

    @contextmanager
    def wrapped(self, wrap: Wrap, indexes: Sequence[int]) -> Iterator[None]:
        """Steps outside this run Inductor's own code, untouched."""
        self._table[:] = [wrap(_apply, index) for index in indexes]
        twins = list(self._twins)
        try:
            for function, _, instrumented in twins:
                function.__code__ = instrumented
            yield
        finally:
            for function, own, _ in twins:
                function.__code__ = own

    def _add(self, module: Any, graph: Any, origins: dict[str, list[str]]) -> None:
        source = Path(module.__file__).read_text(encoding="utf-8")
        handles = {
            line: found[1] for line, text in enumerate(source.splitlines(), 1) if (found := _HANDLE.search(text))
        }
        owners = {node.name: path for node in graph.nodes if (path := self._owner(_described_by(node))) is not None}
        # A generated kernel that only lays out a convolution's operands lists that convolution among its origins too.
        external = {node for handle, nodes in origins.items() if "fused" not in handle for node in nodes}
        by_name = {node.name: node for node in graph.nodes if hasattr(node.target, "_schema")}
        setattr(module, _TABLE, self._table)
        functions = [*vars(module).values(), *vars(getattr(module, "Runner", object)).values()]
        by_line = {
            each.__code__.co_firstlineno: each
            for each in functions
            if inspect.isfunction(each) and each.__globals__ is vars(module)
        }
        for definition in ast.walk(ast.parse(source)):
            if not isinstance(definition, ast.FunctionDef) or definition.lineno not in by_line:
                continue
            calls = list(_site_calls(definition, handles))
            for handle, call in calls:
                nodes = origins.get(handle, [])
                own = [node for node in nodes if node not in external] or nodes
                call.args.insert(0, call.func)
                call.func = ast.parse(f"{_TABLE}[{len(self.sites)}]", mode="eval").body
                site = _site(handle, [path for node, path in owners.items() if node in own])
                in_order = sorted(own, key=lambda node: owners.get(node) != site.parent)
                line = _line_of([_described_by(by_name[node]) for node in in_order if node in by_name])
                site = replace(site, location=line)
                is_generated = "fused" in handle and not handle.startswith("triton")
                members = [_member(by_name[node]) for node in own if node in by_name and node not in external]
                known = members or [["aten::clone", [], [], []]]
                self.sites.append(replace(site, members=known) if is_generated and None not in known else site)
            if calls:
                made: dict[str, Any] = {}
                exec(compile(ast.Module([definition], []), module.__file__, "exec"), made)
                function = by_line[definition.lineno]
                self._twins.append((function, function.__code__, made[definition.name].__code__))

    def _owner(self, node: Any) -> str | None:
        """After a graph break the stack's paths start from whichever module resumed, so modules are told by id."""
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
        ids = [key for key in (str(each).partition("@")[0] for each in stack) if key.isdecimal()]
        known = [path for key in ids if (path := self._path_of(int(key))) is not None]
        return known[-1] if known else "" if node.op == "call_function" and "stack_trace" in node.meta else None


def _described_by(node: Any) -> Any:
    """Inductor joins a matmul and a later addition into an addmm that has only the addition's module and line.

    The matmul's own are still on the transpose that was made for it.
    """
    if (str(node.target), str(node.meta.get("original_aten"))) != ("aten.addmm.default", "aten.add.Tensor"):
        return node
    transposes = [each for each in node.args[1:] if str(each.meta.get("original_aten")) == "aten.t.default"]
    return max(transposes, key=lambda each: each.meta.get("seq_nr", 0), default=node)


def _line_of(nodes: list[Any]) -> str | None:
    """The innermost line outside PyTorch, of the first node that has one."""
    frames = (frame for node in nodes for frame in _FRAME.findall(node.meta.get("stack_trace") or "")[::-1])
    torch_folder = str(Path(torch.__file__).parent)
    own = (each for each in frames if not Path(each[0]).is_relative_to(torch_folder) and not is_our_file(each[0]))
    return next((f"{file}:{line}" for file, line in own), None)


def _site_calls(definition: ast.FunctionDef, handles: dict[int, str]) -> Iterator[tuple[str, ast.Call]]:
    """The call that follows each provenance comment."""
    calls = [node for node in ast.walk(definition) if isinstance(node, ast.Call)]
    by_line: dict[int, list[ast.Call]] = {}
    for call in calls:
        by_line.setdefault(call.lineno, []).append(call)
    for line, handle in handles.items():
        callee = handle.rpartition(":")[0]
        following = (call for below in range(line + 1, line + 6) for call in by_line.get(below, ()))
        if found := [call for call in following if ast.unparse(call.func) in (callee, f"{callee}.run")]:
            yield handle, found[0]


def _member(node: Any) -> list[Any] | None:
    """None where a size is symbolic."""
    inputs = [each for source in node.all_input_nodes for each in tensors.within(source.meta.get("val"))]
    outputs = tensors.within(node.meta.get("val"))
    if not all(isinstance(size, int) for each in (*inputs, *outputs) for size in each.shape):
        return None
    shapes = [[list(each.shape) for each in side] for side in (inputs, outputs)]
    return [node.target._schema.name, shapes[0], list(map(tensors.dtype_name, inputs)), shapes[1]]


def _site(handle: str, paths: list[str]) -> Instrument:
    callee = re.sub(r"^(extern_kernels|torch\.ops\.\w+)\.|\.default$", "", handle.rpartition(":")[0])
    sources = list(dict.fromkeys(paths))
    parent = max(filter(None, sources), key=paths.count, default="")
    return Instrument(
        path=f"{parent}/{callee}" if parent else callee,
        type=re.sub(r"_\d+$", "", callee),
        leaf=True,
        is_compiled=True,
        parent=parent,
        modules=sources,
    )
