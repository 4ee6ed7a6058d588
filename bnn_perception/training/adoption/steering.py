"""Fitting the second opinion on steering: to the driver's angles where there is a log, and else to the network's."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import InputError
from bnn_perception.heads.second_opinion import SteeringOpinion
from bnn_perception.heads.steering import SteeringHead
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.training.adoption.watched import OpinionData, OpinionFit, Watched, watch
from bnn_perception.training.features import load_features
from bnn_perception.training.optimise import Stage, optimise
from bnn_perception.uncertainty.regression import Z_90, regression_measures

_FOLDS = 5
_BATCH = 32
_LEARNING_RATE = 2e-3
_FEATURE_DROPOUT = 0.2
_SAMPLES = 32
_LEAST_LOGGED = 20


def fit_steering_opinion(data: OpinionData) -> OpinionFit:
    """If some frames have the driver's angle, only those are used, and they calibrate the interval."""
    model, folds, stage = data.model, data.folds, data.stage
    familiar, logged = watch(model, data.clips, data.files), [angle for clip in data.clips for angle in clip.truths]
    opinion, angles = _opinion(model), model.bundle.manifest.network.angles
    assert angles
    known = [index for index, angle in enumerate(logged) if angle is not None]
    if known:
        familiar, folds = [familiar[index] for index in known], folds[known]
    folds = np.unique(folds, return_inverse=True)[1] % _FOLDS
    if known and (len(known) < _LEAST_LOGGED or not folds.any()):
        raise InputError(
            f"Only {len(known)} of the familiar frames have a steering angle. Calibrating the interval needs at least "
            f"{_LEAST_LOGGED}, from more than one moment. Add logged footage, or leave `steering` out of `familiar`."
        )
    own = angles.in_radians(torch.stack([frame.own for frame in familiar])[:, None])[:, 0, 0]
    targets = torch.tensor([logged[index] for index in known]) if known else own
    pooled = torch.cat([opinion.head.pool(load_features(frame.features)[None]).half() for frame in familiar])

    steps = int(np.clip(2 * len(targets), 120, 600))
    second, variances = torch.zeros_like(own), torch.zeros_like(own)
    for fold in np.unique(folds).tolist():
        judge = model.with_own_head()
        head, unseen = _opinion(judge).head, torch.from_numpy(folds == fold)
        _train(head, pooled[~unseen], targets[~unseen], steps, stage.within(f"second opinion, fold {fold + 1}"))
        second[unseen] = head(pooled[unseen].float())[0]
        variances[unseen] = _variances(judge, list(itertools.compress(familiar, folds == fold)))
    _train(opinion.head, pooled, targets, steps, stage.within("second opinion"))
    sentences = [
        f"On held-out frames, the second opinion differs from the network by {_rms(second - own):.4f} rad (RMS)."
    ]
    if not known:
        remedy = "For that, give `familiar` footage its `steering` topic or log."
        return OpinionFit([*sentences, f"The interval is not calibrated. {remedy}"])
    opinion.scale.copy_(_interval_scale(targets - own, variances, _variances(model, familiar)))
    errors = f"The network is {_rms(own - targets):.4f} rad from the driver, and the head {_rms(second - targets):.4f}."
    return OpinionFit([*sentences, errors, "The 90% interval is calibrated on the driver's angles."])


def _variances(model: AdoptedModel, frames: Sequence[Watched]) -> Tensor:
    draw = model.draw(0, _SAMPLES)
    angles = (frame.judged(model, draw)["steering"] for frame in frames)
    measures = (regression_measures(each.means[0], each.variances[0]) for each in angles)
    return torch.stack([each.aleatoric_variance + each.epistemic_variance for each in measures])


def _opinion(model: AdoptedModel) -> SteeringOpinion:
    opinion = model.bundle.uncertainty_head.opinion
    assert isinstance(opinion, SteeringOpinion)
    return opinion


def _train(head: SteeringHead, pooled: Tensor, angles: Tensor, steps: int, stage: Stage) -> None:
    head.angle_scale.copy_(angles.square().mean().sqrt().clamp_min(1e-6))

    def loss() -> Tensor:
        chosen = torch.randint(len(angles), (_BATCH,))
        mean, _ = head(functional.dropout2d(pooled[chosen].float(), _FEATURE_DROPOUT))
        return ((mean - angles[chosen]) / head.angle_scale).square().mean()

    stage = stage.within("", head, pooled, angles, steps)
    optimise(head.requires_grad_(), loss, None, steps=steps, learning_rate=_LEARNING_RATE, stage=stage)
    # Dropout leaves each head a bias of its own, and the interval that other heads calibrate must suit this one.
    found = head(pooled.float())[0] / head.angle_scale
    centred, last = found - found.mean(), head.regressor.point()
    slope = (centred @ angles / head.angle_scale / (centred @ centred).clamp_min(1e-6)).clamp(0, 2)
    last.weights[-1][0, 0] *= slope
    last.biases[-1][0, 0] = slope * (last.biases[-1][0, 0] - found.mean()) + angles.mean() / head.angle_scale


def _interval_scale(errors: Tensor, held_out: Tensor, published: Tensor) -> Tensor:
    """Give the floor and gain under which the 90% interval holds 90% of the errors.

    The interval just reaches the second opinion, and the floor makes up the rest. It is narrower only for a network
    that is better than that. Each head has a bias of its own, so the floor must do for the variances of the `published`
    head too, and not only for those of the heads that the frames were `held_out` of.
    """
    squares = errors.square()
    gain = (squares / held_out.clamp_min(1e-12)).quantile(0.9).clamp_max(1)
    floor = (squares - gain * torch.stack([held_out, published])).quantile(0.9, dim=1).max()
    return torch.stack([floor.clamp_min(1e-12), gain]) / Z_90**2


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
