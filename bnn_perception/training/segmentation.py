"""Fitting the segmentation head on cached features, and its distance term and temperature on the validation split."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import InputError
from bnn_perception.heads.segmentation import SegmentationHead, neighbours
from bnn_perception.model.bundle import new_distance_term, new_segmentation_head
from bnn_perception.model.manifest import BackboneSpec, DistanceTermChoice, DistanceTermSpec, SegmentationSpec
from bnn_perception.ood.fitting import fit_centres, joined_centres, usual_distance
from bnn_perception.posterior.distance import DistanceTerm
from bnn_perception.posterior.problem import Layout, Problem
from bnn_perception.progress import track
from bnn_perception.training.config import PosteriorConfig, SegmentationConfig
from bnn_perception.training.crops import SegmentationExample, batch_of_crops, crop_size, segmentation_loss
from bnn_perception.training.features import load_features
from bnn_perception.training.optimise import Stage, optimise
from bnn_perception.training.refit import Figures, refit, storage
from bnn_perception.training.start import Origin, start_segmentation
from bnn_perception.training.temperature import SAMPLES, LabelledPixels, labelled_pixels

_WATCHED_FRAMES = 12


def fit_segmentation(
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
    config: SegmentationConfig,
    backbone: BackboneSpec,
    stage: Stage,
    origin: Origin | None = None,
) -> tuple[SegmentationSpec, SegmentationHead, Figures]:
    """The whole head is trained with dropout, its sampled layers are refitted by the method, and then calibrated."""
    for split, examples in (("train", train), ("val", val)):
        if all((example.labels == VOID).all() for example in examples):
            raise InputError(f"Every label under segmentation.{split} is void.")
    spec = SegmentationSpec(**config.model_dump(include={"classes", "width", "dropout"}))
    stage = stage.within("segmentation")
    stage.seed()
    head = new_segmentation_head(spec, backbone)
    if origin:
        start_segmentation(head, origin, spec)
    keep, settings = (
        origin.keep if origin else 0.0,
        config.model_dump(include={"dropout", "steps", "batch", "learning_rate"}),
    )
    stage = stage.within("", settings, head, train, val, keep > 0)
    _train(head, train, val, config, stage, keep)
    figures: Figures = {}
    if config.refits:
        if any(example.merged for example in train):
            raise InputError("Classes that are joined by `+` can be trained only with mc_dropout, and some `steps`.")
        spec = spec.model_copy(update={"method": config.method, **storage(config, Layout(head.classifier.widths))})
        stage.within("pixels").seed()
        problem = _problem(head, train, config.posterior)
        head.classifier, figures = refit(head.classifier, problem, spec, config.posterior, stage)
    if config.distance_term:
        stage.within("distance term").seed()
        known = origin.head.distance_term if origin and keep else None
        spec = _add_distance_term(head, spec, config.distance_term, backbone, train, val, known)
    stage.within("temperature").seed()
    return spec, head, {f"segmentation_{name}": value for name, value in (figures | _calibrate(head, val)).items()}


def _train(
    head: SegmentationHead,
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
    config: SegmentationConfig,
    stage: Stage,
    keep: float,
) -> None:
    size = crop_size(train)

    def loss() -> Tensor:
        crops = batch_of_crops(train, config.batch, size)
        return segmentation_loss(head(crops.features, crops.images).contiguous(), crops.labels, crops.merged)

    def held_out() -> Tensor:
        losses = [
            segmentation_loss(head(load_features(e.features)[None], e.image[None]), e.labels[None].long(), [e.merged])
            for e in val[:: -(-len(val) // _WATCHED_FRAMES)]
        ]
        return torch.stack(losses).mean()

    optimise(head, loss, held_out, steps=config.steps, learning_rate=config.learning_rate, stage=stage, keep=keep)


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
    backbone: BackboneSpec,
    train: Sequence[SegmentationExample],
    val: Sequence[SegmentationExample],
    known: DistanceTerm | None,
) -> SegmentationSpec:
    """Its centres come from the frames that this head was fitted to, and from the term that it keeps."""
    channels = backbone.channels[-1]
    centres = fit_centres(lambda index: load_features(train[index].features, channels), len(train), choice.centres)
    centres = joined_centres(known.centres, centres) if known else centres
    floor = usual_distance((load_features(example.features, channels) for example in val), centres)
    floor = max(floor, known.floor) if known else floor
    term = DistanceTermSpec(centres=len(centres), deviation=choice.deviation, floor=floor)
    spec = spec.model_copy(update={"distance_term": term})
    head.distance_term = new_distance_term(spec, backbone)
    assert head.distance_term
    head.distance_term.centres.copy_(centres)
    return spec


def _calibrate(head: SegmentationHead, val: Sequence[SegmentationExample]) -> Figures:
    networks = head.draw(0, SAMPLES)
    pixels = LabelledPixels.joined(
        [LabelledPixels.of(example.sampled(head, networks), example.labels, frames=len(val)) for example in val]
    )
    temperature = pixels.best_temperature(torch.logspace(-0.3, 0.4, 29), val[0].merged)
    head.divide_logits(temperature)
    log_mean, truth = pixels.log_mean(temperature, val[0].merged), pixels.truth
    chosen, classes = log_mean.argmax(dim=1), log_mean.shape[1]
    confusion = torch.bincount(truth * classes + chosen, minlength=classes**2).view(classes, classes)
    iou = confusion.diagonal() / (confusion.sum(dim=0) + confusion.sum(dim=1) - confusion.diagonal())
    log_probability = -functional.nll_loss(log_mean, truth).item()
    return {"val_miou": float(iou.nanmean()), "val_log_probability": log_probability, "temperature": temperature}
