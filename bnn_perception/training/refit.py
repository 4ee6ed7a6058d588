"""Fitting a head's sampled layers by the chosen method, with all that comes before them frozen."""

import dataclasses
import statistics

import torch
from torch import Tensor

from bnn_perception.model.bundle import new_sampled_layers
from bnn_perception.model.manifest import HeadSpec
from bnn_perception.posterior import hmc
from bnn_perception.posterior.dropout import DropoutPerceptron, fit_dropout
from bnn_perception.posterior.ensemble import fit_ensemble
from bnn_perception.posterior.networks import SampledLayers
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem
from bnn_perception.posterior.variational import fit_variational
from bnn_perception.schema import MAX_SAMPLES
from bnn_perception.training.config import HeadConfig, PosteriorConfig
from bnn_perception.training.optimise import Stage, State

_MOST_WEIGHTS = 1000
"""HMC samples the whole of a perceptron up to this size, and the last layer of a larger one."""
_WATCHED_ROWS = 100
_POINTS = 20

Figures = dict[str, float]


def storage(config: HeadConfig, layout: Layout) -> dict[str, int | bool]:
    """Return the fields of `HeadSpec` that say how many networks the method leaves, and which layers differ."""
    settings = config.posterior
    if config.method == "hmc":
        last_layer = layout.size > _MOST_WEIGHTS if settings.last_layer is None else settings.last_layer
        return {"networks": min(MAX_SAMPLES, settings.chains * settings.draws), "last_layer": last_layer}
    return {"networks": settings.members} if config.method == "ensemble" else {}


def refit(
    old: SampledLayers, problem: Problem, spec: HeadSpec, settings: PosteriorConfig, stage: Stage
) -> tuple[SampledLayers, Figures]:
    """Layers to take the place of `old`, and how well their chains mixed, if they have any."""
    problem = dataclasses.replace(problem, start=problem.layout.vectors(old.point())[0])
    stage = stage.within(spec.method, spec, settings, problem.start, problem.inputs, *problem.targets)
    layers = new_sampled_layers(spec, old.widths, stream=old.stream).eval().requires_grad_(False)
    losses: list[float] = []
    optimiser = OptimiserSettings(settings.steps, settings.batch, settings.learning_rate, losses.append)

    def fit() -> State:
        figures: Figures = {}
        if isinstance(layers, DropoutPerceptron):
            layers.set_point(fit_dropout(problem, optimiser, rates=[spec.dropout] * len(layers.layers)))
            tensors = layers.state_dict()
        elif spec.method == "variational":
            tensors = dict(zip(("mean", "deviation"), fit_variational(problem, optimiser, draws=4), strict=True))
        elif spec.method == "ensemble":
            tensors = {"common": torch.zeros(0), "own": fit_ensemble(problem, optimiser, members=settings.members)}
        else:
            tensors, figures = _sample(problem, optimiser, spec, settings, stage)
        stride = -(-settings.steps // _POINTS)
        ends = range(stride, min(len(losses), settings.steps) + 1, stride)
        curve = [(end, statistics.fmean(losses[end - stride : end])) for end in ends]
        return {"tensors": tensors, "figures": figures, "curve": curve}

    state = stage.once(fit)
    layers.load_state_dict(state["tensors"])
    if state["curve"]:
        stage.curves[stage.label] = {"train": state["curve"]}
    return layers, state["figures"]


def _sample(
    problem: Problem, optimiser: OptimiserSettings, spec: HeadSpec, settings: PosteriorConfig, stage: Stage
) -> tuple[dict[str, Tensor], Figures]:
    common = torch.zeros(0)
    if spec.last_layer:
        vector = problem.first_guess()
        problem, common = problem.of_last_layer(vector), vector[: -problem.layout.last_layer]
    nuts = hmc.Nuts(settings.warm_up, settings.draws, settings.tree_depth)

    def chain(substage: Stage) -> hmc.Chain:
        return hmc.Chain(**substage.once(lambda: nuts.chain(problem, optimiser, label=substage.label)._asdict()))

    chains = [chain(stage.within(f"chain {number}")) for number in range(1, settings.chains + 1)]
    watched = _spaced(len(problem), _WATCHED_ROWS)
    r_hat, effective = hmc.convergence(chains, lambda draws: problem.predict(problem.outputs(draws, watched)))
    draws = torch.cat([each.draws for each in chains])
    return {"common": common, "own": draws[_spaced(len(draws), spec.networks)]}, {
        "hmc_r_hat_median": float(r_hat.median()),
        "hmc_r_hat_max": float(r_hat.max()),
        "hmc_effective_samples_median": float(effective.median()),
        "hmc_effective_samples_min": float(effective.min()),
        "hmc_divergences": sum(each.divergences for each in chains),
    }


def _spaced(total: int, count: int) -> Tensor:
    return torch.linspace(0, total - 1, min(total, count)).round().long()
