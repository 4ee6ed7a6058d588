"""The configuration of `bnn train`."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    Tag,
    model_validator,
)

from bnn_perception.network.manifest import Classes, Colour, DropoutRate, FalseAlarmRate, SkipTop, TrunkChoice, Width
from bnn_perception.schema import DataPath, DataPaths, NonZero, Positive, Schema, read_yaml

Steps = Annotated[StrictInt, Field(ge=10, le=10**6)]
Batch = Annotated[StrictInt, Field(ge=2, le=1024)]
Every = Annotated[StrictInt, Field(ge=1)]
"""Use every nth frame."""
Ratio = NonZero
"""Logged units for each radian of the front wheels. Negative if the log is right positive."""


class Folder(Schema):
    images: DataPath
    every: Every = 1
    rate: Positive = 10.0
    """Frames a second, unless the files are named by their stamps."""


class LabelledFolder(Folder):
    labels: DataPath


class SteeredFolder(Folder):
    log: DataPath
    frame_column: str = "frame_id"
    angle_column: str = "steering_angle"
    ratio: Ratio = 1.0


class Bags(Schema):
    bags: DataPaths
    topic: str | None = None
    every: Every = 1


class LabelledBags(Bags):
    labels_topic: str


class SteeredBags(Bags):
    steering_topic: str
    field: str
    """The angle's place in a message, such as `position.0`."""
    tolerance: Positive = 0.05
    """The most seconds between a frame's stamp and its angle's."""
    ratio: Ratio = 1.0


_KIND = Discriminator(lambda entry: "(bags)" if isinstance(entry, dict) and "bags" in entry else "(folder)")
Labelled = Annotated[Annotated[LabelledFolder, Tag("(folder)")] | Annotated[LabelledBags, Tag("(bags)")], _KIND]
Steered = Annotated[Annotated[SteeredFolder, Tag("(folder)")] | Annotated[SteeredBags, Tag("(bags)")], _KIND]


class SegmentationConfig(Schema):
    classes: Classes
    void: list[StrictInt | Colour] = Field(default=[255])
    train: Annotated[list[Labelled], Field(min_length=1)]
    val: Annotated[list[Labelled], Field(min_length=1)]
    mirror: StrictBool = True
    width: Width = 192
    dropout: DropoutRate = 0.3
    steps: Steps = 2000
    batch: Batch = 8
    learning_rate: Positive = 3e-3


class SteeringConfig(Schema):
    drives: Annotated[list[Steered], Field(min_length=1)]
    wheelbase: Positive
    mirror: StrictBool = True
    linear_spread: StrictBool = True
    layers: Annotated[StrictInt, Field(ge=1)] = 1
    """How many of the trunk's chosen layers it reads, counted from the last."""
    skip_top: SkipTop = 0.4
    """The share of the frame's height that it leaves out, so that it learns the road and not the skyline."""
    width: Width = 128
    dropout: DropoutRate = 0.1
    steps: Steps = 2000
    batch: Batch = 32
    learning_rate: Positive = 2e-3


class NoveltyConfig(Schema):
    centres: Annotated[StrictInt, Field(ge=1, le=16384)] = 2048
    false_alarm_rate: FalseAlarmRate = 0.05


class TrainingConfig(Schema):
    name: str
    licence: str = "Not stated."
    trained_on: str = "Not stated."
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 0
    folds: Annotated[StrictInt, Field(ge=2, le=20)] = 5
    block_seconds: Positive = 10.0
    trunk: TrunkChoice = TrunkChoice()
    segmentation: SegmentationConfig | None = None
    steering: SteeringConfig | None = None
    novelty: NoveltyConfig = NoveltyConfig()

    @model_validator(mode="after")
    def _has_a_task(self) -> "TrainingConfig":
        if not self.segmentation and not self.steering:
            raise ValueError("give `segmentation`, `steering` or both")
        return self


def read_config(path: Path, data: Path | None = None) -> TrainingConfig:
    """Relative paths start at `data`, or else at the file's own folder."""
    return read_yaml(path, TrainingConfig, {"data": data or path.parent})
