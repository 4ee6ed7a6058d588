"""The state of each stage of a training run, kept in the cache so that a killed run carries on where it was."""

import hashlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bnn_perception.cache import read_entry, write_entry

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
        text = json.dumps([self.key, label, inputs], default=_fingerprint, sort_keys=True)
        key = hashlib.sha256(text.encode()).hexdigest()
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
