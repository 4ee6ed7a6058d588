"""Tallies by block of time, for the bootstrap. Blocks grow as a drive goes on, so that their number is bounded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bnn_perception.evaluation.metrics.histogram import Tally, merged
from bnn_perception.evaluation.suite.config import FrameGroup
from bnn_perception.evaluation.suite.shard import Block

_MOST_BLOCKS = 24


@dataclass
class _Sums:
    frames: int = 0
    seconds: float = 0.0
    tallies: dict[str, Tally] = field(default_factory=dict)


class Blocks:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._sums: dict[tuple[FrameGroup, int], _Sums] = {}

    def add(self, group: FrameGroup, time: float, tallies: Mapping[str, Tally], *, frames: int, seconds: float) -> None:
        self._add((group, int(time / self._seconds)), _Sums(frames, seconds, dict(tallies)))
        while len({number for _, number in self._sums}) > _MOST_BLOCKS:
            finer, self._sums, self._seconds = self._sums, {}, 2 * self._seconds
            for group, number in list(finer):
                self._add((group, number // 2), finer.pop((group, number)))

    def __iter__(self) -> Iterator[tuple[Block, dict[str, Tally]]]:
        for (group, _), sums in self._sums.items():
            families = list(sums.tallies)
            yield Block(**group._asdict(), frames=sums.frames, seconds=sums.seconds, families=families), sums.tallies

    def _add(self, key: tuple[FrameGroup, int], more: _Sums) -> None:
        sums = self._sums.setdefault(key, _Sums())
        sums.frames += more.frames
        sums.seconds += more.seconds
        for family, tally in more.tallies.items():
            sums.tallies[family] = merged([sums.tallies.get(family, {}), tally])
