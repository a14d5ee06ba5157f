"""Whether two trials of a script, with the same random numbers, computed the same."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.trials import Sampled, StepValues, TrialResult

from ..._model.ideas import Effect
from ..text import script_notes as says

#: The largest relative error in the first step's gradients, and in the early losses.
GRADIENT_LIMITS = {Effect.NONE: 1e-4, Effect.ROUNDING: 0.02, Effect.PRECISION: 0.2}
LOSS_LIMITS = {Effect.NONE: 1e-4, Effect.ROUNDING: 0.01, Effect.PRECISION: 0.05}
#: Training makes any difference grow, so later steps may be this many times further apart, and losses only on average.
LATER, EARLY_STEPS = 10, 3
#: One weight may be this many times further off than all together, if it has more than this share of their norm.
ONE_WEIGHT, LEAST_NORM = 4, 0.005
#: What a script differs from itself by is allowed this many times over.
OWN_SCATTER = 3


@dataclass(frozen=True)
class Distance:
    """Errors relative to the first trial's values. Each is None where there was nothing to compare."""

    #: Of the first step's gradients or, with no training, outputs: all together, and the worst with its name.
    first: float | None = None
    worst: tuple[float, str] = (0.0, "")
    #: Of the later checked steps' gradients, and of the first step's changes to the weights.
    later: float | None = None
    update: float | None = None
    #: Of the losses: the worst of the early steps, the mean over all steps, and the worst of all.
    early_loss: float | None = None
    mean_loss: float | None = None
    worst_loss: float | None = None
    is_training: bool = False
    loss_steps: int = 0
    #: How many of the first losses are equal.
    equal_steps: int = 0

    @property
    def is_known(self) -> bool:
        return self.first is not None or self.early_loss is not None


def distance(a: Sequence[StepValues], b: Sequence[StepValues]) -> Distance:
    pairs = list(zip(a, b, strict=False))
    trained = [(x.gradients, y.gradients) for x, y in pairs if x.gradients]
    tensors = trained or [(x.outputs, y.outputs) for x, y in pairs if x.outputs]
    losses = [(sum(x.losses), sum(y.losses)) for x, y in pairs if x.losses]
    finite = [abs(x) for x, _ in losses if math.isfinite(x)]
    scale = sum(finite) / max(1, len(finite))
    errors = [_difference(x, y) / (max(scale / 10, abs(x) if math.isfinite(x) else 0) or 1) for x, y in losses]
    updates = pairs[0] if pairs and pairs[0][0].updates else None
    return Distance(
        first=_together(*tensors[0]) if tensors else None,
        worst=_worst(*tensors[0]) if tensors else (0.0, ""),
        later=max((_together(*each) for each in tensors[1:]), default=None),
        update=updates and _together(updates[0].updates, updates[1].updates),
        early_loss=max(errors[:EARLY_STEPS], default=None),
        mean_loss=sum(errors) / len(errors) if errors else None,
        worst_loss=max(errors, default=None),
        is_training=bool(trained or losses),
        loss_steps=len(losses),
        equal_steps=next((step for step, error in enumerate(errors) if error), len(errors)),
    )


def harm(found: Distance, effect: Effect, own: Distance) -> Note | None:
    """Why a change cannot be trusted. `own` is how far the plain script is from itself."""
    if not found.is_known:
        return says.nothing_to_check()
    if why := _beyond(own, Effect.PRECISION, Distance()):
        return says.script_is_not_repeatable(why.text)
    return _beyond(found, effect, own)


def _beyond(found: Distance, effect: Effect, own: Distance) -> Note | None:
    what = "gradients" if found.is_training else "outputs"
    limit = max(GRADIENT_LIMITS[effect], OWN_SCATTER * (own.first or 0))
    loss_limit = max(LOSS_LIMITS[effect], OWN_SCATTER * (own.early_loss or 0))
    if found.first is not None and found.first > limit:
        return says.first_step_differs(what, 100 * found.first, 100 * limit)
    if found.worst[0] > max(ONE_WEIGHT * limit, OWN_SCATTER * own.worst[0]):
        return says.one_tensor_differs(what, found.worst[1], 100 * found.worst[0])
    if (found.early_loss or 0) > loss_limit:
        return says.losses_differ(100 * (found.early_loss or 0), 100 * loss_limit)
    # Adam divides by a gradient's size, so its update is comparable only where the gradients are the same.
    if found.first == 0 and (found.update or 0) > limit:
        return says.first_step_differs("updates of the weights", 100 * (found.update or 0), 100 * limit)
    # Sampling goes another way after one other token.
    is_comparable = found.is_training or effect is Effect.NONE
    if is_comparable and (found.later or 0) > max(LATER * limit, OWN_SCATTER * (own.later or 0)):
        return says.later_steps_differ(what, 100 * (found.later or 0))
    later_limit = max(min(LATER * loss_limit, 2 * LOSS_LIMITS[Effect.PRECISION]), OWN_SCATTER * (own.mean_loss or 0))
    if (found.mean_loss or 0) > later_limit:
        return says.losses_differ(100 * (found.mean_loss or 0), 100 * later_limit)
    return None


def agreement(a: Sequence[TrialResult], b: Sequence[TrialResult]) -> Note:
    """Of two scripts' runs. The first of each drew its own random numbers, and the others were given the same."""
    as_written, forced = distance(a[0].steps, b[0].steps), distance(a[-1].steps, b[-1].steps)
    own = distance(a[-1].steps, a[min(1, len(a) - 1)].steps)
    note = _agreement(as_written, own, a[0].model_draws)
    if len(a) == 1 or not as_written.is_known or _only_rounds(as_written, own):
        return note
    when_forced = _agreement(forced, own, a[0].model_draws)
    if when_forced.warning:
        return when_forced
    if note.warning or _only_rounds(forced, own):
        return says.random_numbers_differ(100 * (as_written.mean_loss or as_written.first or 0), when_forced.text)
    return note


def _only_rounds(found: Distance, own: Distance) -> bool:
    return not _beyond(found, Effect.ROUNDING, own) and not _drifts(found, Effect.ROUNDING, own)


def _drifts(found: Distance, effect: Effect, own: Distance) -> bool:
    """Rounding shows from the first steps on. Losses that were equal for longer have parted for another reason."""
    limit = LOSS_LIMITS[Effect.NONE if found.equal_steps > 2 * EARLY_STEPS and not found.first else effect]
    return (found.worst_loss or 0) > max(limit, OWN_SCATTER * (own.worst_loss or 0))


def _agreement(found: Distance, own: Distance, model_draws: bool) -> Note:
    """Nothing is known of the change between the two."""
    what = "losses" if found.early_loss is not None else "gradients" if found.is_training else "outputs"
    if not found.is_known:
        return says.values_not_checked()
    if why := _beyond(own, Effect.PRECISION, Distance()):
        return says.script_is_not_repeatable(why.text)
    if not _beyond(found, Effect.NONE, Distance()) and not _drifts(found, Effect.NONE, Distance()):
        return says.values_are_the_same(what, found.loss_steps)
    if why := _beyond(found, Effect.ROUNDING, own) and _beyond(found, Effect.PRECISION, own):
        return says.values_do_not_agree(what, why.text, model_draws)
    loss_pct, first_pct = 100 * (found.worst_loss or 0), 100 * (found.first or 0)
    effect = Effect.PRECISION if _beyond(found, Effect.ROUNDING, own) else Effect.ROUNDING
    if _drifts(found, effect, own):
        return says.losses_drift_apart(loss_pct, found.loss_steps, 0 if found.first else found.equal_steps)
    return says.values_agree(what, loss_pct, first_pct, effect is Effect.ROUNDING, found.loss_steps)


def _difference(a: float, b: float) -> float:
    if math.isfinite(a) and math.isfinite(b):
        return abs(a - b)
    return 0.0 if math.isfinite(a) == math.isfinite(b) else math.inf


def _error(a: Sampled, b: Sampled | None) -> float:
    """The norm of the difference, as far as the sample and the two norms tell."""
    if b is None or len(a.values) != len(b.values):
        return _size(a)
    apart = math.hypot(*map(_difference, a.values, b.values))
    sampled = math.hypot(*filter(math.isfinite, a.values))
    # A mask's infinities leave a tensor with no norm, and its sample must do.
    scale = a.norm / sampled if sampled and math.isfinite(a.norm) else 1
    return max(apart * scale, _difference(a.norm, b.norm))


def _size(tensor: Sampled) -> float:
    return tensor.norm if math.isfinite(tensor.norm) else math.hypot(*filter(math.isfinite, tensor.values))


def _paired(a: Mapping[str, Sampled], b: Mapping[str, Sampled]) -> list[tuple[str, Sampled, Sampled | None]]:
    """By name or, where a wrapper has changed the names, by order."""
    if a.keys() != b.keys() and len(a) == len(b):
        return [(name, each, other) for (name, each), other in zip(a.items(), b.values(), strict=True)]
    return [(name, each, b.get(name)) for name, each in a.items()]


def _together(a: Mapping[str, Sampled], b: Mapping[str, Sampled]) -> float:
    error = math.hypot(*(_error(each, other) for _, each, other in _paired(a, b)))
    return error / (math.hypot(*map(_size, a.values())) or 1)


def _worst(a: Mapping[str, Sampled], b: Mapping[str, Sampled]) -> tuple[float, str]:
    least = LEAST_NORM * math.hypot(*map(_size, a.values())) or 1
    return max((_error(each, other) / max(least, _size(each)), name) for name, each, other in _paired(a, b))
