"""MC dropout for any torch module, which runs the part that no dropout reaches once."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.posterior.split import Sampler, copies, random_state, split
from bnn_perception.posterior.switching import chosen_output, sampling, unsampled_layers

_TRIES = 32
_ADOPT = "`bnn adopt` gives uncertainty to a network without dropout."


class MonteCarlo:
    """`MonteCarlo(module, samples=T)(x)` stacks T outputs on a new first axis, with no gradients.

    The module runs in evaluation mode with all its dropout on, and is left as it was. With a `seed`, every call draws
    the same masks and leaves torch's own random stream alone. Make a new one after changing the module's layers.
    `output` keeps one of several outputs, by its key or its place.
    """

    def __init__(
        self, module: nn.Module, samples: int = 32, *, seed: int | None = None, output: str | int | None = None
    ) -> None:
        if not isinstance(module, nn.Module):
            raise ConfigError(f"MonteCarlo needs a torch.nn.Module, not {type(module).__name__}.")
        if not hasattr(module, "training"):
            raise ConfigError(f"The samples of a frozen module cannot differ: its dropout is compiled away. {_ADOPT}")
        self.module = module
        self.samples = samples
        self.seed = seed
        self.fallback = ""
        """Why the whole module runs for every sample, if it does. The first call settles it."""
        self.unsampled = ""
        """This names any layers that are random in training, but that cannot be sampled."""
        self._output = output
        self._signature: object = None
        self._split: Sampler | None = None
        self._layout: Any = None

    @property
    def samples(self) -> int:
        return self._samples

    @samples.setter
    def samples(self, samples: int) -> None:
        if operator.index(samples) < 1:
            raise ConfigError(f"samples must be 1 or more, not {samples}.")
        self._samples = int(samples)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """An output that is a tuple, list or dict keeps its structure, with each tensor stacked."""
        leaves, structure = pytree.tree_flatten((args, kwargs))
        call = _Call(self.module, leaves, structure, self._output)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        gpus = sorted({tensor.get_device() for tensor in (*tensors, *self.module.parameters()) if tensor.is_cuda})
        with torch.no_grad(), sampling(self.module):
            if (signature := (structure, [_outline(leaf) for leaf in leaves])) != self._signature:
                with torch.random.fork_rng(gpus):
                    self._split = self._plan(call, tensors, gpus)
                self._signature = signature
            with _seeded(self.seed, gpus):
                outputs = (
                    call.kept(self._split(tensors, self._samples)) if self._split else call.loop(tensors, self._samples)
                )
        stacked = pytree.tree_map(lambda *each: torch.stack(each) if isinstance(each[0], Tensor) else each[0], *outputs)
        return pytree.tree_unflatten(pytree.tree_leaves(stacked), self._layout)

    def _plan(self, call: "_Call", tensors: list[Tensor], gpus: list[int]) -> Sampler | None:
        with _seeded(0, gpus):
            before, expected, after = random_state(gpus), call.loop(tensors, 2), random_state(gpus)
        self._layout = pytree.tree_structure(expected[0])  # Tracing turns an output of `transformers` into a dict.
        missed = unsampled_layers(self.module, lambda module: call.through(module, copies(tensors)), gpus)
        layers = ", ".join(missed[:5]) + (f" and {len(missed) - 5} more" if len(missed) > 5 else "")
        unsampled = missed and f"These layers are random only behind `if self.training`, so are not sampled: {layers}"
        if before == after or not (_differ(*expected) or _ever_differs(call, tensors)):
            raise ConfigError(
                f"The samples of {type(self.module).__name__} cannot differ: no dropout with a rate above 0 reaches "
                "its output in evaluation mode, so every epistemic measure would be zero. "
                f"{f'{unsampled}. ' if unsampled else ''}{_ADOPT}"
            )
        if unsampled and unsampled != self.unsampled:
            warnings.warn(f"{unsampled}.", stacklevel=3)
        self.unsampled = unsampled or ""
        try:
            if not call.traceable:
                raise TypeError("an argument is neither a tensor nor a number, text or None")
            sampler = split(call, tensors, gpus)
            with _seeded(0, gpus):
                if _differ(call.kept(sampler(tensors, 2)), expected, tolerance=1e-4):
                    raise RuntimeError("its traced form gives other results, as when it changes a tensor in place")
        except Exception as error:  # Tracing runs the user's code, which may raise anything.
            reason = f"{type(self.module).__name__} cannot be traced, so all of it runs for every sample"
            if self.fallback != (reason := f"{reason}: {one_line(error)}"):
                warnings.warn(f"{reason}.", stacklevel=3)
            self.fallback = reason
            return None
        self.fallback = ""
        return sampler


class _Call(nn.Module):
    """This is the module as a function of its tensor arguments alone.

    Tracing leaves its constants here, not on the module.
    """

    def __init__(
        self, module: nn.Module, leaves: list[Any], structure: pytree.TreeSpec, output: str | int | None
    ) -> None:
        super().__init__()
        self.module = module
        self.traceable = all(isinstance(leaf, Tensor | int | float | str | None) for leaf in leaves)
        self._leaves, self._structure, self._output = leaves, structure, output

    def forward(self, tensors: Sequence[Tensor]) -> Any:
        return self.through(self.module, tensors)

    def through(self, module: nn.Module, tensors: Sequence[Tensor]) -> Any:
        leaves = list(self._leaves)
        for number, place in enumerate(index for index, leaf in enumerate(self._leaves) if isinstance(leaf, Tensor)):
            leaves[place] = tensors[number]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return module(*args, **kwargs)

    def kept(self, outputs: list[Any]) -> list[Any]:
        return outputs if self._output is None else [chosen_output(each, self._output) for each in outputs]

    def loop(self, tensors: Sequence[Tensor], samples: int) -> list[Any]:
        return self.kept([self(copies(tensors)) for _ in range(samples)])


@contextmanager
def _seeded(seed: int | None, gpus: list[int]) -> Iterator[None]:
    with torch.random.fork_rng(gpus, enabled=seed is not None):
        if seed is not None:
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed % 2**64)
        yield


def _outline(leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype, leaf.device
    return type(leaf), leaf if isinstance(leaf, int | float | str) else None


def _differ(first: Any, second: Any, tolerance: float = 0.0) -> bool:
    pairs = zip(pytree.tree_leaves(first), pytree.tree_leaves(second), strict=True)
    tensors = [(one, other) for one, other in pairs if isinstance(other, Tensor)]
    if not tensors:
        raise ConfigError("The module must return a tensor, or a tuple, list or dict of tensors.")
    return not all(torch.allclose(*pair, rtol=tolerance, atol=tolerance / 100, equal_nan=True) for pair in tensors)


def _ever_differs(call: _Call, tensors: list[Tensor]) -> bool:
    """Two samples may be equal by chance, or because this input is all zeros."""
    for _ in range(_TRIES):
        nudged = [tensor + torch.rand_like(tensor) if tensor.is_floating_point() else tensor for tensor in tensors]
        if _differ(*call.loop(nudged, 2)):
            return True
    return False
