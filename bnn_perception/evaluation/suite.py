"""The suite file of `bnn evaluate`, and the jobs that it stands for: one pass over one input, plain or shifted."""

import difflib
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, ValidationError, model_validator

from bnn_perception.datasets.description import Contents, Count, Dataset, Input, Number, Seconds
from bnn_perception.datasets.truth import TruthReader
from bnn_perception.errors import ConfigError, InputError
from bnn_perception.evaluation.shifts import KINDS, SEVERITIES, Kind
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.metrics.table import metric
from bnn_perception.model.manifest import Description
from bnn_perception.schema import DataPath, Positive, Schema
from bnn_perception.sources import Source
from bnn_perception.tasks import Tasks

NO_SHIFTS = "No shift can be drawn, since this bundle listens: a recorded answer would not change with the picture."
Distribution = Literal["in", "out"]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Tag = Annotated[str, Field(min_length=1, max_length=64)]


def _known_score(name: str) -> str:
    metric(name)
    return name


ScoreName = Annotated[str, AfterValidator(_known_score)]


class FrameGroup(NamedTuple):
    """This holds the distribution and the tags that the suite gives a frame."""

    distribution: Distribution
    tags: tuple[str, ...]

    def names(self, input_name: str) -> list[str]:
        """Name the groups of scores that such a frame counts in, as limits do."""
        return ["all", self.distribution, *(f"tag:{tag}" for tag in self.tags), f"input:{input_name}"]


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


class Shifts(Schema):
    kinds: Annotated[list[Kind], Field(min_length=1)] = Field(default=list(KINDS))
    every: Count = 1
    """Shift every nth frame."""


class InputSettings(Contents):
    """This says how an input is read, and which of its frames are in distribution."""

    distribution: Distribution | None = None
    tags: list[Tag] = Field(default=[])
    ranges: list[Range] = Field(default=[])
    shifts: Shifts | None = None
    min_usable: Share | None = None

    def group(self, time: float) -> FrameGroup | None:
        """Return the group of a frame `time` seconds into the input, or `None` if the suite leaves it out."""
        for stretch in self.ranges:
            if stretch.start <= time < stretch.stop:
                return FrameGroup(stretch.distribution, tuple(dict.fromkeys(self.tags + stretch.tags)))
        return FrameGroup(self.distribution, tuple(dict.fromkeys(self.tags))) if self.distribution else None

    def groups(self) -> set[FrameGroup]:
        found = {self.group(time) for time in (-1, *(stretch.start for stretch in self.ranges))}
        return {group for group in found if group}

    @model_validator(mode="after")
    def _placed(self) -> "InputSettings":
        if not self.distribution and not self.ranges:
            raise ValueError("give `distribution` (in or out), or `ranges`")
        for first, second in itertools.pairwise(sorted(self.ranges, key=lambda stretch: stretch.start)):
            if second.start < first.stop:
                raise ValueError(f"the ranges from {first.start:g} s and from {second.start:g} s overlap")
        if self.shifts and all(group.distribution == "out" for group in self.groups()):
            raise ValueError("`shifts` apply to frames in distribution, and it has none")
        return self


class Entry(InputSettings, Dataset):
    pass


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
    harmful_error: Annotated[float, Field(gt=0, lt=1, strict=True)] = 0.15
    """The share of wrong pixels above which a frame counts as wrong."""
    ignore_mask: DataPath | None = None
    min_usable: Share = 0.95
    """The share of each input's frames that must be decoded, and have their truth, for the gate to pass."""
    limits: list[Limit] = Field(default=[])
    tolerances: dict[ScoreName, Annotated[float, Field(ge=0, strict=True)]] = Field(default={})
    """How much worse than the baseline a score may be."""

    def check_model(self, model: Description) -> None:
        """Refuse what this model would pass over in silence."""
        if model.answers and any(entry.shifts for entry in self.inputs):
            raise ConfigError(f"{NO_SHIFTS} Leave out `shifts` and --shifts.")
        names = model.class_names
        for score in self.tolerances:
            if (name := metric(score).of_class) and name not in names:
                nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)
                hint = f"; the nearest is {score.removesuffix(name)}{nearest[0]}" if nearest else ""
                raise ConfigError(f"tolerances: {model.name} has no class {name!r}{hint}.")


def simple_suite(familiar: Sequence[str], strange: Sequence[str], root: Path, *, shifts: bool) -> Suite:
    """Return the suite that `--in` and `--ood` stand for."""
    inputs: list[object] = [{"path": path, "distribution": "in", "shifts": {} if shifts else None} for path in familiar]
    inputs += [{"path": path, "distribution": "out"} for path in strange]
    try:
        return Suite.model_validate({"name": "--in against --ood", "inputs": inputs}, context={"data": root})
    except ValidationError as error:
        raise InputError(
            f"--in or --ood: {error.errors()[0]['msg'].removeprefix('Value error, ').split(';')[0]}."
        ) from error


class Settings(LoopParameters):
    """This holds what an evaluator needs besides its job."""

    block_seconds: float
    large_error: float
    harmful_error: float
    msg_path: list[Path]


@dataclass(frozen=True)
class Job(Input):
    contents: InputSettings
    shift: Kind | None = None
    severity: int | None = None
    """`None` for the plain pass, and 0 for the frames that are shifted, left as they are."""

    @property
    def label(self) -> str:
        if self.severity is None:
            return self.name
        return f"{self.name}, {self.shift} {self.severity}" if self.shift else f"{self.name}, before shifts"

    def truths(self, source: Source, model: Description) -> TruthReader:
        tasks, labels = Tasks(model), self.contents.labels
        for task in tasks:
            labels = labels and task.completed(labels)
        drive = replace(self, contents=self.contents.model_copy(update={"labels": labels}))
        return TruthReader(source, drive, model.classes, {task.truth for task in tasks})


def plan(suite: Suite, root: Path) -> list[Job]:
    """Return the plain passes, then the shifted ones."""
    root = Path(os.path.abspath(root))
    plain: list[Job] = []
    seen, names = set(), set()
    for entry in suite.inputs:
        contents = InputSettings.model_validate(entry.model_dump(exclude={"path"}, exclude_unset=True))
        for given in entry.path:
            path = Path(os.path.abspath(given))
            name = (path.relative_to(root) if path.is_relative_to(root) and path != root else path).as_posix()
            if (camera := (path.resolve(), (entry.topic or "").lstrip("/"))) in seen:
                raise ConfigError(f"{name} is listed twice. List it once, with `ranges` if its parts differ.")
            seen.add(camera)
            names.add(name := f"{name}#{entry.topic}" if name in names else name)
            plain.append(Job(name, path, root, contents))
    shifted = []
    for job in plain:
        if shifts := job.contents.shifts:
            shifted.append(replace(job, severity=0))
            for kind in dict.fromkeys(shifts.kinds):
                shifted += [replace(job, shift=kind, severity=severity) for severity in SEVERITIES]
    return plain + shifted
