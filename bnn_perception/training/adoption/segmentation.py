"""Fitting the second opinion on a segmentation, and its expected error on frames that it has not learned."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.datasets.clips import frames_of
from bnn_perception.datasets.labels import VOID, check_cover
from bnn_perception.heads.second_opinion import SegmentationOpinion
from bnn_perception.heads.segmentation import MAP_SCALE, to_map
from bnn_perception.metrics.segmentation import published_labels
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.ood.masks import IgnoreMask, nearest
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.training.adoption.config import HeadChoice
from bnn_perception.training.adoption.watched import LabelledPlan, OpinionData, OpinionFit, Watched, watch
from bnn_perception.training.blocks import BLOCK_SECONDS, time_blocks
from bnn_perception.training.calibration import ExpectedErrors
from bnn_perception.training.crops import merged_log_shares
from bnn_perception.training.features import FeatureCache, load_features
from bnn_perception.training.labelled import LabelFit, SampledFrame, fit_to_labels
from bnn_perception.training.optimise import Stage, optimise

_BATCH = 4
_LEARNING_RATE = 3e-3
_LABELS_WEIGHT = 0.85
"""The labels' share of the loss. Where they contradict the network on the same kind of scene, they must win."""
_SAMPLES = 8
"""They are enough for a frame's mean."""
_LEAST_AGREEMENT = 0.7
_COARSE_TO_FINE = (0.02, 0.05)
"""Masks that lose these shares of their labels at the size of a cell need none, and all, of the head's sharpening."""


@dataclass(frozen=True)
class Example:
    features: Path
    shares: Tensor
    """`labels x h x w` in half precision, at `MAP_SCALE`. They sum to less than 1 where the answer is not known."""
    fold: int
    merged: tuple[int, ...] = ()


def fit_segmentation_opinion(data: OpinionData) -> OpinionFit:
    """Everything that is measured is measured by other heads, which have not learned the frame's fold."""
    model, plan, config, stage = data.model, data.plan, data.config, data.stage
    familiar, count = watch(model, data.clips, data.files), 3 if plan else 2
    folds = np.unique(data.folds, return_inverse=True)[1] % count
    answers = [_answered(frame, fold) for frame, fold in zip(familiar, folds.tolist(), strict=True)]
    label_folds = plan.split.blocks * count // plan.split.count if plan else np.zeros(0, np.int64)
    truths = list(_labelled(plan, label_folds, len(model.description.drivable), data.cache)) if plan else []
    steps = (config.correct or HeadChoice()).steps or int(np.clip(4 * (len(answers) + len(truths)), 120, 800))

    lost = statistics.fmean(map(_lost_in_cells, familiar))
    head_of(model).sharpening.fill_(round(float(np.interp(lost, _COARSE_TO_FINE, (0, 1))), 2))

    judges = []
    for fold in range(count):
        judges.append(model.with_own_head())
        seen = ([each for each in examples if each.fold != fold] for examples in (answers, truths))
        train_head(
            head_of(judges[-1]), *seen, steps=steps, stage=stage.within(f"second opinion, fold {fold + 1} of {count}")
        )
    train_head(head_of(model), answers, truths, steps=steps, stage=stage.within("second opinion"))
    networks = [judge.draw(0, _SAMPLES) for judge in judges]

    def answer(frame: Watched, fold: int) -> SampledFrame:
        logits = frame.judged(judges[fold], networks[fold])["segmentation"]
        return SampledFrame(logits, frame.mask if logits.opinion else None)

    fit, network_accuracy = None, None
    if plan:
        labelled = watch(model, plan.clips, [each.features for each in truths[::2]], whole_mask=True)
        fit, network_accuracy = _fit_labels(model, plan, labelled, lambda n: answer(labelled[n], label_folds[n]))
    risk = (fit.risk if fit else RiskSpec()).model_copy(update={"harmful_error": config.harmful_error})

    expected, agreements, ignore = [], [], IgnoreMask()
    for frame, fold in zip(track(familiar, "expected error"), folds.tolist(), strict=True):
        expected.append(answer(frame, fold).expected_error(risk, model.description.drivable, ignore))
        agreements.append(_agreement(head_of(judges[fold]), frame))
    agreement = statistics.fmean(agreements)
    if agreement < _LEAST_AGREEMENT and not plan:
        data.warn("The head could not learn the network's masks. Check `input`, or add familiar footage.")
    sentences = [
        f"On held-out familiar frames, the second opinion agrees with the network on {agreement:.1%} of pixels."
    ]
    if model.has_own_mask:
        sentences.append("The mask is the network's own.")
    else:
        sentences.append("The mask is the second opinion's.")
        sentences.append(f"The network's own accuracy on the labelled pixels is {network_accuracy:.1%}.")
    errors = ExpectedErrors(expected, time_blocks([clip.seconds for clip in data.clips], BLOCK_SECONDS))
    return OpinionFit(sentences, risk=risk, errors=errors, accuracy=fit.accuracy if fit else None)


def head_of(model: AdoptedModel) -> SegmentationOpinion:
    head = model.bundle.uncertainty_head.opinion
    assert isinstance(head, SegmentationOpinion)
    return head


def _answered(frame: Watched, fold: int) -> Example:
    return Example(frame.features, _pooled(frame.own.float().softmax(dim=0) * frame.seen, frame.features), fold)


def _lost_in_cells(frame: Watched) -> float:
    """Give the share of pixels whose label changes when the network's probabilities are averaged over each cell."""
    probabilities, (_, rows, columns) = frame.own[None].float().softmax(dim=1), load_features(frame.features, 1).shape
    blurred = functional.interpolate(
        functional.adaptive_avg_pool2d(probabilities, (rows, columns)), frame.own.shape[1:], mode="bilinear"
    )
    return float((blurred.max(dim=1).indices != probabilities.max(dim=1).indices)[frame.seen].float().mean())


def _labelled(plan: LabelledPlan, folds: NDArray[np.int64], classes: int, cache: FeatureCache) -> Iterator[Example]:
    """Give each labelled frame, and then its mirror image."""
    for (frame, read), fold in zip(frames_of(plan.clips, "labelled frames"), folds.tolist(), strict=True):
        rgb, labels = frame.decode(), read()
        check_cover(labels.shape, rgb.shape)
        for view, truth in ((rgb, labels), (rgb[:, ::-1], labels[:, ::-1])):
            features = cache.add(view)
            small = torch.from_numpy(nearest(truth, tuple(2 * side for side in target_size(features))))
            shares = (small == torch.arange(classes).view(-1, 1, 1)).float()
            yield Example(features, _pooled(shares, features), fold, tuple(plan.clips[0].merged))


def target_size(features: Path) -> tuple[int, int]:
    _, rows, columns = load_features(features, 1).shape
    return MAP_SCALE * rows, MAP_SCALE * columns


def _pooled(shares: Tensor, features: Path) -> Tensor:
    return functional.adaptive_avg_pool2d(shares, target_size(features)).half()


def train_head(
    head: SegmentationOpinion, answers: Sequence[Example], truths: Sequence[Example], *, steps: int, stage: Stage
) -> None:
    weighted = [(answers, 1 - _LABELS_WEIGHT if truths else 1), (truths, _LABELS_WEIGHT)]
    sources = [(_batches(examples), weight) for examples, weight in weighted if examples]

    def cross_entropy(batch: Sequence[Example]) -> Tensor:
        logits = to_map(head(torch.stack([load_features(each.features) for each in batch])))
        shares = torch.stack([each.shares for each in batch]).float()
        log_shares = merged_log_shares(logits, [each.merged for each in batch])
        return -(shares * log_shares).sum() / shares.sum().clamp_min(1)

    def loss() -> Tensor:
        return torch.stack([weight * cross_entropy(next(batches)) for batches, weight in sources]).sum()

    stage = stage.within("", head, head.classifier.rate, answers, truths, steps)
    optimise(head.requires_grad_(), loss, None, steps=steps, learning_rate=_LEARNING_RATE, stage=stage)


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Draw random batches without end. The frames of one batch have one shape."""
    by_shape = defaultdict(list)
    for example in examples:
        by_shape[example.shares.shape].append(example)
    while True:
        alike = by_shape[examples[int(torch.randint(len(examples), ()))].shares.shape]
        yield [alike[index] for index in torch.randint(len(alike), (_BATCH,)).tolist()]


def _agreement(head: SegmentationOpinion, frame: Watched) -> float:
    logits = functional.interpolate(head(load_features(frame.features)[None]), frame.seen.shape[1:], mode="bilinear")
    return float((logits[0].argmax(dim=0).numpy() == frame.mask)[frame.seen[0].numpy()].mean())


def _fit_labels(
    model: AdoptedModel, plan: LabelledPlan, frames: Sequence[Watched], answer: Callable[[int], SampledFrame]
) -> tuple[LabelFit, float]:
    """Also give the accuracy of the network's own mask."""
    reads, merged = list(itertools.chain.from_iterable(clip.truths for clip in plan.clips)), plan.clips[0].merged

    def answers(label: str) -> Iterator[tuple[SampledFrame, NDArray[np.uint8]]]:
        return ((answer(number), reads[number]()) for number in track(range(len(frames)), label))

    fit = fit_to_labels(answers, plan.split, model.description.drivable, merged, IgnoreMask())
    accuracies = []
    for frame, read in zip(frames, reads, strict=True):
        assert frame.mask is not None
        if (known := (labels := read()) != VOID).any():
            accuracies.append(float((published_labels(frame.mask, labels.shape, merged) == labels)[known].mean()))
    return fit, statistics.fmean(accuracies)
