"""Calling a user's module: switching its dropout on while the rest stays in evaluation mode, and choosing an output."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from bnn_perception.errors import ConfigError
from bnn_perception.posterior.split import random_state

_SWITCHES: dict[Callable[..., Any], tuple[int, str]] = {
    **{getattr(functional, f"dropout{kind}"): (2, "training") for kind in ("", "1d", "2d", "3d")},
    **dict.fromkeys([functional.alpha_dropout, functional.feature_alpha_dropout], (2, "training")),
    **dict.fromkeys([torch.dropout, torch.dropout_, torch.feature_dropout, torch.alpha_dropout], (2, "train")),
}
"""Where each function takes the argument that turns its dropout on."""
_LAYERS = (nn.modules.dropout._DropoutNd, nn.MultiheadAttention, nn.RNNBase)
STOCHASTIC_DEPTH = re.compile(r"DropPath|StochasticDepth")
_ATTENTION = re.compile(r"Attention|Attn")
"""With stochastic depth, these classes of `transformers` and `timm` keep their dropout behind `if self.training`."""


def is_random_in_training(layer: nn.Module) -> bool:
    name = type(layer).__name__
    return isinstance(layer, _LAYERS) or bool(STOCHASTIC_DEPTH.search(name) or _ATTENTION.search(name))


def ordinary_pass(module: nn.Module, inputs: Tensor) -> Any:
    """Run the module once in evaluation mode, with all its dropout off, and leave it as it was."""
    with torch.no_grad(), sampling(module, dropout=False):
        return module(inputs)


class _DropoutSwitch(TorchFunctionMode):
    def __init__(self, on: bool) -> None:
        super().__init__()
        self._on = on

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if switch := _SWITCHES.get(func):
            place, name = switch
            if len(args) > place:
                return func(*args[:place], self._on, *args[place + 1 :], **kwargs)
            return func(*args, **(kwargs | {name: self._on}))
        return func(*args, **kwargs)


@contextmanager
def sampling(module: nn.Module, *, dropout: bool = True) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        for layer, _ in modes:
            layer.training = dropout and is_random_in_training(layer)
        with _DropoutSwitch(dropout):
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def unsampled_layers(
    module: nn.Module, run: Callable[[nn.Module], object], gpus: Sequence[int] = (), *, sampled: bool = True
) -> list[str]:
    """Name the layers that draw random numbers in training mode, but not under `sampling` if it is `sampled`.

    `run` calls the module that it is given. A copy is tried, since training mode may change a module.
    """
    with suppress(Exception), torch.no_grad(), torch.random.fork_rng(gpus):  # It may need targets in training mode.
        trial = copy.deepcopy(module)
        with sampling(trial):
            reached = _random_layers(trial, run, gpus) if sampled else []
        for layer in trial.modules():
            layer.training = not isinstance(layer, nn.modules.batchnorm._NormBase)
        return [name for name in _random_layers(trial, run, gpus) if name not in reached]
    return []


def _random_layers(module: nn.Module, run: Callable[[nn.Module], object], gpus: Sequence[int]) -> list[str]:
    names = {layer: name or type(layer).__name__ for name, layer in module.named_modules()}
    running, found, states = [module], [], [random_state(gpus)]

    def note() -> None:
        if (state := random_state(gpus)) != states[0]:
            states[0] = state
            found.append(names[running[-1]])

    def enter(layer: nn.Module, _: object) -> None:
        note()
        running.append(layer)

    def leave(*_: object) -> None:
        note()
        running.pop()

    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(layer.register_forward_hook(leave))
        run(module)
    return list(dict.fromkeys(found))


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
