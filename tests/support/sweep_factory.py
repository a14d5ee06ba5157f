"""A model for sweeps, which notes when it is being measured. Its folder is named by the environment."""

import os
import time
from pathlib import Path

import torch


def model(batch_size):
    log = Path(os.environ["SWEEP_LOG"])
    with (log / "events").open("a") as events:
        print(batch_size, os.getppid(), os.getpid(), time.time(), torch.get_num_threads(), file=events)
    while (log / "hold").exists():
        time.sleep(0.05)
    if batch_size >= 64:
        torch.empty(2**50)
    return torch.nn.Sequential(torch.nn.Linear(4, 4)), (torch.ones(batch_size, 4),)
