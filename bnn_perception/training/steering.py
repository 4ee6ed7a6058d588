"""Fitting the steering head, and calibrating its noise on blocks of time that it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import InputError
from bnn_perception.network.bundle import new_steering_head
from bnn_perception.network.manifest import SteeringSpec
from bnn_perception.network.steering import SteeringHead
from bnn_perception.training.config import SteeringConfig
from bnn_perception.training.features import load_features
from bnn_perception.training.optimise import optimise
from bnn_perception.uncertainty.regression import Z_90, RegressionMeasures, regression_measures

_CALIBRATION_SAMPLES = 128
_FEATURE_DROPOUT = 0.2
_CHUNK = 128


@dataclass(frozen=True)
class SteeringData:
    pooled: Tensor
    """float16, `frames x views x channels x rows x columns`. View 0 is the frame and view 1, if any, its mirror."""
    angles: Tensor
    """`frames x views`, in radians."""

    @classmethod
    def load(cls, views: Sequence[Sequence[Path]], angles: Sequence[float], spec: SteeringSpec) -> "SteeringData":
        pool = new_steering_head(spec).pool
        shape = pool(load_features(views[0][0], spec.channels)[None]).shape[1:]
        pooled = torch.empty(len(views), len(views[0]), *shape, dtype=torch.float16)
        for index, paths in enumerate(views):
            pooled[index] = pool(torch.stack([load_features(path, spec.channels) for path in paths]))
        return cls(pooled, torch.tensor(angles)[:, None] * torch.tensor([1.0, -1.0])[: len(views[0])])


def fit_steering(
    data: SteeringData, folds: NDArray[np.int64], spec: SteeringSpec, config: SteeringConfig
) -> tuple[SteeringHead, dict[str, float]]:
    """Returns the head fitted to every frame, and the cross-validated figures."""
    truth = data.angles[:, 0]
    if truth.std() < 1e-6:
        raise InputError("Every steering angle is the same, so there is nothing to learn. Check `angle_column`.")
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    heads = [
        _fit(data, seen, spec, config, f"steering fold {n}/{len(splits)}") for n, (seen, _) in enumerate(splits, 1)
    ]

    def held_out() -> RegressionMeasures:
        measures = torch.empty(3, len(truth))
        for head, (_, unseen) in zip(heads, splits, strict=True):
            measures[:, unseen] = _predict(head, data, unseen)
        return RegressionMeasures(*measures)

    everything = np.arange(len(truth))
    final = _fit(data, everything, spec, config, "steering")
    error = float((held_out().mean - truth).square().mean())
    for head, seen in [*zip(heads, (seen for seen, _ in splits), strict=True), (final, everything)]:
        if head.spread is not None:
            sketches = torch.cat([head.sketch(data.pooled[part].flatten(0, 1).float()) for part in _parts(seen)])
            head.spread.fit(sketches, data.angles[seen].flatten(), noise_variance=error)

    mean, own_noise, epistemic = held_out()
    final.noise.copy_(calibrate_noise(mean - truth, own_noise, epistemic))
    variance = final.noise[0] + final.noise[1] * own_noise + epistemic
    return final, {
        "steering_cv_rmse": float((mean - truth).square().mean().sqrt()),
        "steering_cv_rmse_straight": float(truth.square().mean().sqrt()),
        "steering_cv_coverage_90": float(((mean - truth).abs() <= Z_90 * variance.sqrt()).float().mean()),
    }


def calibrate_noise(errors: Tensor, own_noise: Tensor, epistemic: Tensor) -> Tensor:
    """The floor and gain under which N(0, floor + gain * own_noise + epistemic) makes `errors` likeliest."""
    shares = torch.logspace(-3, 0.5, 57) * errors.square().mean().clamp_min(1e-12)
    gains = shares / own_noise.mean()
    costs = []
    for floor in shares:
        variance = floor + gains[:, None] * own_noise + epistemic
        costs.append((variance.log() + errors**2 / variance).mean(dim=1))
    row, column = divmod(int(torch.stack(costs).argmin()), len(gains))
    return torch.stack([shares[row], gains[column]])


def _fit(
    data: SteeringData, frames: NDArray[np.int64], spec: SteeringSpec, config: SteeringConfig, label: str
) -> SteeringHead:
    head = new_steering_head(spec)
    head.angle_scale.copy_(data.angles.square().mean().sqrt())

    def loss() -> Tensor:
        chosen = torch.from_numpy(frames)[torch.randint(len(frames), (config.batch,))]
        view = torch.randint(data.angles.shape[1], (config.batch,))
        mean, variance = head(functional.dropout2d(data.pooled[chosen, view].float(), _FEATURE_DROPOUT))
        error = (mean - data.angles[chosen, view]) / head.angle_scale
        variance = variance / head.angle_scale**2
        # The noise is fitted beside the mean, not through it, so hard frames cannot be written off as noisy.
        return error.square().mean() + 0.02 * (variance.log() + error.detach().square() / variance).mean()

    optimise(head, loss, steps=config.steps, learning_rate=config.learning_rate, label=label)
    return head


def _predict(head: SteeringHead, data: SteeringData, frames: NDArray[np.int64]) -> Tensor:
    networks = head.draw(0, _CALIBRATION_SAMPLES)
    samples = (head.sample(data.pooled[part, 0].float(), networks) for part in _parts(frames))
    return torch.cat([torch.stack(regression_measures(*sample)) for sample in samples], dim=1)


def _parts(frames: NDArray[np.int64]) -> Sequence[Tensor]:
    return torch.split(torch.from_numpy(frames), _CHUNK)
