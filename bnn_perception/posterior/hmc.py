"""Hamiltonian Monte Carlo, by Pyro's No-U-Turn Sampler (Hoffman and Gelman, 2014).

It samples p(w | data), in proportion to p(data | w) N(w; 0, 1 / l^2). Pyro is imported only while sampling.
"""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bnn_perception.errors import ConfigError
from bnn_perception.posterior.ensemble import descend_to_modes
from bnn_perception.posterior.problem import OptimiserSettings, Problem
from bnn_perception.progress import track

CONVERGED = 1.05
"""The R-hat above which chains are taken to disagree."""
_LONG_WARM_UP = 200
"""A shorter one would estimate worse scales than those that the curvature gives."""


class Chain(NamedTuple):
    draws: Tensor
    """`draws x size`."""
    divergences: int


class Convergence(NamedTuple):
    r_hat: Tensor
    effective_samples: Tensor


@dataclass(frozen=True)
class Nuts:
    warm_up: int = 150
    draws: int = 150
    tree_depth: int = 7
    compile: bool = False
    """Compile the gradient, which needs a C++ compiler. It pays where chains are long and the network is tiny."""

    def chain(self, problem: Problem, optimiser: OptimiserSettings, *, label: str = "HMC") -> Chain:
        """It starts at a mode: the one near `problem.start`, or else one of its own."""
        require_pyro()
        import pyro

        mode = descend_to_modes(problem, optimiser, problem.first_guess()[None], label=f"{label}: start")[0]

        def energy(vector: Tensor) -> Tensor:
            return problem.costs(vector[None]).sum() + problem.prior_cost(vector)

        # A posterior is far narrower in some directions than in others. NUTS moves in units that undo most of that.
        root = _whitening(energy, mode, floor=problem.length_scale**2)

        def whitened(position: Tensor) -> Tensor:
            return energy(torch.addmv(mode, root, position))

        potential = _compiled(whitened, torch.zeros_like(mode)) if self.compile else whitened
        kernel = self._kernel(potential)
        steps = track(range(self.warm_up + self.draws), label, unit="step")
        mcmc = pyro.infer.MCMC(
            kernel,
            self.draws,
            self.warm_up,
            initial_params={"w": 0.1 * torch.randn(len(mode))},
            hook_fn=lambda *_: next(steps),
            disable_progbar=True,
        )
        mcmc.run()
        next(steps, None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It also takes the weights' own R-hat, which means little for a network.
            divergences = len(mcmc.diagnostics()["divergences"]["chain 0"])
        return Chain(mode + mcmc.get_samples()["w"] @ root.T, divergences)

    def _kernel(self, potential: Callable[[Tensor], Tensor]) -> Any:
        import pyro

        unjittered = iter(range(self.warm_up))

        class Jittered(pyro.infer.NUTS):  # type: ignore[misc]
            """After warm-up, each move takes a random share of the tuned step.

            With one fixed step, a chain that wanders into a narrower part of the posterior stays stuck there.
            """

            share = 1.0

            @property
            def step_size(self) -> float:
                return self.share * super().step_size

            def sample(self, params: Any) -> Any:
                if next(unjittered, None) is None:
                    self.share = float(torch.rand(()).sqrt())
                return super().sample(params)

        return Jittered(
            potential_fn=lambda site: potential(site["w"]),
            max_tree_depth=self.tree_depth,
            adapt_mass_matrix=self.warm_up >= _LONG_WARM_UP,
        )


def require_pyro() -> None:
    if importlib.util.find_spec("pyro") is None:
        raise ConfigError("`method: hmc` needs Pyro. Install the extra: pip install 'bnn_perception[hmc]'.")


def convergence(chains: Sequence[Chain], predict: Callable[[Tensor], Tensor]) -> Convergence:
    """Rank-normalised split R-hat and effective sample size (Vehtari and others, 2021) of each prediction.

    `predict` takes `draws x size` weights to `draws x ...`. Weights can differ between chains that predict the same.
    """
    from pyro.ops import stats

    values = torch.stack([predict(chain.draws) for chain in chains]).double()

    def scores(values: Tensor) -> Tensor:
        pooled = values.flatten(0, 1).movedim(0, -1).contiguous()
        ordered = pooled.sort().values
        ranks = (torch.searchsorted(ordered, pooled) + torch.searchsorted(ordered, pooled, right=True) + 1) / 2
        return torch.special.ndtri((ranks.double() - 0.375) / (pooled.shape[-1] + 0.25)).movedim(-1, 0).view_as(values)

    # The second compares the chains' widths. A prediction that never moved has not converged.
    bulk, tails = scores(values), scores((values - values.flatten(0, 1).quantile(0.5, dim=0)).abs())
    r_hat = torch.maximum(stats.split_gelman_rubin(bulk), stats.split_gelman_rubin(tails))
    return Convergence(r_hat.nan_to_num(100, 100), stats.effective_sample_size(bulk).nan_to_num(1))


def _whitening(energy: Callable[[Tensor], Tensor], mode: Tensor, *, floor: float) -> Tensor:
    """R such that R R' is the covariance of a Gaussian with the energy's curvature at `mode`, or at least `floor`."""
    curvatures, axes = torch.linalg.eigh(torch.autograd.functional.hessian(energy, mode).double())
    return (axes / curvatures.abs().clamp_min(floor).sqrt()).float()


def _compiled(energy: Callable[[Tensor], Tensor], example: Tensor) -> Callable[[Tensor], Tensor]:
    """`example` must be no tensor that `energy` holds, or the trace would take that one for its argument."""
    from torch.fx.experimental.proxy_tensor import make_fx

    both = torch.compile(make_fx(torch.func.grad_and_value(energy))(example))

    def potential(position: Tensor) -> Tensor:
        gradient, value = both(position.detach())
        change = gradient @ position
        return value + (change - change.detach())  # The same value, in a form whose gradient is `gradient`.

    return potential
