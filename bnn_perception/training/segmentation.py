"""Fitting the segmentation head on cached features, and its distance term and temperature on the validation split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import InputError
from bnn_perception.model.bundle import Bundle, new_distance_term, new_segmentation_head
from bnn_perception.model.manifest import DistanceTermChoice, DistanceTermSpec, SegmentationSpec, TrunkSpec
from bnn_perception.ood.fitting import fit_centres
from bnn_perception.posterior.distance import directions_of, distances
from bnn_perception.posterior.layout import Layout
from bnn_perception.posterior.networks import Networks
from bnn_perception.posterior.problem import Problem
from bnn_perception.progress import track
from bnn_perception.tasks.images import resize
from bnn_perception.tasks.segmentation import MAP_SCALE, SampledLogits, SegmentationHead, neighbours
from bnn_perception.training.checkpoints import Stage
from bnn_perception.training.config import PosteriorConfig, SegmentationConfig
from bnn_perception.training.features import load_features
from bnn_perception.training.optimise import optimise
from bnn_perception.training.refit import Figures, refit, storage
from bnn_perception.training.start import start_segmentation
from bnn_perception.training.temperature import SAMPLES, LabelledPixels, labelled_pixels

_CROP = 16
_WATCHED_FRAMES = 12
_FEATURE_DROPOUT = 0.15
_LEARNED_SHARE = 0.9
"""The distance term is zero for this share of the validation frames' cells."""


@dataclass(frozen=True)
class SegmentationExample:
    features: Path
    image: Tensor
    """uint8, `3 x 2h x 2w`: as much of the picture as the head reads."""
    labels: Tensor
    """uint8, `h x w`."""

    @classmethod
    def of(cls, features: Path, image: Tensor, labels: NDArray[np.uint8], *, cell: int) -> "SegmentationExample":
        """`image` is the trunk's input; `labels` may have any size."""
        height, width = (MAP_SCALE * side // cell for side in image.shape[1:])
        small = cv2.resize(np.ascontiguousarray(labels), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(features, resize(image[None], (2 * height, 2 * width))[0], torch.from_numpy(small))

    def logits(self, head: SegmentationHead, networks: list[Networks]) -> SampledLogits:
        return head.sample(load_features(self.features)[None], self.image[None], networks)


def fit_segmentation(
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
    config: SegmentationConfig,
    trunk: TrunkSpec,
    stage: Stage,
    start: Bundle | None = None,
) -> tuple[SegmentationSpec, SegmentationHead, Figures]:
    """The whole head is trained with dropout, its sampled layers are refitted by the method, and then calibrated."""
    for split, examples in (("train", train), ("val", val)):
        if all((example.labels == VOID).all() for example in examples):
            raise InputError(f"Every label under segmentation.{split} is void.")
    spec = SegmentationSpec(**config.model_dump(include={"classes", "width", "dropout"}))
    stage = stage.within("segmentation")
    stage.seed()
    head = new_segmentation_head(spec, trunk)
    if start and start.segmentation and start.manifest.segmentation:
        names, known = ([entry.name for entry in task.classes] for task in (spec, start.manifest.segmentation))
        start_segmentation(head, start.segmentation, names, known)
    settings = config.model_dump(include={"dropout", "steps", "batch", "learning_rate"})
    stage = stage.within("", settings, head, train, val)
    _train(head, train, val, config, stage)
    figures: Figures = {}
    if config.refits:
        spec = spec.model_copy(update={"method": config.method, **storage(config, Layout(head.classifier.widths))})
        stage.within("pixels").seed()
        problem = _problem(head, train, config.posterior)
        head.classifier, figures = refit(head.classifier, problem, spec, config.posterior, stage)
    if config.distance_term:
        stage.within("distance term").seed()
        spec = _add_distance_term(head, spec, config.distance_term, trunk, train, val)
    stage.within("temperature").seed()
    return spec, head, {f"segmentation_{name}": value for name, value in (figures | _calibrate(head, val)).items()}


def _train(
    head: SegmentationHead,
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
    config: SegmentationConfig,
    stage: Stage,
) -> None:
    rows, columns = (min(_CROP, *(example.labels.shape[axis] // MAP_SCALE for example in train)) for axis in (0, 1))

    def loss() -> Tensor:
        crops = (_crop(train[index], rows, columns) for index in torch.randint(len(train), (config.batch,)).tolist())
        features, images, labels = (torch.stack(part) for part in zip(*crops, strict=True))
        features = functional.dropout2d(features, _FEATURE_DROPOUT).contiguous(memory_format=torch.channels_last)
        return _loss(head(features, images.contiguous(memory_format=torch.channels_last)).contiguous(), labels.long())

    def held_out() -> Tensor:
        some = val[:: -(-len(val) // _WATCHED_FRAMES)]
        losses = [_loss(head(load_features(e.features)[None], e.image[None]), e.labels[None].long()) for e in some]
        return torch.stack(losses).mean()

    optimise(head, loss, held_out, steps=config.steps, learning_rate=config.learning_rate, stage=stage)


def _problem(head: SegmentationHead, examples: Sequence[SegmentationExample], settings: PosteriorConfig) -> Problem:
    """Randomly chosen labelled pixels, each with the four cells that its logits are interpolated from."""
    parts = []
    for example in track(examples[:: -(-len(examples) // settings.pixels)], "segmentation, pixels"):
        hidden, detail = head.shared(load_features(example.features)[None], example.image[None])
        chosen = labelled_pixels(example.labels, -(-settings.pixels // len(examples)))
        cells, mix = neighbours(chosen, *hidden.shape[-2:])
        truth = example.labels.flatten()[chosen].long()
        parts.append((hidden[0].flatten(1).T[cells], mix, detail[0].flatten(1).T[chosen], truth))
    inputs, mix, detail, truth = (torch.cat(part) for part in zip(*parts, strict=True))

    def cost(logits: Tensor, detail: Tensor, truth: Tensor) -> Tensor:
        return -(logits + detail.T).log_softmax(dim=1).gather(1, truth.expand(len(logits), 1, -1))[:, 0]

    def predict(logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=1)

    layout = Layout(head.classifier.widths)
    return Problem(layout, inputs, [detail, truth], cost, settings.length_scale, mix, predict=predict)


def _add_distance_term(
    head: SegmentationHead,
    spec: SegmentationSpec,
    choice: DistanceTermChoice,
    trunk: TrunkSpec,
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
) -> SegmentationSpec:
    """Its centres come from the frames that this head was fitted to, and from no others."""
    channels = trunk.channels[-1]
    centres = fit_centres(lambda index: load_features(train[index].features, channels), len(train), choice.centres)
    usual = [distances(directions_of(load_features(e.features, channels)[None], channels), centres) for e in val]
    floor = min(0.9, round(float(np.quantile(torch.cat(usual).numpy(), _LEARNED_SHARE)), 4))
    term = DistanceTermSpec(centres=len(centres), deviation=choice.deviation, floor=floor)
    spec = spec.model_copy(update={"distance_term": term})
    head.distance_term = new_distance_term(spec, trunk)
    assert head.distance_term
    head.distance_term.centres.copy_(centres)
    return spec


def _calibrate(head: SegmentationHead, val: Sequence[SegmentationExample]) -> Figures:
    networks = head.draw(0, SAMPLES)
    pixels = LabelledPixels.joined(
        [LabelledPixels.of(example.logits(head, networks), example.labels, frames=len(val)) for example in val]
    )
    temperature = pixels.best_temperature(torch.logspace(-0.3, 0.4, 29))
    head.divide_logits(temperature)
    log_mean, truth = pixels.log_mean(temperature), pixels.truth
    chosen, classes = log_mean.argmax(dim=1), log_mean.shape[1]
    confusion = torch.bincount(truth * classes + chosen, minlength=classes**2).view(classes, classes)
    iou = confusion.diagonal() / (confusion.sum(dim=0) + confusion.sum(dim=1) - confusion.diagonal())
    log_probability = -functional.nll_loss(log_mean, truth).item()
    return {"val_miou": float(iou.nanmean()), "val_log_probability": log_probability, "temperature": temperature}


def _crop(example: SegmentationExample, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    def start(side: int, size: int) -> int:
        """Drawn from beyond the ends, since a uniform draw would seldom include the frame's edges."""
        return int(torch.randint(-size // 4, side - size + size // 4 + 1, ()).clamp(0, side - size))

    top = start(example.labels.shape[0] // MAP_SCALE, rows)
    left = start(example.labels.shape[1] // MAP_SCALE, columns)

    def window(scale: int) -> tuple[slice, slice]:
        return slice(scale * top, scale * (top + rows)), slice(scale * left, scale * (left + columns))

    image = example.image[(slice(None), *window(2 * MAP_SCALE))] * torch.empty(()).uniform_(0.6, 1.4)
    features = load_features(example.features, window=window(1))
    return features, image.clamp(0, 255).to(torch.uint8), example.labels[window(MAP_SCALE)]


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, plus a soft IoU that keeps thin and rare classes from being given up."""
    known = labels != VOID
    log_shares = logits.log_softmax(dim=1)
    truth = torch.zeros_like(logits).scatter_(1, (labels * known)[:, None], known[:, None].float())
    shares = log_shares.exp() * known[:, None]
    overlap, size = (shares * truth).sum(dim=(0, 2, 3)), truth.sum(dim=(0, 2, 3))
    iou = overlap / (shares.sum(dim=(0, 2, 3)) + size - overlap).clamp_min(1)
    cross_entropy = functional.nll_loss(log_shares, labels, ignore_index=VOID, reduction="sum") / size.sum().clamp_min(
        1
    )
    return cross_entropy - iou.sum() / (size > 0).sum().clamp_min(1)
