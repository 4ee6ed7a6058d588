"""What one job leaves on disk: a zip of its accumulators by block of time, its rows, its timeline and its pictures."""

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from bnn_perception.evaluation.suite import Distribution, FrameGroup
from bnn_perception.metrics.histogram import Accumulator, Histogram, merged
from bnn_perception.schema import Schema

ROWS, TIMELINE, INDEX = "frames.csv", "timeline/", "index.json"
SHARD_FORMAT = 7
"""It is part of a shard's key, so that a shard of another format is made again."""
_MOST_BLOCKS = 24


class BlockInfo(Schema):
    distribution: Distribution
    tags: tuple[str, ...]
    frames: int
    seconds: float
    families: list[str]


class PicturedFrame(Schema):
    """This is a frame that is pictured, in a section of the gallery or on the timeline."""

    section: str
    fault: float
    time: float
    file: str
    p_value: float | None
    is_onset: bool = False
    """Whether the alarm rose at it."""
    flagged_by: tuple[str, ...] = ()


class Index(Schema):
    blocks: list[BlockInfo]
    pictured_frames: list[PicturedFrame]
    span: tuple[float, float]
    backend: str
    facts: dict[str, Any]
    """The input's entry in `summary.json`."""


def write_accumulator(archive: ZipFile, block: int, family: str, accumulator: Accumulator) -> None:
    for name, histogram in accumulator.items():
        with archive.open(f"accumulators/{block}/{family}/{name}", "w") as file:
            np.save(file, np.column_stack([histogram.bins, histogram.sums]))


def write_pictures(archive: ZipFile, pictured: int, pictures: Mapping[str, bytes]) -> None:
    for name, jpeg in pictures.items():
        archive.writestr(f"pictures/{pictured}/{name}", jpeg)


@dataclass(frozen=True)
class Shard:
    """Only the index is held in memory."""

    path: Path
    index: Index

    @classmethod
    def open(cls, path: Path) -> "Shard":
        with ZipFile(path) as archive:
            return cls(path, Index.model_validate(json.loads(archive.read(INDEX))))

    def accumulator(self, block: int, family: str) -> Accumulator:
        tables = {
            name: np.load(io.BytesIO(data)) for name, data in self.read(f"accumulators/{block}/{family}/").items()
        }
        return {name: Histogram(table[:, 0].astype(np.int64), table[:, 1:]) for name, table in tables.items()}

    def pictures(self, pictured: int) -> dict[str, bytes]:
        return self.read(f"pictures/{pictured}/")

    def timelines(self) -> dict[str, bytes]:
        return self.read(TIMELINE)

    def read(self, prefix: str) -> dict[str, bytes]:
        """Entries that begin with `prefix`, by the rest of their names."""
        with ZipFile(self.path) as archive:
            names = (name for name in archive.namelist() if name.startswith(prefix))
            return {name.removeprefix(prefix): archive.read(name) for name in names}


@dataclass
class _Sums:
    frames: int = 0
    seconds: float = 0.0
    accumulators: dict[str, Accumulator] = field(default_factory=dict)


class Blocks:
    """These are accumulators by block of time. Blocks grow as a drive goes on, so that their number is bounded."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._sums: dict[tuple[FrameGroup, int], _Sums] = {}

    def add(
        self, group: FrameGroup, time: float, accumulators: Mapping[str, Accumulator], *, frames: int, seconds: float
    ) -> None:
        self._add((group, int(time / self._seconds)), _Sums(frames, seconds, dict(accumulators)))
        while len({number for _, number in self._sums}) > _MOST_BLOCKS:
            finer, self._sums, self._seconds = self._sums, {}, 2 * self._seconds
            for group, number in list(finer):
                self._add((group, number // 2), finer.pop((group, number)))

    def __iter__(self) -> Iterator[tuple[BlockInfo, dict[str, Accumulator]]]:
        for (group, _), sums in self._sums.items():
            families = list(sums.accumulators)
            yield (
                BlockInfo(**group._asdict(), frames=sums.frames, seconds=sums.seconds, families=families),
                sums.accumulators,
            )

    def _add(self, key: tuple[FrameGroup, int], more: _Sums) -> None:
        sums = self._sums.setdefault(key, _Sums())
        sums.frames += more.frames
        sums.seconds += more.seconds
        for family, accumulator in more.accumulators.items():
            sums.accumulators[family] = merged([sums.accumulators.get(family, {}), accumulator])
