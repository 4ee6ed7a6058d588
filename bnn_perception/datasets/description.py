"""The one description of a dataset: where its frames, labels and steering angles are. Suites and training share it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictInt, model_validator

from bnn_perception.answers import AnswerTopic
from bnn_perception.classes import Colour, SemanticClass
from bnn_perception.errors import InputError
from bnn_perception.schema import DataPaths, NonZero, Schema
from bnn_perception.sources import Frame, Source, open_source
from bnn_perception.sources.images import PixelRangeText

Number = Annotated[float, Field(strict=True)]
Seconds = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Count = Annotated[StrictInt, Field(ge=1, le=10**12)]


class PixelTruth(Schema):
    """This is ground truth for each pixel."""

    folder: str | None = None
    file: str | None = None
    """A path within `folder`, in which `{frame}` stands for the frame's name."""
    topic: str | None = None
    tolerance: Seconds = 0.01
    void: list[StrictInt | Colour] = Field(default=[255])

    @property
    def is_void_stated(self) -> bool:
        return "void" in self.model_fields_set

    @model_validator(mode="after")
    def _one_source(self) -> "PixelTruth":
        if (self.folder is None) == (self.topic is None):
            raise ValueError("give either `folder` or `topic`")
        if self.file is not None and (self.folder is None or "{frame}" not in self.file):
            raise ValueError("`file` goes with `folder`, and must hold {frame}")
        return self


class Labels(PixelTruth):
    classes: dict[str, list[StrictInt | Colour]] | None = None
    """The label values of each of the bundle's classes, if they are not its own indices or colours.

    A key such as `pole + sign` stands for classes that these labels cannot tell apart.
    """
    otherwise: str | None = None
    """The class of every value that is neither listed nor void. In an export, the class of what is bare, or `void`."""

    @model_validator(mode="after")
    def _each_value_once(self) -> "Labels":
        owners: dict[int | Colour, str] = {}
        for name, values in (self.classes or {}).items():
            for value in values:
                if owners.setdefault(value, name) != name:
                    raise ValueError(
                        f"{value} is listed under both {owners[value]} and {name}. Choose one, or score them as one "
                        f"class with the key `{owners[value]} + {name}`"
                    )
        return self

    def indices(self, key: str, classes: Sequence[SemanticClass]) -> list[int]:
        """Give the classes that a key of `classes`, or `otherwise`, stands for."""
        names = [entry.name for entry in classes]
        parts = [key] if key in names else [part.strip() for part in key.split("+")]
        if unknown := [part for part in parts if part not in names]:
            raise InputError(f"labels.classes has {unknown[0]!r}, but the bundle's classes are {', '.join(names)}.")
        return sorted(map(names.index, parts))

    def merged(self, classes: Sequence[SemanticClass]) -> list[int]:
        """Give, for each class, the first one that these labels cannot tell it from. It is empty if none is merged."""
        first = list(range(len(classes)))
        for key in [*(self.classes or {}), *filter(None, [self.otherwise])]:
            joined = {first[index] for index in self.indices(key, classes)}
            first = [min(joined) if index in joined else index for index in first]
        return first if len(set(first)) < len(first) else []


class Anomalies(PixelTruth):
    values: Annotated[list[StrictInt | Colour], Field(min_length=1)]


class Angles(Schema):
    """The true front-wheel angle is `scale * logged / ratio + offset`, logged `delay` seconds after the frame."""

    topic: str | None = None
    field: str | None = None
    log: str | None = None
    frame_column: str = "frame_id"
    stamp_column: str | None = None
    stamp_unit: Literal["s", "ms", "us", "ns"] = "s"
    angle_column: str = "steering_angle"
    scale: NonZero = 1.0
    ratio: NonZero = 1.0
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


class Contents(Schema):
    """This says which frames of an input are read, and where their truth is."""

    topic: str | None = None
    rate: Annotated[float, Field(ge=1e-3, le=1e6, strict=True)] | None = None
    limit: Count | None = None
    every: Count = 1
    """Use every nth frame of those that `rate` and `limit` leave."""
    pixel_range: PixelRangeText = ""
    labels: Labels | None = None
    anomalies: Anomalies | None = None
    steering: Angles | None = None


class Dataset(Contents):
    path: DataPaths
    """Bags, videos or folders of images."""


@dataclass(frozen=True)
class Input:
    """This is one bag, video or folder, with how it is read. Every command takes its footage as these."""

    name: str
    """What messages and results call it."""
    path: Path
    root: Path
    """The folder at which relative paths start."""
    contents: Contents

    @classmethod
    def of(cls, path: Path, contents: Contents, root: Path = Path()) -> "Input":
        return cls(str(path), path, root, contents)

    def open(self, msg_path: Sequence[Path] = ()) -> Source:
        return open_source(self.path, self.contents.pixel_range, msg_path)

    def frames(self, source: Source, answers: AnswerTopic | None = None) -> Iterator[Frame]:
        contents = self.contents
        frames = source.frames(
            source.camera(contents.topic, answers), rate=contents.rate, limit=contents.limit, answers=answers
        )
        return itertools.islice(frames, None, None, contents.every)

    def expected(self, source: Source, answers: AnswerTopic | None = None) -> int | None:
        """Return about how many frames it gives, for a progress bar. Thinning makes that unknown."""
        count = source.camera(self.contents.topic, answers).count
        return None if self.contents.rate else len(range(count)[: self.contents.limit : self.contents.every])

    def located(self, text: str) -> Path:
        """Resolve a path of ground truth, in which `{input}` is this input's path and `{stem}` its bare name."""
        stem = self.path.name if self.path.is_dir() else self.path.stem
        return self.root / Path(text.replace("{input}", str(self.path)).replace("{stem}", stem)).expanduser()

    def truth_paths(self) -> list[Path]:
        contents = self.contents
        pixels = [truth for truth in (contents.labels, contents.anomalies) if truth and truth.folder]
        # A `file` may lead out of its folder.
        texts = [f"{truth.folder}/{(truth.file or '').partition('{frame}')[0].rpartition('/')[0]}" for truth in pixels]
        return [self.located(text) for text in [*texts, contents.steering and contents.steering.log] if text]
