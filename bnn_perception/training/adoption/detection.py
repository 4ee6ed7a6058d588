"""Fitting the second opinion on a detector: a head that learns where its boxes lie."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.datasets.clips import frames_of
from bnn_perception.errors import InputError
from bnn_perception.heads.reduction import mean_probabilities
from bnn_perception.inference.objects import missed_objects, painted
from bnn_perception.runtime.loop import answer_of
from bnn_perception.training.adoption.segmentation import Example, head_of, target_size, train_head
from bnn_perception.training.adoption.watched import OpinionData, OpinionFit
from bnn_perception.training.calibration import with_missed_limit
from bnn_perception.training.features import load_features

_FOLDS = 3
_SAMPLES = 8
_FEATURE_DROPOUT = 0.4
"""It is high, so that the head does not learn by heart which objects the detector missed."""
_LEAST_RECALL = 0.2


@dataclass(frozen=True)
class _Boxed:
    example: Example
    boxes: list[Detection]
    camera: tuple[int, int]


def fit_detection_opinion(data: OpinionData) -> OpinionFit:
    """The limit is fitted on what other heads report of frames that they have not learned."""
    model, stage, task, frames = data.model, data.stage, data.model.description.detection, []
    assert task
    names, folds = model.description.class_names, np.unique(data.folds, return_inverse=True)[1] % _FOLDS
    for (frame, _), file, fold in zip(frames_of(data.clips, "their boxes"), data.files, folds.tolist(), strict=True):
        height, width, _ = frame.decode().shape
        boxes = model.boxes(answer_of(frame), (height, width))
        shares = box_shares(boxes, names, (height, width), target_size(file))
        frames.append(_Boxed(Example(file, torch.from_numpy(shares).half(), fold), boxes, (height, width)))
    steps, examples = int(np.clip(3 * len(frames), 150, 800)), [each.example for each in frames]

    head_of(model).project[0] = torch.nn.Dropout(_FEATURE_DROPOUT)
    held_out = []
    for fold in np.unique(folds).tolist():
        head, others = head_of(model.with_own_head()), [each for each in examples if each.fold != fold]
        train_head(head, others, [], steps=steps, stage=stage.within(f"second opinion, fold {fold + 1}"))
        networks = head.classifier.draw(0, _SAMPLES)
        for each in (each for each in frames if each.example.fold == fold):
            sampled = head.sample_alone(load_features(each.example.features)[None], networks)
            held_out.append((each, mean_probabilities(sampled)))
    train_head(head_of(model), examples, [], steps=steps, stage=stage.within("second opinion"))

    boxed = np.concatenate([1 - found[0][each.example.shares[0].numpy() < 0.5] for each, found in held_out])
    if (recall := float(boxed.mean()) if boxed.size else 0) < _LEAST_RECALL:
        raise InputError(
            "The second opinion cannot learn where their boxes lie. Check that they are in the camera's pixels, or "
            "else give input.size, and add footage with more and nearer objects."
        )
    task = task.model_copy(update={"recall": round(recall, 3)})
    reports, areas = zip(
        *(
            missed_objects(found, each.boxes, task, each.camera, np.ones(found.shape[1:], bool))
            for each, found in held_out
        ),
        strict=True,
    )
    sentence = (
        f"On held-out familiar frames, the second opinion gives their boxes a probability of {task.recall:.0%}, "
        f"and reports {statistics.fmean(map(len, reports)):.2f} missed objects a frame."
    )
    return OpinionFit([sentence], {"detection": with_missed_limit(task, areas, data.alarm, data.warn)})


def box_shares(
    boxes: Sequence[Detection], names: Sequence[str], camera: tuple[int, int], size: tuple[int, int]
) -> NDArray[np.float32]:
    """Paint the boxes as `classes x h x w` shares. A smaller box lies over a larger one."""
    shares = np.zeros((len(names), *size), np.float32)
    shares[0] = 1
    for box in sorted(boxes, key=lambda box: -box.width * box.height):
        cover = painted(box, camera, size)
        shares *= 1 - cover
        shares[names.index(box.name)] += cover
    return shares
