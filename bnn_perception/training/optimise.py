"""The training loop that all heads share, the checkpoints from which a killed run carries on, and its curves."""

import hashlib
import io
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from bnn_perception.cache import digest, read_entry, write_entry
from bnn_perception.errors import ConfigError
from bnn_perception.progress import track

State = dict[str, Any]
Curves = dict[str, list[tuple[int, float]]]
"""Named series of (step, loss)."""


@dataclass(frozen=True)
class Stage:
    """Its key covers all that its result depends on, so nothing stale is resumed. The key also seeds it."""

    folder: Path
    key: str = ""
    label: str = ""
    curves: dict[str, Curves] = field(default_factory=dict)
    """Of the whole run, by label."""

    def within(self, label: str, *inputs: object) -> "Stage":
        key = digest(self.key, label, inputs, fingerprint=_fingerprint)
        return Stage(self.folder, key, ", ".join(filter(None, [self.label, label])), self.curves)

    def seed(self) -> None:
        """Each stage has its own random stream, so that skipping a finished one changes none after it."""
        torch.manual_seed(int(self.key[:15], 16))

    def load(self) -> State | None:
        contents = read_entry(self.folder / f"{self.key}.pt")
        return None if contents is None else torch.load(io.BytesIO(contents), weights_only=True)

    def save(self, state: State) -> None:
        torch.save(state, contents := io.BytesIO())
        write_entry(self.folder / f"{self.key}.pt", contents.getvalue())

    def once(self, work: Callable[[], State]) -> State:
        if (state := self.load()) is None:
            self.seed()
            self.save(state := work())
        return state


def _fingerprint(value: object) -> object:
    if isinstance(value, nn.Module):
        return value.state_dict()
    if isinstance(value, Tensor):
        return hashlib.sha256(value.contiguous().numpy().data).hexdigest()
    if isinstance(value, Path):
        return value.name  # A file of features is named by its contents.
    return vars(value)


CHECKPOINT_SECONDS = 20.0
_WEIGHT_DECAY = 0.05
_POINTS = 20


def optimise(
    head: nn.Module,
    loss: Callable[[], Tensor],
    held_out: Callable[[], Tensor] | None,
    *,
    steps: int,
    learning_rate: float,
    stage: Stage,
    pace: Mapping[nn.Parameter, float] = {},
    keep: float = 0.0,
) -> None:
    """AdamW on one cycle of the learning rate. Leaves the head frozen for evaluation.

    `loss` draws its own batch. `held_out` is the same loss on other frames, and is only plotted. `pace`
    multiplies the learning rate of some parameters.

    `keep` limits forgetting. Batch normalisation then keeps its statistics, and the weights end as a blend with this
    share of those that they started from (Wortsman and others, Robust fine-tuning of zero-shot models, 2022).
    """
    if steps:
        stage.seed()
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in head.parameters():
            groups.setdefault(learning_rate * pace.get(parameter, 1), []).append(parameter)
        first = [parameter.detach().clone() for parameter in head.parameters()]
        stage.curves[stage.label] = _descend(head, loss, held_out, steps, groups, stage, is_fine_tuning=keep > 0)
        for parameter, old in zip(head.parameters(), first, strict=True):
            parameter.data.lerp_(old, keep)
    head.eval().requires_grad_(False)
    # Rounding halves the bundle. It comes before calibration, so that what is calibrated is what is stored.
    for parameter in head.parameters():
        parameter.copy_(parameter.half())


def _descend(
    head: nn.Module,
    loss: Callable[[], Tensor],
    held_out: Callable[[], Tensor] | None,
    steps: int,
    groups: Mapping[float, list[nn.Parameter]],
    stage: Stage,
    *,
    is_fine_tuning: bool,
) -> Curves:
    """`groups` holds the parameters of each learning rate."""
    optimiser = torch.optim.AdamW([{"params": group} for group in groups.values()], weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, list(groups), total_steps=steps, pct_start=0.15)
    losses: list[float] = []
    curves: Curves = {"train": [], "held out": []}
    if state := stage.load():
        head.load_state_dict(state["head"])
        optimiser.load_state_dict(state["optimiser"])
        schedule.load_state_dict(state["schedule"])
        torch.set_rng_state(state["random"])
        losses, curves = state["losses"], state["curves"]

    def latest() -> str:
        return ", ".join(f"{name} {points[-1][1]:.3f}" for name, points in curves.items() if points)

    saved, stride = time.monotonic(), -(-steps // _POINTS)
    label = f"{stage.label}, resumed at step {len(losses)}" if losses else stage.label
    for step in track(range(len(losses) + 1, steps + 1), label, unit="step", note=latest):
        for layer in head.modules():
            layer.training = not (is_fine_tuning and isinstance(layer, nn.BatchNorm2d))
        optimiser.zero_grad()
        value = loss()
        if not value.isfinite():
            raise ConfigError(f"Training diverged ({stage.label}). Lower its learning_rate.")
        value.backward()
        optimiser.step()
        schedule.step()
        losses.append(value.item())
        if step % stride == 0 or step == steps:
            curves["train"].append((step, statistics.fmean(losses[-stride:])))
            if held_out:
                head.eval()
                with torch.no_grad():
                    curves["held out"].append((step, held_out().item()))
        if step == steps or time.monotonic() - saved > CHECKPOINT_SECONDS:
            # Torch 2.3 keeps a method in the schedule's state, and a checkpoint that holds code is not loaded.
            progress = {name: value for name, value in schedule.state_dict().items() if not callable(value)}
            parts = {"head": head.state_dict(), "optimiser": optimiser.state_dict(), "schedule": progress}
            stage.save(parts | {"random": torch.get_rng_state(), "losses": losses, "curves": curves})
            saved = time.monotonic()
    return curves


_COLUMNS = 3


def draw_curves(stages: Mapping[str, Curves], target: Path) -> None:
    columns, rows = min(_COLUMNS, len(stages)), -(-len(stages) // _COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 2.8 * rows), layout="constrained")
    for place, (label, curves) in enumerate(stages.items(), 1):
        axis = figure.add_subplot(rows, columns, place, xlabel="step", ylabel="loss")
        for name, points in curves.items():
            if points:
                axis.plot(*zip(*points, strict=True), label=name)
        axis.set_title(label, fontsize=10)
        axis.legend(frameon=False)
        axis.grid(alpha=0.25)
    figure.savefig(target, dpi=90)
