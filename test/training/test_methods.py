"""Each method, from a config key to a bundle that runs like any other."""

import dataclasses
import sys

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import ConfigError
from bnn_perception.heads.segmentation import neighbours, to_map
from bnn_perception.model.bundle import load_bundle
from support.scenes import scene, strange
from support.suites import TRUTH, evaluated, values, write_drive, write_suite

QUICK = {"steps": 150, "learning_rate": 0.02, "pixels": 1000, "members": 3, "warm_up": 20, "draws": 20, "tree_depth": 4}
VAL = [{"images": "val", "log": "steering.csv", "ratio": 10}]


@pytest.mark.parametrize(("method", "networks"), [("ensemble", 3), ("variational", 64), ("hmc", 40)])
def test_a_method_runs_like_any_other(train, tmp_path, monkeypatch, method, networks):
    def change(config):
        # The fewer the pixels, the more often a Gaussian posterior gives a network that misses a whole class.
        pixels = {"pixels": 20_000} if method == "variational" else {}
        config["segmentation"] |= {"method": method, "posterior": QUICK | {"last_layer": True} | pixels}
        config["steering"] |= {"method": method, "posterior": QUICK, "val": VAL, "linear_spread": method != "hmc"}

    folder = train(change)
    monkeypatch.setitem(sys.modules, "pyro", None)
    perception, (rgb, labels) = Perception.load(folder, device="cpu", samples=64), scene(0.05, 500)
    p = perception(rgb)
    assert perception.samples == len(p.steering.samples) == networks
    assert len(np.unique(p.steering.samples)) > networks / 3  # A chain repeats a draw when it rejects a move.
    assert (p.segmentation.labels == labels).mean() > 0.95
    assert p.segmentation.mutual_information.max() > 2e-6  # Above what rounding gives for equal samples.
    assert p.steering.mean == pytest.approx(0.05, abs=0.02)
    assert perception(strange()).means.mutual_information > 20 * p.means.mutual_information
    perception.samples = 2
    np.testing.assert_allclose(perception(rgb).steering.samples, p.steering.samples[:2], atol=1e-6)
    reported = {"segmentation_hmc_r_hat_max", "steering_hmc_effective_samples_min", "steering_hmc_divergences"}
    assert (reported <= perception.manifest.training.keys()) == (method == "hmc")

    bundle = load_bundle(folder)
    weights = bundle.segmentation.classifier.draw(0, networks).weights[-1]
    assert len(weights.unique(dim=0)) > networks / 3
    half = Perception(bundle, device="cpu", samples=2)
    half.runtime.plain = dataclasses.replace(half.runtime.plain, encode=bundle.load_backbone().half())
    for frame in (rgb, strange()):
        half.check_against(perception, frame)
    bundle.segmentation.distance_term = None  # The method's own samples must differ, and more so on a strange frame.
    alone = Perception(bundle, device="cpu", samples=64)
    assert alone(rgb).segmentation.mutual_information.max() > 2e-6
    assert alone(strange()).means.mutual_information > alone(rgb).means.mutual_information

    suite = write_suite(tmp_path, {"path": write_drive(tmp_path / "drive", 3).name, "distribution": "in", **TRUTH})
    scores = values(evaluated(suite, folder))
    assert min(scores["segmentation.miou"], scores["segmentation.deterministic.miou"]) > 0.85


def test_hmc_without_pyro_names_the_extra(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyro", None)
    with pytest.raises(ConfigError, match=r"bnn_perception\[hmc\]"):
        train(lambda config: config["steering"].update(method="hmc"))


def test_fixed_noise_comes_from_the_loss_that_was_minimised(train, monkeypatch):
    from bnn_perception.training import refit

    problems, fit = [], refit.fit_dropout
    monkeypatch.setattr(
        refit, "fit_dropout", lambda problem, *a, **k: problems.append(problem) or fit(problem, *a, **k)
    )

    def change(config):
        del config["segmentation"]
        config["steering"] |= {"noise": "fixed", "l2": 1e-3, "val": VAL, "posterior": QUICK | {"length_scale": 2}}

    perception = Perception.load(train(change), device="cpu")
    tau, scale = 2**2 * 0.9 / (2 * 160 * 1e-3), perception.manifest.training["steering_angle_scale"]
    for angle in (0.0, 0.08):
        assert perception(scene(angle)[0]).steering.sample_variances == pytest.approx(scale**2 / tau, rel=1e-5)

    (problem,), weights = problems, torch.randn(1, problems[0].layout.size)
    loss = 0.5 * (problem.outputs(weights)[:, 0] - problem.targets[0]).square().mean() + 1e-3 * weights.square().sum()
    minimised = problem.costs(weights).mean() + 0.9 * problem.prior_cost(weights) / len(problem)
    assert minimised.item() == pytest.approx(tau * loss.item(), rel=1e-5)


def test_a_pixels_neighbours_interpolate_as_the_maps_do():
    cells = torch.randn(1, 1, 3, 5)
    places, mix = neighbours(torch.arange(12 * 20), 3, 5)
    torch.testing.assert_close((cells.flatten()[places] * mix).sum(dim=1), to_map(cells).flatten())
