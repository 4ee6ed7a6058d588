"""The suite file of `bnn evaluate`."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, StrictInt, ValidationError, model_validator

from bnn_perception.errors import InputError
from bnn_perception.evaluation.shifts import KINDS, Kind
from bnn_perception.evaluation.suite.names import known_score
from bnn_perception.network.manifest import Colour
from bnn_perception.schema import DataPath, DataPaths, NonZero, Positive, Schema

Distribution = Literal["in", "out"]
Number = Annotated[float, Field(strict=True)]
Seconds = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Count = Annotated[StrictInt, Field(ge=1, le=10**12)]
Tag = Annotated[str, Field(min_length=1, max_length=64)]
ScoreName = Annotated[str, AfterValidator(known_score)]


class Place(NamedTuple):
    """What the suite says of a frame."""

    distribution: Distribution
    tags: tuple[str, ...]


class Range(Schema):
    start: Seconds = 0
    end: Seconds | None = None
    distribution: Distribution
    tags: list[Tag] = Field(default=[])

    @property
    def stop(self) -> float:
        return math.inf if self.end is None else self.end

    @model_validator(mode="after")
    def _forwards(self) -> "Range":
        if self.stop <= self.start:
            raise ValueError("`end` must come after `start`")
        return self


class Pictures(Schema):
    """Ground truth for each pixel."""

    folder: str | None = None
    file: str | None = None
    """A path within `folder`, in which `{frame}` stands for the frame's name."""
    topic: str | None = None
    tolerance: Seconds = 0.01
    void: list[StrictInt | Colour] = Field(default=[255])

    @model_validator(mode="after")
    def _one_source(self) -> "Pictures":
        if (self.folder is None) == (self.topic is None):
            raise ValueError("give either `folder` or `topic`")
        if self.file is not None and (self.folder is None or "{frame}" not in self.file):
            raise ValueError("`file` goes with `folder`, and must hold {frame}")
        return self


class Labels(Pictures):
    classes: dict[str, list[StrictInt | Colour]] | None = None
    """The label values of each of the bundle's classes, if they are not its own indices or colours."""


class Anomalies(Pictures):
    values: Annotated[list[StrictInt | Colour], Field(min_length=1)]


class Angles(Schema):
    """The true front-wheel angle is `scale * logged + offset`, logged `delay` seconds after the frame."""

    topic: str | None = None
    field: str | None = None
    log: str | None = None
    frame_column: str = "frame_id"
    stamp_column: str | None = None
    stamp_unit: Literal["s", "ms", "us", "ns"] = "s"
    angle_column: str = "steering_angle"
    scale: NonZero = 1.0
    offset: Number = 0.0
    delay: Annotated[float, Field(ge=-1e6, le=1e6, strict=True)] = 0.0
    tolerance: Seconds = 0.05

    @model_validator(mode="after")
    def _one_source(self) -> "Angles":
        if (self.topic is None) == (self.log is None) or (self.topic is None) != (self.field is None):
            raise ValueError("give either `topic` and `field`, or `log`")
        if self.log and self.delay and not self.stamp_column:
            raise ValueError("`delay` needs a `stamp_column`")
        return self


class Shifts(Schema):
    kinds: Annotated[list[Kind], Field(min_length=1)] = Field(default=list(KINDS))
    every: Count = 1
    """Shift every nth frame."""


class Treatment(Schema):
    """How an input is read and judged."""

    topic: str | None = None
    rate: Annotated[float, Field(ge=1e-3, le=1e6, strict=True)] | None = None
    limit: Count | None = None
    distribution: Distribution | None = None
    tags: list[Tag] = Field(default=[])
    ranges: list[Range] = Field(default=[])
    labels: Labels | None = None
    anomalies: Anomalies | None = None
    steering: Angles | None = None
    shifts: Shifts | None = None

    def place(self, time: float) -> Place | None:
        """For a frame `time` seconds into the input. `None` if the suite leaves it out."""
        for stretch in self.ranges:
            if stretch.start <= time < stretch.stop:
                return Place(stretch.distribution, tuple(dict.fromkeys(self.tags + stretch.tags)))
        return Place(self.distribution, tuple(dict.fromkeys(self.tags))) if self.distribution else None

    def places(self) -> set[Place]:
        found = {self.place(time) for time in (-1, *(stretch.start for stretch in self.ranges))}
        return {place for place in found if place}

    @model_validator(mode="after")
    def _placed(self) -> "Treatment":
        if not self.distribution and not self.ranges:
            raise ValueError("give `distribution` (in or out), or `ranges`")
        for first, second in itertools.pairwise(sorted(self.ranges, key=lambda stretch: stretch.start)):
            if second.start < first.stop:
                raise ValueError(f"the ranges from {first.start:g} s and from {second.start:g} s overlap")
        if self.shifts and all(place.distribution == "out" for place in self.places()):
            raise ValueError("`shifts` apply to frames in distribution, and it has none")
        return self


class Entry(Treatment):
    path: DataPaths


class Limit(Schema):
    score: ScoreName
    min: Number | None = None
    max: Number | None = None
    tag: Tag | None = None
    input: str | None = None
    distribution: Distribution | None = None

    @property
    def group(self) -> str:
        return f"tag:{self.tag}" if self.tag else f"input:{self.input}" if self.input else self.distribution or "all"

    @model_validator(mode="after")
    def _can_hold(self) -> "Limit":
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        if sum(choice is not None for choice in (self.tag, self.input, self.distribution)) > 1:
            raise ValueError("give at most one of `tag`, `input` and `distribution`")
        return self


class Suite(Schema):
    name: str = "suite"
    inputs: Annotated[list[Entry], Field(min_length=1)]
    block_seconds: Annotated[float, Field(ge=1e-3, strict=True)] = 10.0
    large_error: Positive = 0.01
    """Radians."""
    ignore_mask: DataPath | None = None
    limits: list[Limit] = Field(default=[])
    tolerances: dict[ScoreName, Annotated[float, Field(ge=0, strict=True)]] = Field(default={})
    """How much worse than the baseline a score may be."""


def simple_suite(familiar: Sequence[str], strange: Sequence[str], root: Path, *, shifts: bool) -> Suite:
    """What `--in` and `--ood` stand for."""
    inputs: list[object] = [{"path": path, "distribution": "in", "shifts": {} if shifts else None} for path in familiar]
    inputs += [{"path": path, "distribution": "out"} for path in strange]
    try:
        return Suite.model_validate({"name": "--in against --ood", "inputs": inputs}, context={"data": root})
    except ValidationError as error:
        raise InputError(
            f"--in or --ood: {error.errors()[0]['msg'].removeprefix('Value error, ').split(';')[0]}."
        ) from error


class Settings(Schema):
    """What a worker needs besides its job."""

    model: str
    device: str
    samples: int
    seed: int
    block_seconds: float
    large_error: float
    ignore_mask: Path | None
    msg_path: list[Path]
