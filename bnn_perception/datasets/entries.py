"""The entries of a training config: a `Dataset`, a shorter form that stands for one, or a known data set's layout."""

import math
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, PrivateAttr, StrictInt, Tag, ValidationInfo, model_validator

from bnn_perception.classes import Colour
from bnn_perception.datasets.description import Angles, Contents, Dataset, Input, Labels
from bnn_perception.schema import DataPath, DataPaths, NonZero, Positive, Schema
from bnn_perception.sources.folder import IMAGE_SUFFIXES, has_stamps, list_files, without_masks

Every = Annotated[StrictInt, Field(ge=1)]
"""Use every nth frame."""
PICKED = "picked.csv"
"""`bnn mine` writes this beside its images."""
_UNRELATED = 0.1
"""At this rate, no two frames share a block of time."""


class Described(Dataset):
    """This is the form that a suite takes too."""

    _root: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _remember_root(self, info: ValidationInfo) -> "Described":
        self._root = Path((info.context or {}).get("data", ""))
        return self

    def inputs(self) -> list[Input]:
        return [Input(str(path), path.absolute(), self._root, self) for path in self.path]


def _or_just_a_path(entry: object) -> object:
    return {"path": entry} if isinstance(entry, str) else entry


Unlabelled = Annotated[Described, BeforeValidator(_or_just_a_path)]
"""Frames alone, given by their path or in the form that a suite takes."""


class Folder(Schema):
    images: DataPath
    every: Every = 1
    rate: Positive = 10.0
    """Frames a second, unless the files are named by their stamps."""

    def _inputs(self, **truth: object) -> list[Input]:
        is_stamped = self.images.is_dir() and has_stamps(without_masks(list_files(self.images, IMAGE_SUFFIXES)))
        is_mined = "rate" not in self.model_fields_set and (self.images.parent / PICKED).is_file()
        rate = None if is_stamped else _UNRELATED if is_mined else self.rate
        contents = Contents().model_copy(update={"every": self.every, "rate": rate} | truth)
        return [Input.of(self.images, contents)]


class LabelledFolder(Folder):
    labels: DataPath
    classes: dict[str, list[StrictInt | Colour]] | None = None
    otherwise: str | None = None

    @model_validator(mode="after")
    def _valid_labels(self) -> "LabelledFolder":
        self._labels()
        return self

    def _labels(self) -> Labels:
        return Labels(folder=str(self.labels), classes=self.classes, otherwise=self.otherwise)

    def inputs(self) -> list[Input]:
        return self._inputs(labels=self._labels())


class SteeredFolder(Folder):
    log: DataPath
    frame_column: str = "frame_id"
    angle_column: str = "steering_angle"
    ratio: NonZero = 1.0

    def inputs(self) -> list[Input]:
        columns = self.model_dump(include={"frame_column", "angle_column", "ratio"})
        return self._inputs(steering=Angles(log=str(self.log), **columns))


class Bags(Schema):
    bags: DataPaths
    topic: str | None = None
    every: Every = 1

    def _inputs(self, **truth: object) -> list[Input]:
        contents = Contents().model_copy(update={"topic": self.topic, "every": self.every} | truth)
        return [Input.of(path, contents) for path in self.bags]


class LabelledBags(Bags):
    labels_topic: str

    def inputs(self) -> list[Input]:
        return self._inputs(labels=Labels(topic=self.labels_topic, tolerance=0.0))


class SteeredBags(Bags):
    steering_topic: str
    field: str
    tolerance: Positive = 0.05
    ratio: NonZero = 1.0

    def inputs(self) -> list[Input]:
        angles = Angles(topic=self.steering_topic, **self.model_dump(include={"field", "tolerance", "ratio"}))
        return self._inputs(steering=angles)


class SteeredTub(Schema):
    tub: DataPaths
    full_lock: Positive = 25.0
    """Degrees of the front wheels at a logged angle of 1."""
    every: Every = 1

    def inputs(self) -> list[Input]:
        contents = Contents(every=self.every, steering=Angles(log="{input}", ratio=-1 / math.radians(self.full_lock)))
        return [Input(str(path), path.absolute(), Path(), contents) for path in self.tub]


class Cityscapes(Schema):
    cityscapes: DataPath
    subset: Literal["train", "val"] = "train"
    every: Every = 1


class Comma10k(Schema):
    comma10k: DataPath
    every: Every = 1


class UdacityLog(Schema):
    udacity_log: DataPath
    every: Every = 1


def _kind(*keys: str) -> Discriminator:
    """An entry is known by its first key, and is otherwise a folder."""
    return Discriminator(lambda entry: next((f"({k})" for k in keys if isinstance(entry, dict) and k in entry), "()"))


Labelled = Annotated[
    Annotated[LabelledFolder, Tag("()")]
    | Annotated[Described, Tag("(path)")]
    | Annotated[LabelledBags, Tag("(bags)")]
    | Annotated[Cityscapes, Tag("(cityscapes)")]
    | Annotated[Comma10k, Tag("(comma10k)")],
    _kind("path", "bags", "cityscapes", "comma10k"),
]
Steered = Annotated[
    Annotated[SteeredFolder, Tag("()")]
    | Annotated[Described, Tag("(path)")]
    | Annotated[SteeredBags, Tag("(bags)")]
    | Annotated[UdacityLog, Tag("(udacity_log)")]
    | Annotated[SteeredTub, Tag("(tub)")],
    _kind("path", "bags", "udacity_log", "tub"),
]
