"""Fitting the steering head, and calibrating its noise on blocks of time that it did not see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import InputError
from bnn_perception.heads.steering import LOG_NOISE_RANGE, SteeringHead
from bnn_perception.model.bundle import new_steering_head
from bnn_perception.model.manifest import BackboneSpec, SteeringSpec
from bnn_perception.posterior.problem import Layout, Problem
from bnn_perception.training.config import SteeringConfig
from bnn_perception.training.features import load_features
from bnn_perception.training.optimise import Stage, optimise
from bnn_perception.training.refit import Figures, refit, storage
from bnn_perception.training.start import BEFORE, start_steering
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


Frames = NDArray[np.int64]
"""Indices into `SteeringData`."""


def steering_spec(config: SteeringConfig, backbone: BackboneSpec) -> SteeringSpec:
    """Describe the head as it is first trained, with dropout."""
    shape = config.model_dump(include={"skip_top", "width", "dropout", "linear_spread", "wheelbase", "noise"})
    return SteeringSpec(channels=sum(backbone.channels[-config.layers :]), **shape)


def fit_steering(
    data: SteeringData,
    splits: Sequence[tuple[Frames, Frames]],
    spec: SteeringSpec,
    config: SteeringConfig,
    stage: Stage,
    start: SteeringHead | None = None,
    *,
    keep: float = 0.0,
) -> tuple[SteeringSpec, SteeringHead, Figures]:
    """Each split is the frames to fit and those to hold out.

    With one split, its head is returned. Several are a cross-validation, and the head is then fitted to every frame.
    """
    if data.angles[:, 0].std() < 1e-6:
        raise InputError("Every steering angle is the same, so there is nothing to learn. Check `angle_column`.")
    stage = stage.within("steering", data)
    runs = [(f"fold {n} of {len(splits)}", *split) for n, split in enumerate(splits, 1) if len(splits) > 1]
    runs.append(("", np.arange(len(data.angles)), np.arange(0)) if runs else ("", *splits[0]))
    stages = [stage.within(label, seen.tolist()) for label, seen, _ in runs]
    keep = keep if start else 0.0
    heads = [
        _train(data, *run[1:], spec, config, substage, start, keep) for run, substage in zip(runs, stages, strict=True)
    ]
    final, truth = heads[-1], torch.cat([data.angles[unseen, 0] for _, unseen in splits])

    def held_out() -> RegressionMeasures:
        measures = [_predict(head, data, unseen) for head, (_, unseen) in zip(heads, splits, strict=False)]
        return RegressionMeasures(*torch.cat(measures, dim=1))

    def held_out_error() -> float:
        return max(1e-12, float((held_out().mean - truth).square().mean()))

    figures: Figures = {}
    if config.noise == "fixed":
        examples = len(runs[-1][1]) * data.angles.shape[1]
        figures = _fixed_noise(config, examples, float(final.angle_scale), held_out_error())
        for head in heads:
            head.noise.copy_(torch.tensor([final.angle_scale**2 / figures["tau"], 0]))
    if config.refits:
        spec = spec.model_copy(update={"method": config.method, **storage(config, Layout(final.regressor.widths))})
        for head, (_, seen, _), substage in zip(heads, runs, stages, strict=True):
            problem = _problem(head, data, seen, config)
            head.regressor, mixing = refit(
                head.regressor, problem, spec, config.posterior, substage.within("", head.noise)
            )
        figures |= mixing

    error = held_out_error()
    for head, (_, seen, _) in zip(heads, runs, strict=True):
        if head.spread is not None:
            sketches = torch.cat([head.sketch(data.pooled[part].flatten(0, 1).float()) for part in _parts(seen)])
            if start and start.spread and keep:
                head.spread.update(start.spread, sketches, noise_variance=error)
            else:
                head.spread.fit(sketches, data.angles[seen].flatten(), noise_variance=error)
    mean, noise, epistemic = held_out()
    if config.noise == "learned":
        final.noise.copy_(calibrate_noise(mean - truth, noise, epistemic))
        noise = final.noise[0] + final.noise[1] * noise
    errors, variance, how = mean - truth, noise + epistemic, "cv" if len(splits) > 1 else "val"
    figures |= {
        f"{how}_rmse": float(errors.square().mean().sqrt()),
        f"{how}_rmse_straight": float(truth.square().mean().sqrt()),
        f"{how}_coverage_90": float((errors.abs() <= Z_90 * variance.sqrt()).float().mean()),
        f"{how}_log_probability": float(-0.5 * ((math.tau * variance).log() + errors**2 / variance).mean()),
    }
    figures = {f"steering_{name}": value for name, value in figures.items()}
    if start:
        before = _predict(start, data, np.concatenate([unseen for _, unseen in splits]))[0] - truth
        figures[f"{BEFORE}steering_{how}_rmse"] = float(before.square().mean().sqrt())
    return spec, final, figures


def _fixed_noise(config: SteeringConfig, examples: int, angle_scale: float, error: float) -> Figures:
    """tau = l^2 p / (2 N lambda), for angles in units of `angle_scale`, with the values that go into it.

    The refit then minimises mean((y - f)^2) / 2 + lambda |weights|^2, times tau. Unless the config gives lambda, it is
    the one at which the noise equals the held-out squared `error`.
    """
    length_scale, keep = config.posterior.length_scale, 1 - config.dropout if config.method == "mc_dropout" else 1
    l2 = config.l2 or length_scale**2 * keep * error / (2 * examples * angle_scale**2)
    values = {"length_scale": length_scale, "keep": keep, "examples": examples, "l2": l2, "angle_scale": angle_scale}
    return values | {"tau": length_scale**2 * keep / (2 * examples * l2)}


def calibrate_noise(errors: Tensor, own_noise: Tensor, epistemic: Tensor) -> Tensor:
    """Return the floor and gain under which N(0, floor + gain * own_noise + epistemic) makes `errors` likeliest."""
    shares = torch.logspace(-3, 0.5, 57) * errors.square().mean().clamp_min(1e-12)
    gains = shares / own_noise.mean()
    costs = []
    for floor in shares:
        variance = floor + gains[:, None] * own_noise + epistemic
        costs.append((variance.log() + errors**2 / variance).mean(dim=1))
    row, column = divmod(int(torch.stack(costs).argmin()), len(gains))
    return torch.stack([shares[row], gains[column]])


def _train(
    data: SteeringData,
    seen: Frames,
    unseen: Frames,
    spec: SteeringSpec,
    config: SteeringConfig,
    stage: Stage,
    start: SteeringHead | None,
    keep: float,
) -> SteeringHead:
    stage.seed()
    head = new_steering_head(spec)
    head.angle_scale.copy_(data.angles[seen].square().mean().sqrt().clamp_min(1e-6))
    if start:
        start_steering(head, start)

    def loss(pooled: Tensor, angles: Tensor) -> Tensor:
        mean, variance = head(pooled)
        error, variance = (mean - angles) / head.angle_scale, variance / head.angle_scale**2
        # The noise is fitted beside the mean, not through it, so hard frames cannot be written off as noisy.
        return error.square().mean() + 0.02 * (variance.log() + error.detach().square() / variance).mean()

    def of_a_batch() -> Tensor:
        chosen = torch.from_numpy(seen)[torch.randint(len(seen), (config.batch,))]
        view = torch.randint(data.angles.shape[1], (config.batch,))
        pooled = functional.dropout2d(data.pooled[chosen, view].float(), _FEATURE_DROPOUT)
        return loss(pooled, data.angles[chosen, view])

    def held_out() -> Tensor:
        some = unseen[:: -(-len(unseen) // _CHUNK)]
        return loss(data.pooled[some, 0].float(), data.angles[some, 0])

    settings = config.model_dump(include={"dropout", "steps", "batch", "learning_rate"})
    stage, watch = stage.within("", settings, head, unseen.tolist(), keep > 0), held_out if len(unseen) else None
    optimise(head, of_a_batch, watch, steps=config.steps, learning_rate=config.learning_rate, stage=stage, keep=keep)
    return head


def _problem(head: SteeringHead, data: SteeringData, seen: Frames, config: SteeringConfig) -> Problem:
    inputs = torch.cat([head.encode(data.pooled[part].flatten(0, 1).float()) for part in _parts(seen)])
    angles = data.angles[seen].flatten() / head.angle_scale

    def cost(outputs: Tensor, angles: Tensor) -> Tensor:
        if config.noise == "fixed":
            return 0.5 * (outputs[:, 0] - angles) ** 2 * head.angle_scale**2 / head.noise[0]
        log_noise = outputs[:, 1].clamp(*LOG_NOISE_RANGE)
        return 0.5 * (log_noise + (outputs[:, 0] - angles) ** 2 / log_noise.exp())

    layout, length_scale = Layout(head.regressor.widths), config.posterior.length_scale
    return Problem(layout, inputs[:, None], [angles], cost, length_scale, predict=lambda outputs: outputs[:, 0])


def _predict(head: SteeringHead, data: SteeringData, frames: Frames) -> Tensor:
    networks = head.draw(0, _CALIBRATION_SAMPLES)
    samples = (head.sample(data.pooled[part, 0].float(), networks) for part in _parts(frames))
    return torch.cat([torch.stack(regression_measures(*sample)) for sample in samples], dim=1)


def _parts(frames: Frames) -> Sequence[Tensor]:
    return torch.split(torch.from_numpy(frames), _CHUNK)
