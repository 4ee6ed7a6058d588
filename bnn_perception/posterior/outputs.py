"""Choosing one of the tensors that a module returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from bnn_perception.errors import ConfigError

MAIN = "<main>"
"""This stands for the only output, the first of a tuple, or the one that torchvision or transformers would mean."""
_USUAL_KEYS = ("out", "logits")


def chosen_output(outputs: Any, choice: str | int) -> Tensor:
    if isinstance(outputs, Tensor) and choice in (MAIN, 0):
        return outputs
    named = {name: value for name, value in _named(outputs).items() if isinstance(value, Tensor)}
    if choice == MAIN and named:
        is_first = len(named) == 1 or isinstance(outputs, tuple | list)
        choice = next((key for key in _USUAL_KEYS if key in named), next(iter(named)) if is_first else MAIN)
    if str(choice) in named:
        return named[str(choice)]
    if isinstance(choice, int) and 0 <= choice < len(named):
        return list(named.values())[choice]
    if not named and not isinstance(outputs, Tensor):
        raise ConfigError(f"The module must give a tensor, or a tuple or dict of them, not {type(outputs).__name__}.")
    wanted = "several outputs" if choice == MAIN else f"no output {choice!r}"
    raise ConfigError(f"The module gives {wanted}. Set `output` to one of: {', '.join(named) or 0}.")


def _named(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {str(name): value for name, value in outputs.items()}
    if isinstance(outputs, tuple | list):
        return dict(zip(map(str, getattr(outputs, "_fields", range(len(outputs)))), outputs, strict=True))
    return dict(getattr(outputs, "__dict__", {}))
