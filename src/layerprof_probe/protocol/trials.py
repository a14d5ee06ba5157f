"""A trial: a run of the user's script that is stopped early, and that leaves the user's files alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

TRIAL_REQUEST, TRIAL_RESULT = "trial-request.json", "trial.json"
#: The probe says one of these on its standard output, and after the first waits for a byte on its standard input.
PAUSED, DONE = b"\x01", b"\x04"
#: The steps whose gradients or outputs are kept.
CHECKED_STEPS = 3
#: Each tracker's own switch.
TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "OFFLINE",
    "COMET_START_ONLINE": "0",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}


@dataclass(frozen=True)
class TrialRequest:
    #: With a number, no step is profiled: so many warm the script up, and so many more are timed.
    warm_steps: int | None = None
    timed_steps: int | None = None
    #: It may give way to other trials after each so many steps.
    burst_steps: int = 4
    #: Whether its shuffles and each batch's draws are fixed, whatever it seeds and wherever it loads.
    forces_streams: bool = True
    #: What to change, by its runtime's names for that.
    changes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Sampled:
    """A tensor's norm, and the same few of its values in every trial."""

    norm: float
    values: list[float]


@dataclass
class StepValues:
    losses: list[float] = field(default_factory=list)
    #: By each weight's or output's name. Only the checked steps have them, and only the first has updates.
    gradients: dict[str, Sampled] = field(default_factory=dict)
    updates: dict[str, Sampled] = field(default_factory=dict)
    outputs: dict[str, Sampled] = field(default_factory=dict)


@dataclass(frozen=True)
class TrialResult:
    #: All of the script's time from the end of one step to the end of the next, after the warm-up.
    turns_ns: list[int]
    #: From the start of the script to the end of the warm-up.
    startup_ns: int | None
    #: On the device if there is one, and else of the process and its children.
    peak_bytes: int | None
    steps: list[StepValues]
    #: Whether making a batch, and whether calling a model, drew random numbers.
    loader_draws: bool = False
    model_draws: bool = False
