"""Finding out what the answers on their node's topic mean, from the familiar bags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from bnn_perception.answers import AnswerTopic
from bnn_perception.classes import MAX_CLASSES, SemanticClass
from bnn_perception.datasets.clips import Clip
from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.inference.stuck import StuckDetector
from bnn_perception.model.adopted_manifest import ListeningSpec, NetworkSpec, OutputSpec
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.listening import MaskReader, is_grey
from bnn_perception.model.manifest import DetectionSpec, DistanceTermChoice, MaskSpec
from bnn_perception.runtime.loop import answer_of
from bnn_perception.sources import Frame
from bnn_perception.training.adoption.config import BACKGROUND, AdoptionConfig
from bnn_perception.training.adoption.imported import Imported, completed_input
from bnn_perception.training.adoption.probing import Probed, named_classes, probe_steering

_FEWEST_BOXES = 10
"""The second opinion cannot learn a class from fewer."""
_LARGEST_VALUE = 65535
_SAME_SHAPE = 1.1


def probe_topic(
    topic: AnswerTopic, config: AdoptionConfig, familiar: Sequence[Clip[Any]], some: Sequence[Frame]
) -> tuple[Imported, Probed]:
    """`some` are a few of the familiar frames."""
    camera, first = some[0].decode().shape, answer_of(some[0])
    shape = first.shape if isinstance(first, np.ndarray) else camera
    imported = Imported({}, completed_input(config.input, {"size": (shape[1], shape[0])}), topic.topic, [], [])
    if topic.kind == "steering":
        angles = torch.tensor([[angle] for angle in _answers(familiar)])
        probed = probe_steering(angles, config.steering or AngleOutput(unit="radians"), imported, config)
        listening = ListeningSpec()
    else:
        read, name, kind = _READERS[topic.kind]
        classes, listening, notes = read(topic.topic, config, familiar, camera)
        spec = NetworkSpec(input=imported.input, output=OutputSpec(name=topic.topic))
        probed = Probed(
            spec, {name: kind(classes=classes)}, classes, config.deviation or DistanceTermChoice().deviation, notes
        )
    if can_repeat := any(map(_repeats, familiar)):
        probed.notes.append(f"{topic.topic} repeats its answer on different pictures, so that is not taken as a fault.")
    return imported, probed._replace(listening=listening.model_copy(update={"can_repeat": can_repeat}))


def _answers(clips: Sequence[Clip[Any]]) -> Iterator[Any]:
    return (answer_of(frame) for clip in clips for frame in clip.frames())


def _repeats(clip: Clip[Any]) -> bool:
    detector = StuckDetector(frames=2)
    for frame in clip.frames():
        with suppress(FrameError):
            if frame.answer and detector.update(frame.stamp_ns, frame.decode(), frame.answer()):
                return True
    return False


def _values(config: AdoptionConfig, classes: Sequence[SemanticClass], usual: dict[str, int]) -> dict[str, int]:
    """What was typed for a class replaces what it `usual`ly has."""
    names, typed = [entry.name for entry in classes], config.network.values
    pairs = [(str(value), names.index(name)) for name, values in typed.items() for value in values]
    if len(dict(pairs)) < len(set(pairs)):
        raise ConfigError("network.values gives one value to two classes.")
    return {value: index for value, index in usual.items() if names[index] not in typed} | dict(pairs)


def _masks(
    topic: str, config: AdoptionConfig, familiar: Sequence[Clip[Any]], camera: tuple[int, ...]
) -> tuple[list[SemanticClass], ListeningSpec, list[str]]:
    classes = named_classes(config.classes or [], count := len(config.classes or []), config.drivable)
    usual = {str(index): index for index in range(count)} | ({"255": 1} if count == 2 else {})
    values = _values(config, classes, usual)
    if not all(value.isdecimal() and int(value) <= _LARGEST_VALUE for value in values):
        raise ConfigError(f"A mask's network.values must be whole numbers from 0 to {_LARGEST_VALUE}.")
    has_colours = any(
        mask.ndim == 3 and not (is_grey(mask) and set(map(str, np.unique(mask[::3, ::3]))) <= values.keys())
        for mask in _answers(familiar)
    )
    colours = np.array([entry.colour for entry in classes])
    if has_colours and (np.abs(colours[:, None] - colours).max(axis=2) < 8).sum() > count:
        raise ConfigError("Two classes have nearly the same colour, so the mask cannot tell them apart. Join them.")
    spec, counts = ListeningSpec(values=values, has_colours=has_colours), np.zeros(count)
    read, notes = MaskReader(spec, classes), []
    for mask in _answers(familiar):
        try:
            counts += np.bincount(read(mask)[::4, ::4].ravel(), minlength=count)
        except FrameError as error:
            raise ConfigError(f"{topic}: {error}") from error
    if np.count_nonzero(counts) == 1 and config.check_mask:
        raise ConfigError(f"Every familiar mask on {topic} is all {classes[counts.argmax()].name}. Check their node.")
    ratio = (mask.shape[1] / mask.shape[0]) / (camera[1] / camera[0])
    if not config.input.model_fields_set and not 1 / _SAME_SHAPE < ratio < _SAME_SHAPE:
        notes.append(
            f"The mask is {mask.shape[1]}x{mask.shape[0]}, and is taken to be the whole frame, stretched. If it is "
            "cropped or padded, say so with input.crop or input.letterbox."
        )
    if not any(entry.drivable for entry in classes):
        notes.append("No class is drivable, so fusion and planning cannot use this bundle. Name one under `drivable`.")
    return classes, spec, notes


def _detections(
    topic: str, config: AdoptionConfig, familiar: Sequence[Clip[Any]], camera: tuple[int, ...]
) -> tuple[list[SemanticClass], ListeningSpec, list[str]]:
    boxes = [box for answer in _answers(familiar) for box in answer if box.probability >= config.network.min_score]
    counts = Counter(box.name for box in boxes)
    listing = ", ".join(f"{name!r} ({count})" for name, count in counts.most_common(20)) or "none"
    if not (classes := config.classes or []):
        common = [name for name, count in counts.most_common(MAX_CLASSES - 1) if count >= _FEWEST_BOXES]
        names = [BACKGROUND, *(name or "object" for name in common)]
        classes = named_classes(names, len(names), []) if common else []
    usual = {entry.name: index for index, entry in enumerate(classes)}
    if not config.classes:
        usual |= {"": usual["object"]} if "object" in usual else {}
    elif not usual.keys() & counts.keys():  # The detector numbers its classes.
        usual |= {str(index - 1): index for index in range(1, len(classes))}
    values = _values(config, classes, usual)
    learned = Counter(values[box.name] for box in boxes if values.get(box.name))
    if max(learned.values(), default=0) < _FEWEST_BOXES:
        raise ConfigError(
            f"The familiar frames need {_FEWEST_BOXES} boxes of one of the `classes` to learn from. Those on {topic} "
            f"are: {listing}. Add footage, or say under network.values which of them each class stands for."
        )
    notes = []
    if rare := [entry.name for index, entry in enumerate(classes) if index and learned[index] < _FEWEST_BOXES]:
        notes.append(f"These have under {_FEWEST_BOXES} familiar boxes, so a miss will not be seen: {', '.join(rare)}.")
    if others := [name for name in counts if not values.get(name)]:
        notes.append(f"Boxes of these classes are passed over: {', '.join(others[:20])}.")
    width, height = config.input.size or (camera[1], camera[0])
    reach = [
        np.quantile([(box.x + box.width / 2) / width for box in boxes], 0.95),
        np.quantile([(box.y + box.height / 2) / height for box in boxes], 0.95),
    ]
    if max(reach) > 1 or max(box.width for box in boxes) <= 1:
        raise ConfigError(
            f"The boxes on {topic} are not in the pixels of a {width}x{height} picture. If they are in those of the "
            "network's input, give input.size, and any input.letterbox or input.crop."
        )
    spec = ListeningSpec(values=values, min_score=config.network.min_score, has_input_pixels=bool(config.input.size))
    return classes, spec, notes


_READERS = {"mask": (_masks, "segmentation", MaskSpec), "detections": (_detections, "detection", DetectionSpec)}
