"""The drives that `bnn calibrate` is given."""

from collections.abc import Iterator
from dataclasses import dataclass

from bnn_perception.answers import AnswerTopic
from bnn_perception.replay.drive import Clock
from bnn_perception.sources import Frame, Source, Topic

BLOCK_SECONDS = 10.0
"""Frames that are further apart than this are taken as independent."""


@dataclass(frozen=True)
class Footage:
    source: Source
    camera: Topic
    rate: float | None = None
    limit: int | None = None
    answers: AnswerTopic | None = None

    def frames(self) -> Iterator[Frame]:
        return self.source.frames(self.camera, rate=self.rate, limit=self.limit, answers=self.answers)

    def times(self) -> list[float]:
        return list(map(Clock().advance, self.frames()))
