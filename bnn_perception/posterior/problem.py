"""What every method is given: a perceptron, observations of its outputs, and the prior N(0, 1 / length_scale^2)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bnn_perception.errors import ConfigError
from bnn_perception.posterior.networks import Networks
from bnn_perception.progress import track


@dataclass(frozen=True)
class Layout:
    """A network is stored as one vector: layer after layer, each with its weights by row and then its biases."""

    widths: Sequence[int]
    towers: int = 1
    """Separate perceptrons of this shape, side by side, as for a mean and a variance."""

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        pairs = itertools.pairwise(self.widths)
        return [shape for inputs, outputs in pairs for shape in ((outputs, inputs), (outputs, 1))]

    @cached_property
    def sizes(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    @property
    def size(self) -> int:
        return self.towers * sum(self.sizes)

    @property
    def last_layer(self) -> int:
        return sum(self.sizes[-2:])

    def networks(self, vectors: Tensor) -> Networks:
        """Unpack `T x size` vectors into networks."""
        parts = vectors.reshape(len(vectors) * self.towers, -1).split(self.sizes, dim=1)
        tensors = [part.view(-1, *shape).contiguous() for part, shape in zip(parts, self.shapes, strict=True)]
        return Networks(tensors[::2], tensors[1::2])

    def vectors(self, networks: Networks) -> Tensor:
        layers = zip(networks.weights, networks.biases, strict=True)
        return torch.cat([part.flatten(1) for layer in layers for part in layer], dim=1).view(-1, self.size)

    def initial(self, count: int) -> Tensor:
        """`count x size` random weights, uniform within 1 / sqrt(a layer's inputs)."""
        reach = [inputs**-0.5 for inputs in self.widths[:-1] for _ in range(2)]
        bounds = torch.tensor(reach).repeat_interleave(torch.tensor(self.sizes)).repeat(self.towers)
        return torch.empty(count, self.size).uniform_(-1, 1) * bounds


Rows = Tensor | slice
ALL = slice(None)


@dataclass(frozen=True)
class Problem:
    layout: Layout
    inputs: Tensor
    """`N x places x inputs`. A pixel lies between four cells, so its logits mix the outputs at four places."""
    targets: Sequence[Tensor]
    """Each `N x ...`."""
    cost: Callable[..., Tensor]
    """From `T x outputs x n` outputs and those rows of each target to `T x n` negative log likelihoods."""
    length_scale: float = 1.0
    mix: Tensor | None = None
    """`N x places`, each row summing to 1. Not needed for one place."""
    start: Tensor | None = None
    """Weights that already fit, if any do."""
    predict: Callable[[Tensor], Tensor] = torch.clone
    """From outputs to the predictions on which chains should agree."""

    def __len__(self) -> int:
        return len(self.inputs)

    def outputs(self, vectors: Tensor, rows: Rows = ALL) -> Tensor:
        """`T x size` weights to `T x outputs x n`."""
        inputs = self.inputs[rows]
        outputs = self.layout.networks(vectors)(inputs.flatten(0, 1).T).view(len(vectors), -1, *inputs.shape[:2])
        return outputs.squeeze(3) if self.mix is None else (outputs * self.mix[rows]).sum(dim=3)

    def costs(self, vectors: Tensor, rows: Rows = ALL) -> Tensor:
        return self.cost(self.outputs(vectors, rows), *(target[rows] for target in self.targets))

    def prior_cost(self, vectors: Tensor) -> Tensor:
        return 0.5 * self.length_scale**2 * vectors.square().sum(dim=-1)

    def first_guess(self) -> Tensor:
        return self.layout.initial(1)[0] if self.start is None else self.start.clone()

    def of_last_layer(self, vector: Tensor) -> "Problem":
        """Return the last layer's problem, with the others fixed as in `vector`.

        It is linear, so inputs can be mixed first.
        """
        earlier, last = vector[: -self.layout.last_layer], vector[-self.layout.last_layer :]
        hidden = Layout(self.layout.widths[:-1]).networks(earlier[None])(self.inputs.flatten(0, 1).T)[0].relu_()
        hidden = hidden.T.unflatten(0, self.inputs.shape[:2])
        inputs = hidden if self.mix is None else (hidden * self.mix[:, :, None]).sum(dim=1, keepdim=True)
        layout = Layout(self.layout.widths[-2:])
        return dataclasses.replace(self, layout=layout, inputs=inputs.contiguous(), mix=None, start=last)


@dataclass(frozen=True)
class OptimiserSettings:
    """This is Adam on one cycle of the learning rate. It has no weight decay: the prior is part of each objective."""

    steps: int = 1500
    batch: int = 256
    learning_rate: float = 3e-3
    watch: Callable[[float], None] | None = None
    """Told the objective at every step."""

    def minimise(self, objective: Callable[[Rows], Tensor], over: Sequence[Tensor], *, rows: int, label: str) -> None:
        optimiser = torch.optim.Adam([tensor.requires_grad_() for tensor in over], self.learning_rate, (0.9, 0.99))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, self.learning_rate, self.steps, pct_start=0.15)
        for _ in track(range(self.steps), label, unit="step"):
            optimiser.zero_grad()
            value = objective(ALL if rows <= self.batch else torch.randint(rows, (self.batch,)))
            if not value.isfinite():
                raise ConfigError(f"Fitting the posterior diverged ({label}). Lower posterior.learning_rate.")
            value.backward()
            optimiser.step()
            schedule.step()
            if self.watch:
                self.watch(value.item())
        for tensor in over:
            tensor.requires_grad_(False)
