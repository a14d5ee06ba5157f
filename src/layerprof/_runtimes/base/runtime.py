"""All that layerprof knows about one runtime."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from layerprof_probe.protocol.messages import Request
from layerprof_probe.protocol.options import Options

from ..._decode.source import Source
from ..._model import categories
from ..._model.ideas import Idea, ScriptIdea, ScriptSubject, Subject
from ..._model.manifest import Manifest
from ..._model.operation import Operation
from ..._model.recording import Recording
from ..._model.signatures import Signature
from ..._model.situation import Advice, Situation
from ..._model.topics import FindingKind, Missing
from ..._model.trace import Trace
from .call import Call, Incomplete
from .capture import Capture, PassTrace


@dataclass(frozen=True)
class Format:
    #: The manifest's `origin`.
    name: str
    #: Whether the file is of this format. If it is, and is broken, `read` says how.
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Manifest], Trace]
    #: Whether a file is read along with one of this format, and not by itself.
    is_companion: Callable[[Source], bool] = lambda source: False
    #: The program that prints it, if it is a log, whose table may be anywhere among other text.
    printed_by: str | None = None


@dataclass(frozen=True)
class Place:
    """Where an examiner can see a tensor."""

    name: str
    #: Whether it is certainly the layer's result, and not only what comes next.
    is_result: bool = True


@dataclass(frozen=True)
class Tuner:
    """What a runtime offers `tune`."""

    #: Lines of code that leave an idea ready to run, in `model`: from its `file`, or else from the original `model`.
    loading: Callable[[Idea, Options], list[str]]
    #: Ways to make a portable graph of one of its models, each to be tried only if those before it fail.
    exports: Callable[[Subject], Sequence[Idea]] = lambda subject: ()
    #: Other forms of such a graph, likeliest winner first.
    forms: Callable[[Subject, Idea], Sequence[Idea]] = lambda subject, graph: ()
    #: The same form, as this runtime would run it. None if it runs no graphs.
    running: Callable[[Subject, Idea], Idea | None] = lambda subject, form: None
    #: Changes of options, each to be tried on top of the best that has run in this runtime.
    additions: Callable[[Subject], Sequence[Idea]] = lambda subject: ()
    #: Writes the examples that a built-in model brings into a folder. False for any other MODEL.
    write_examples: Callable[[str, Path], bool] = lambda model, folder: False


@dataclass(frozen=True)
class Runtime:
    title: str
    #: What divides a layer's name into the levels of the name tree.
    separator: str = "/"
    formats: Sequence[Format] = ()

    #: Reads what the probe recorded.
    read_run: Callable[[Capture], Iterable[PassTrace]] | None = None
    #: Puts in the probe's folder what it may need there.
    stage: Callable[[Request, Path], None] = lambda request, folder: None
    #: The other files that a model's file needs, if it is one of this runtime's.
    model_files: Callable[[Path], Iterable[Path]] = lambda file: ()
    #: Whether its counters give only running means in whole microseconds, from which each step's time is inferred.
    has_running_means: bool = False
    #: What was traced, where that is not the user's own form of the model.
    traced_form: str = "another form"

    #: Gives a call in the layout that the formulas take, or None if its operator is unknown.
    operation: Callable[[Call], Operation | None] = lambda call: None
    #: The categories of types whose names mean something else in other runtimes.
    own_categories: Mapping[str, str] = field(default_factory=dict)
    #: Types of module that did no work if they ran no operator. Any other may have called native code.
    passive_modules: Collection[str] = ()
    #: A pattern for the products that attention is made of, where it is not one operator.
    attention_products: str | None = None
    #: A trace gives a sparse tensor's full shape, and only calls of these inside an operator show that it is sparse.
    sparse_operators: Collection[str] = ()
    #: Where a layer can run the user's Python: a pattern for the operators that only call others, and hooks.
    hook_callers: str | None = None

    #: For each of its layers, where its result may be tapped, likeliest first. The flag is whether it is the reference.
    places: Callable[[Recording, pl.DataFrame, bool], list[list[Place]]] | None = None
    #: The name by which a quantiser is told to leave a layer in float, and the option that takes such names.
    unquantised_name: Callable[[str], str] = lambda name: name
    exclusion_option: str | None = None
    #: Of a model's file: the nodes whose results are rounded, each with those to leave in float along with it.
    quantised_nodes: Callable[[Path], dict[str, list[str]]] = lambda file: {}
    #: What else may make a quantised model more accurate, on the machine of a manifest.
    requantising: Callable[[Manifest], str] = lambda manifest: ""

    tuner: Tuner | None = None
    #: The changes that `tune` can make to a script, likeliest winner first.
    script_ideas: Callable[[ScriptSubject], Iterable[ScriptIdea]] | None = None

    #: Patterns for the names of ranges that it marks itself: waits for data, and others that are not the user's.
    data_ranges: str | None = None
    own_ranges: str | None = None
    #: A pattern for the types of node that wait for a batch.
    data_operators: str | None = None
    #: A pattern for the operators in which the host waits for a device.
    waiting_operators: str | None = None
    #: What tables call the waits for data.
    data_range_name: str = "data"

    #: Whether XSP's layer_shape is the first input, and not the outputs.
    xsp_shows_input: bool = False
    #: What to do about a finding on this runtime.
    remedies: Mapping[FindingKind, str] = field(default_factory=dict)
    #: For a finding whose remedy depends on the situation. It comes before `remedies`.
    advise: Callable[[FindingKind, Situation], Advice | None] = lambda finding, situation: None
    #: How to record what a source lacks.
    how_to_capture: Mapping[Missing, str] = field(default_factory=dict)

    def category(self, type_name: str) -> str:
        return self.own_categories.get(type_name) or categories.category(type_name)

    def describe(self, type_name: str, signature: Signature) -> Operation:
        call = Call(type_name, self.category(type_name), signature)
        with suppress(Incomplete):
            return self.operation(call) or Operation(call.category)
        return Operation(call.category)
