"""The toy regression of Gustafsson, Danelljan and Schön, Evaluating Scalable Bayesian Deep Learning Methods (2020)."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch
from matplotlib.figure import Figure

from bnn_perception.posterior.dropout import dropout_masks, fit_dropout
from bnn_perception.posterior.ensemble import fit_ensemble
from bnn_perception.posterior.hmc import CONVERGED, Chain, Nuts, convergence
from bnn_perception.posterior.problem import Layout, OptimiserSettings, Problem
from bnn_perception.posterior.variational import fit_variational
from bnn_perception.training.optimise import Stage

LAYOUT = Layout([1, 10, 10, 1], towers=2)
GRID = torch.linspace(-7, 7, 281)
SEEN = GRID.abs() <= 3
COUNTS = (2, 4, 8, 16, 32, 64)
POOL, REPEATS, CHAINS = 128, 20, 2


def toy():
    generator = torch.Generator().manual_seed(0)
    x = 6 * torch.rand(1000, generator=generator) - 3
    y = x.sin() + 0.15 * x.sigmoid() * torch.randn(1000, generator=generator)

    def cost(outputs, y):
        return 0.5 * (outputs[:, 1] + (outputs[:, 0] - y) ** 2 * (-outputs[:, 1]).exp())

    return Problem(LAYOUT, x[:, None, None], [y], cost)


def predict(vectors):
    """`T x 2 x GRID`: means and log variances."""
    return LAYOUT.networks(vectors)(GRID[None]).view(len(vectors), 2, -1).double()


def moments(outputs):
    return outputs[:, 0].mean(dim=0), outputs[:, 0].var(dim=0, correction=0) + outputs[:, 1].exp().mean(dim=0)


def divergence(reference, outputs):
    """KL(reference || outputs) between Gaussians of their moments, averaged over the grid."""
    (mean, variance), (other_mean, other) = moments(reference), moments(outputs)
    return float(0.5 * ((other / variance).log() + (variance + (mean - other_mean) ** 2) / other - 1).mean())


def descent(learning_rate=0.01):
    return OptimiserSettings(steps=4000, batch=64, learning_rate=learning_rate)


def run_chain(stage, draws):
    torch.set_num_threads(1)
    # The paper takes 1,000 + 1,000 steps. For the same time, fewer and longer trajectories get further.
    nuts = Nuts(warm_up=200, draws=draws, tree_depth=12, compile=True)
    return stage.once(lambda: nuts.chain(toy(), descent(), label=stage.label)._asdict())


def ensemble(learning_rate):
    return fit_ensemble(toy(), descent(learning_rate), members=POOL)


def variational(learning_rate):
    mean, deviation = fit_variational(toy(), descent(learning_rate))
    return mean + deviation * torch.randn(POOL, len(mean))


def dropout(rate):
    rates = [0, rate, 0]  # After the first hidden layer, as in the paper, which uses 0.2.
    return fit_dropout(toy(), descent(), rates=rates) * dropout_masks(LAYOUT, rates, POOL)


METHODS = {
    "ensemble": (ensemble, "learning rate", (0.003, 0.01, 0.03)),
    "variational": (variational, "learning rate", (0.003, 0.01, 0.03)),
    "mc_dropout": (dropout, "rate", (0.02, 0.05, 0.2)),
}


def by_count(reference, outputs):
    """The median over random subsets, since two samples that agree by chance give a huge divergence."""
    subsets = [[outputs[torch.randperm(len(outputs))[:count]] for _ in range(REPEATS)] for count in COUNTS]
    return [float(torch.tensor([divergence(reference, each) for each in row]).median()) for row in subsets]


def reproduce(out, draws):
    stages = [Stage(out / "chains").within(f"chain {number + 1}", draws) for number in range(CHAINS)]
    with ProcessPoolExecutor(CHAINS, multiprocessing.get_context("spawn")) as pool:
        chains = [Chain(**state) for state in pool.map(run_chain, stages, [draws] * CHAINS)]
    r_hat, effective = convergence(chains, predict)
    print(f"HMC: {CHAINS} chains of {draws} draws, {sum(chain.divergences for chain in chains)} divergences")
    print(f"  R-hat is at most {CONVERGED} for {(r_hat <= CONVERGED).float().mean():.0%} of the predictions")
    for where, part in (("|x| <= 3", SEEN), ("|x| > 3", ~SEEN)):
        for index, what in enumerate(("mean", "log variance")):
            ratio, size = r_hat[index, part], effective[index, part]
            print(
                f"  {what}, {where}: R-hat median {ratio.median():.3f}, max {ratio.max():.3f}; ESS {size.median():.0f}"
            )

    torch.manual_seed(0)
    reference, best = predict(torch.cat([chain.draws for chain in chains])), {}
    print("KL(HMC || method) with", *COUNTS, "samples; then with all, against each chain by itself")
    for name, (fit, knob, values) in METHODS.items():
        tried = {}
        for value in values:
            outputs = predict(fit(value))
            tried[f"{name}, {knob} {value:g}"] = outputs, (curve := by_count(reference, outputs))
            alone = [divergence(predict(chain.draws), outputs) for chain in chains]
            print(f"  {name}, {knob} {value:g}:", *(f"{kl:.3g}" for kl in curve), ";", *(f"{kl:.3g}" for kl in alone))
        label = min(tried, key=lambda label: tried[label][1][-1])
        best[label] = tried[label]
    plot({"HMC": (reference, by_count(reference, reference))} | best, out / "toy.png")
    print(f"Plot: {out / 'toy.png'}")


def plot(methods, target):
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    axes, problem = figure.subplot_mosaic("abe;cde"), toy()
    for index, (key, (label, (outputs, curve))) in enumerate(zip("abcd", methods.items(), strict=True)):
        (mean, variance), colour = moments(outputs), f"C{index}"
        axes[key].fill_between(GRID, mean - 2 * variance.sqrt(), mean + 2 * variance.sqrt(), color=colour, alpha=0.25)
        axes[key].plot(problem.inputs.flatten(), problem.targets[0], "k.", markersize=1)
        axes[key].plot(GRID, mean, color=colour)
        axes[key].set(title=label, xlim=(-7, 7), ylim=(-4.5, 4.5))
        axes["e"].loglog(COUNTS, curve, "o-", color=colour, label=label + " (its own draws)" * (label == "HMC"))
    axes["e"].set(xlabel="samples", title="KL(HMC || method), in nats")
    axes["e"].set_xticks(COUNTS, map(str, COUNTS))
    axes["e"].tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes["e"].legend(frameon=False, loc="lower left", fontsize=9)
    figure.suptitle("Predictive mean, and two standard deviations either side")
    figure.savefig(target, dpi=80)
