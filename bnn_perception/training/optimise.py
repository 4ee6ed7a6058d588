"""The training loop that both heads share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bnn_perception.errors import ConfigError
from bnn_perception.progress import track

_WEIGHT_DECAY = 0.05


def optimise(head: nn.Module, loss: Callable[[], Tensor], *, steps: int, learning_rate: float, label: str) -> None:
    """AdamW on one cycle of the learning rate. `loss` draws its own batch. Leaves the head frozen for evaluation."""
    optimiser = torch.optim.AdamW(head.parameters(), learning_rate, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=steps, pct_start=0.15)
    head.train()
    for _ in track(range(steps), label, unit="step"):
        optimiser.zero_grad()
        value = loss()
        if not value.isfinite():
            raise ConfigError(f"Training diverged ({label}). Lower its learning_rate.")
        value.backward()
        optimiser.step()
        schedule.step()
    head.eval().requires_grad_(False)
    # Rounding halves the bundle. It comes before calibration, so that what is calibrated is what is stored.
    for parameter in head.parameters():
        parameter.copy_(parameter.half())
