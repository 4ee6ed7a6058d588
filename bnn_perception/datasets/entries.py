"""The entries of a training config: a `Dataset`, a shorter form that stands for one, or a known data set's layout."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, PrivateAttr, StrictInt, Tag, ValidationInfo, model_validator

from bnn_perception.datasets.description import Angles, Contents, Dataset, Input, Labels
from bnn_perception.schema import DataPath, DataPaths, NonZero, Positive, Schema
from bnn_perception.sources.folder import IMAGE_SUFFIXES, has_stamps, list_files

Every = Annotated[StrictInt, Field(ge=1)]
"""Use every nth frame."""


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
        is_stamped = self.images.is_dir() and has_stamps(list_files(self.images, IMAGE_SUFFIXES))
        contents = Contents().model_copy(
            update={"every": self.every, "rate": None if is_stamped else self.rate} | truth
        )
        return [Input(str(self.images), self.images, Path(), contents)]


class LabelledFolder(Folder):
    labels: DataPath

    def inputs(self) -> list[Input]:
        return self._inputs(labels=Labels(folder=str(self.labels)))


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
        return [Input(str(path), path, Path(), contents) for path in self.bags]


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
    | Annotated[UdacityLog, Tag("(udacity_log)")],
    _kind("path", "bags", "udacity_log"),
]
