"""`distil:`: training the mobile backbone to imitate a teacher's features and predictive mean, on unlabelled frames."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.cache import is_intact, read_entry, write_entry
from bnn_perception.datasets.clips import Clip, frame_count, thinned, unlabelled_clips
from bnn_perception.datasets.labels import PixelReader, resized
from bnn_perception.errors import ConfigError, OutputError
from bnn_perception.heads.reduction import mean_probabilities
from bnn_perception.heads.segmentation import MAP_SCALE, SegmentationHead
from bnn_perception.model.backbone import IMAGENET, Backbone, backbone_checksum, input_size, locate_backbone
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.model.manifest import BackboneSpec, SegmentationSpec
from bnn_perception.model.mobile import PRETRAINED, STRIDE, WIDTH, MobileBackbone, read_pretrained, write_mobile
from bnn_perception.posterior.distance import directions_of
from bnn_perception.progress import track
from bnn_perception.runtime.perception import Perception
from bnn_perception.sources.images import Rgb
from bnn_perception.training.config import DistilConfig, SegmentationConfig, SteeringConfig, TrainingConfig
from bnn_perception.training.crops import CROP, crop_start, soft_iou
from bnn_perception.training.optimise import Stage, optimise
from bnn_perception.training.start import Origin
from bnn_perception.training.views import altered
from bnn_perception.uncertainty.regression import regression_measures

_SAMPLES = 16


class Answer(NamedTuple):
    features: Tensor
    """`channels x rows x columns`, of the layer that novelty is measured on."""
    probabilities: Tensor | None
    """`classes x h x w`."""
    steering: tuple[float, float] | None
    """The mean angle and its total variance."""


class Teacher:
    def __init__(self, bundle: AnyBundle, device: str) -> None:
        self.manifest = bundle.manifest
        self._perception = Perception(bundle, device=device, precision="float32", backend="torch", samples=_SAMPLES)

    def __call__(self, rgb: Rgb) -> Answer:
        inputs, samples = self._perception.sample(rgb)
        probabilities = steering = None
        if logits := samples.get("segmentation"):
            probabilities = torch.from_numpy(mean_probabilities(logits, self.manifest.valid_risk.temperature))
        if angles := samples.get("steering"):
            mean, noise, epistemic = regression_measures(angles.means[0], angles.variances[0])
            steering = float(mean), float(noise + epistemic)
        return Answer(inputs["features"][0, -self.manifest.trunk.channels[-1] :].cpu(), probabilities, steering)


_FEATURE_WEIGHT = 4.0
_BODY_PACE = 0.25
"""The pretrained body learns at this share of the learning rate, so that it keeps what it knows of other objects."""
_FROZEN_BLOCKS = 3
"""The first blocks work on the largest maps. Leaving them as they are saves a quarter of the time."""
_BASIS_VIEWS = 200
_MOST_FRAMES = 2000
"""Of each entry, held in memory at the backbone's size."""


class _View(NamedTuple):
    image: Tensor
    """uint8, `3 x H x W`."""
    features: Tensor
    """The teacher's, at unit length, on the student's grid."""
    shares: Tensor
    """uint8 probabilities at the size of the student's maps. It has no channel if the teacher does not segment."""


class _Student(nn.Module):
    def __init__(self, backbone: MobileBackbone, head: SegmentationHead | None) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head


def distil(
    teacher: Teacher,
    entries: Sequence[Sequence[Clip[Any]]],
    config: DistilConfig,
    pretrained: Path,
    head: SegmentationHead | None,
    *,
    pixels: int,
    stage: Stage,
) -> MobileBackbone:
    """Give the folded backbone. `head` has the teacher's classes, and is trained with it."""
    read_pretrained(pretrained)  # A wrong one is refused before the teacher runs.
    views = _write_views(teacher, entries, config.views, pixels, stage)
    stage = stage.within("distillation", views, config.model_dump(include={"steps", "batch", "learning_rate"}), head)
    stage.seed()
    student, basis = _Student(read_pretrained(pretrained), head).to(memory_format=torch.channels_last), _basis(views)  # type: ignore[call-overload]
    grids = [_read(path).features.shape[1:] for path in views]
    rows, columns = (min(CROP, *sides) for sides in zip(*grids, strict=True))
    mean, deviation = (255 * torch.tensor(IMAGENET[name]).view(3, 1, 1) for name in ("image_mean", "image_std"))

    def loss() -> Tensor:
        crops = (_crop(_read(views[n]), rows, columns) for n in torch.randint(len(views), (config.batch,)).tolist())
        images, wanted, shares = (torch.stack(part) for part in zip(*crops, strict=True))
        images = images.contiguous(memory_format=torch.channels_last)
        general, imitated = student.backbone((images - mean) / deviation).feature_maps
        target = functional.conv2d(wanted.float(), basis)
        total = _FEATURE_WEIGHT * (1 - functional.cosine_similarity(imitated, target)).mean()
        if head:
            total = total + _mean_loss(head(torch.cat([general, imitated], dim=1), images).contiguous(), shares / 255)
        return total

    for block in itertools.islice(student.backbone.body[0].children(), _FROZEN_BLOCKS):
        block.requires_grad_(False)
    pace = dict.fromkeys(student.backbone.body.parameters(), _BODY_PACE)
    optimise(student, loss, None, steps=config.steps, learning_rate=config.learning_rate, stage=stage, pace=pace)
    student.to(memory_format=torch.contiguous_format)
    return student.backbone.folded()


def _write_views(
    teacher: Teacher, entries: Sequence[Sequence[Clip[Any]]], count: int, pixels: int, stage: Stage
) -> list[Path]:
    """Each view depends only on the stage and its number, so a killed run carries on."""
    frames = [_decoded(clips, pixels) for clips in entries]
    tensors = [[torch.from_numpy(rgb) for rgb in entry] for entry in frames]
    stage = stage.within("views", teacher.manifest.checksum(), tensors)
    paths = [stage.folder / f"{stage.key}-{number}.safetensors" for number in range(count)]
    for number in track([number for number, path in enumerate(paths) if not is_intact(path)], "teacher", unit="view"):
        random, entry = np.random.default_rng([int(stage.key[:15], 16), number]), frames[number % len(frames)]

        def pick(random: np.random.Generator = random, entry: list[Rgb] = entry) -> Rgb:
            return entry[random.integers(len(entry))]

        view = _taught(teacher, altered(rgb := pick(), (rgb.shape[0], rgb.shape[1]), pick, random))
        write_entry(paths[number], safetensors.torch.save(view._asdict()))
    return paths


def _decoded(clips: Sequence[Clip[Any]], pixels: int) -> list[Rgb]:
    step = -(-frame_count(clips) // _MOST_FRAMES)
    frames = itertools.islice((frame for clip in clips for frame in clip.frames()), None, None, step)
    pictures = (frame.decode() for frame in track(frames, "frames"))
    return [
        np.asarray(
            cv2.resize(rgb, input_size(len(rgb), rgb.shape[1], pixels, STRIDE)[::-1], interpolation=cv2.INTER_AREA),
            np.uint8,
        )
        for rgb in pictures
    ]


def _taught(teacher: Teacher, rgb: Rgb) -> _View:
    answer, grid = teacher(rgb), [side // STRIDE for side in rgb.shape[:2]]
    features = functional.normalize(functional.interpolate(answer.features[None], grid, mode="bilinear"))[0]
    size = [MAP_SCALE * side for side in grid]
    shares = torch.zeros(0, *size)
    if answer.probabilities is not None:
        shares = functional.interpolate(answer.probabilities[None], size, mode="bilinear")[0]
    image = torch.from_numpy(rgb).permute(2, 0, 1)
    return _View(image.contiguous(), features.half().contiguous(), (255 * shares).round().to(torch.uint8).contiguous())


def _read(path: Path) -> _View:
    if (contents := read_entry(path)) is None:
        raise OutputError(f"{path} was changed or removed during this run. Run the command again to resume.")
    return _View(**safetensors.torch.load(contents))


def _basis(views: Sequence[Path]) -> Tensor:
    """Give the student's `WIDTH` directions among the teacher's features, as a convolution: those used most."""
    channels = len(_read(views[0]).features)
    cells = torch.cat([directions_of(_read(path).features[None].float(), channels) for path in views[:_BASIS_VIEWS]])
    axes = torch.linalg.eigh(cells.T @ cells).eigenvectors.T.flip(0)[:WIDTH]
    return functional.pad(axes, (0, 0, 0, WIDTH - len(axes)))[:, :, None, None]


def _crop(view: _View, rows: int, columns: int) -> _View:
    top, left = crop_start(view.features.shape[1], rows), crop_start(view.features.shape[2], columns)
    parts = zip(view, (STRIDE, 1, MAP_SCALE), strict=True)
    crop = _View(*(part[:, n * top : n * (top + rows), n * left : n * (left + columns)] for part, n in parts))
    gain = torch.empty(()).uniform_(0.85, 1.2) * torch.empty(3, 1, 1).uniform_(0.96, 1.04)
    crop = crop._replace(image=(crop.image * gain).clamp(0, 255).to(torch.uint8))
    return _View(*(part.flip(2) for part in crop)) if torch.rand(()) < 0.5 else crop


def _mean_loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy with the teacher's probabilities, plus a soft IoU with its labels for thin and rare classes."""
    log_mine = logits.log_softmax(dim=1)
    theirs = (shares == shares.amax(dim=1, keepdim=True)).float()
    return -(shares * log_mine).sum(dim=1).mean() - soft_iou(log_mine.exp(), theirs)


_HEAD = {"width": 96, "dropout": 0.2, "steps": 1000, "learning_rate": 1e-3}
"""A student's segmentation head is smaller, and has already been trained with the backbone."""
_STEERING = {"layers": 2}
_CENTRES = 1024
_MOST_TAUGHT = 600


def as_student(config: TrainingConfig, teacher: Teacher) -> TrainingConfig:
    """Give the config with the mobile backbone, and with each of the teacher's tasks that it leaves out."""
    old, segmentation, steering = teacher.manifest, config.segmentation, config.steering
    if {"layers", "stride", "precision"} & config.trunk.model_fields_set:
        raise ConfigError(
            "With `distil`, the backbone is the mobile one. Leave out trunk.layers, .stride and .precision."
        )
    if old.segmentation and not segmentation:
        segmentation = SegmentationConfig.model_construct(train=[], classes=old.segmentation.classes)
    if old.steering and not steering:
        steering = SteeringConfig.model_construct(drives=[], wheelbase=old.steering.wheelbase)
    backbone = config.trunk.unless_given({"name": PRETRAINED}).model_copy(update={"layers": [0, 1], "stride": STRIDE})
    return config.model_copy(
        update={
            "trunk": backbone,
            "segmentation": segmentation and segmentation.unless_given(_HEAD),
            "steering": steering and steering.unless_given(_STEERING),
            "novelty": config.novelty.unless_given({"centres": _CENTRES}),
            "licence": f"{config.licence} It was distilled from {old.name}: {old.licence}",
            "trained_on": f"{config.trained_on} It was distilled from {old.name}: {old.trained_on}",
        }
    )


def taught_clips(
    teacher: Teacher | None, settings: DistilConfig, seed: int
) -> tuple[list[Clip[PixelReader]], list[Clip[float]]]:
    """Label the frames, for the tasks that have no truth.

    Each label is drawn from the teacher's predictive distribution, so that the student learns its doubt too.
    """
    assert teacher
    random, labelled, steered = np.random.default_rng(seed), list[Clip[Any]](), list[Clip[Any]]()
    for clip in thinned([clip for entry in settings.frames for clip in unlabelled_clips(entry.inputs())], _MOST_TAUGHT):
        labels, angles = [], []
        for frame in track(clip.frames(), "the teacher's labels", len(clip.truths)):
            answer = teacher(rgb := frame.decode())
            if (shares := answer.probabilities) is not None:
                drawn = (shares.numpy().cumsum(axis=0)[:-1] < random.random(shares.shape[1:])).sum(
                    axis=0, dtype=np.uint8
                )
                labels.append(functools.partial(resized, drawn, rgb.shape))
            if answer.steering:
                angles.append(random.normal(answer.steering[0], answer.steering[1] ** 0.5))
        labelled += [dataclasses.replace(clip, truths=labels)] if labels else []  # type: ignore[arg-type]
        steered += [dataclasses.replace(clip, truths=angles)] if angles else []
    return labelled, steered


def distil_backbone(
    config: TrainingConfig, settings: DistilConfig, teacher: Teacher, stage: Stage, folder: Path
) -> tuple[Backbone, BackboneSpec, Origin | None]:
    """Write the backbone into `folder`. The origin holds the segmentation head that was trained with it."""
    origin, channels = None, MobileBackbone.channels
    stage.seed()
    if (task := config.segmentation) and teacher.manifest.segmentation:
        spec = SegmentationSpec(classes=teacher.manifest.segmentation.classes, width=task.width, dropout=task.dropout)
        head = SegmentationHead(
            channels=sum(channels), classes=len(spec.classes), width=spec.width, dropout=spec.dropout
        )
        origin = Origin(head, spec, keep=0.0)
    entries: Sequence[list[Clip[bool]]] = [unlabelled_clips(entry.inputs()) for entry in settings.frames]
    pretrained, pixels = locate_backbone(config.trunk.name), config.trunk.pixels
    network = distil(
        teacher, entries, settings, pretrained, origin.head if origin else None, pixels=pixels, stage=stage
    )
    folder.mkdir()
    write_mobile(network, folder)
    backbone = BackboneSpec(**config.trunk.model_dump(), sha256=backbone_checksum(folder), channels=list(channels))
    return Backbone(folder, backbone.layers, backbone.stride), backbone, origin
