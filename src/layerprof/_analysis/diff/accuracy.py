"""How close B's outputs are to A's. It is saved with B's profile, and holds none of their values."""

from dataclasses import dataclass, field
from enum import StrEnum

from layerprof_probe.protocol.notes import Note

from .layer_errors import LayerErrors
from .script_parts import Part


class Basis(StrEnum):
    """What the values were compared on."""

    EXAMPLES = "examples"
    GIVEN = "the given inputs"
    OWN = "A's own inputs"
    RANDOM = "random inputs"


class Kind(StrEnum):
    SCORES = "scores"
    EMBEDDING = "embedding"
    WHOLE = "whole numbers"
    MASK = "mask"
    TEXT = "text"
    #: Several things side by side, such as boxes and their scores.
    JOINED = "joined"
    VALUES = "values"

    @property
    def is_exact(self) -> bool:
        """Whether its values are compared for equality."""
        return self in (Kind.WHOLE, Kind.MASK, Kind.TEXT)


class Closeness(StrEnum):
    """Best first."""

    SAME = "the same"
    CLOSE = "close"
    UNCHECKED = "unchecked"
    DIFFERENT = "different"


def worst_of(listed: list[Closeness]) -> Closeness:
    return max(listed, key=list(Closeness).index, default=Closeness.UNCHECKED)


@dataclass(frozen=True)
class Estimate:
    """A mean over the examples, with its 95% interval where there are enough."""

    value: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Agreement:
    """Of labels, whole numbers or tokens."""

    same: int
    count: int
    pct: Estimate

    @property
    def changed(self) -> int:
        return self.count - self.same


@dataclass(frozen=True)
class LostClass:
    """One that has lost most of the labels that it has in A."""

    label: int
    kept: int
    count: int


@dataclass(frozen=True)
class Output:
    """Its cosine and SQNR are those of its worst part. One that was not compared has no figures."""

    name: str
    closeness: Closeness = Closeness.UNCHECKED
    kind: Kind | None = None
    part: str | None = None
    cosine: float | None = None
    sqnr_db: float | None = None
    max_abs_error: float | None = None
    labels: Agreement | None = None
    #: How its labels were read, where that does not go without saying.
    reading: str | None = None
    lost_class: LostClass | None = None
    #: The SQNR about the mean, where a large mean hides an error that is as large as the values' differences.
    hidden_db: float | None = None
    #: Whether both models give one label to everything, as the largest value of an embedding or a regression may.
    has_one_label: bool = False

    @property
    def title(self) -> str:
        return self.name + (self.part or "")


@dataclass(frozen=True)
class Generated:
    """One prompt's continuations."""

    a_text: str | None
    b_text: str | None
    #: Counted from 1. None if all are the same.
    first_different_token: int | None
    tokens: int
    #: The mean, in nats, of the Kullback-Leibler divergence of B's next token from A's, along A's text.
    divergence: float | None


@dataclass(frozen=True)
class Example:
    """The figures of its worst part."""

    name: str
    is_close: bool = True
    cosine: float | None = None
    sqnr_db: float | None = None
    top1_agreement_pct: float | None = None
    #: Where it has a single label.
    a_label: int | None = None
    b_label: int | None = None
    metric: float | None = None
    generated: Generated | None = None
    #: The share of its labels that errors of this size are expected to change.
    risk_pct: float | None = None


@dataclass(frozen=True)
class Accuracy:
    outputs: list[Output] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    basis: Basis | None = None
    #: Why B is wrong, whatever its figures.
    faults: list[Note] = field(default_factory=list)
    #: What could not be compared, and why.
    unchecked: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: In generation: the tokens before the first that differs.
    tokens: Agreement | None = None
    metric: Estimate | None = None
    layers: LayerErrors | None = None
    #: Whether a rule on labels has said that floats of no known kind are scores.
    has_labels: bool = False

    @property
    def closeness(self) -> Closeness:
        listed = [each.closeness for each in self.outputs]
        if self.faults:
            listed.append(Closeness.DIFFERENT)
        if self.unchecked:
            listed.append(Closeness.UNCHECKED)
        if self.tokens and self.tokens.changed:
            listed.append(Closeness.CLOSE)
        return worst_of(listed)

    def worst(self, figure: str) -> Output | None:
        known = [each for each in self.outputs if getattr(each, figure) is not None]
        return min(known, key=lambda each: getattr(each, figure), default=None)

    def labelled(self, may_guess: bool = False) -> list[Output]:
        """With `may_guess`, any floats may be scores if nothing else is."""
        known = [each for each in self.outputs if each.labels and each.kind]
        chosen = [each for each in known if each.kind is Kind.SCORES or (each.kind and each.kind.is_exact)]
        if (may_guess or self.has_labels) and not any(each.kind is Kind.SCORES for each in known):
            chosen += [each for each in known if each.kind is Kind.VALUES]
        return chosen

    def worst_labels(self, may_guess: bool = False) -> Output | None:
        """The output that has lost a class, or else that with the most changed labels."""

        def order(output: Output) -> tuple[bool, float]:
            return output.lost_class is None, output.labels.pct.value if output.labels else 100

        return min(self.labelled(may_guess), key=order, default=None)


@dataclass(frozen=True)
class Checked:
    """All that a comparison checked besides the two profiles."""

    #: None where only the speed was asked for.
    accuracy: Accuracy | None = None
    #: The number of B's output values over A's, where that is known.
    output_share: float | None = None
    rules: list[str] = field(default_factory=list)
    #: Whether a side was a model in the caller's process.
    is_live: bool = False
    #: Of two scripts: whether their losses agree, and the parts of their loops.
    losses: Note | None = None
    parts: list[Part] = field(default_factory=list)
