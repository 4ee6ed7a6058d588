"""From shards to scores: of everything, of each distribution, tag and input, and of each shift."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bnn_perception.evaluation.metrics.alarm import alarm_scores
from bnn_perception.evaluation.metrics.bootstrap import interval, replicates
from bnn_perception.evaluation.metrics.histogram import Curves, Scores, Tally, merged
from bnn_perception.evaluation.metrics.ood import ood_curves, ood_scores
from bnn_perception.evaluation.metrics.risk import harm_scores, risk_curves, risk_scores
from bnn_perception.evaluation.metrics.segmentation import pixel_curves, pixel_scores
from bnn_perception.evaluation.metrics.steering import angle_curves, angle_scores
from bnn_perception.evaluation.suite.baseline import packed
from bnn_perception.evaluation.suite.jobs import Job
from bnn_perception.evaluation.suite.shard import Block, Shard
from bnn_perception.model.manifest import Description

_LEAST_DRIVES = 8
"""With this many, whole drives are resampled. With fewer, their blocks of time."""
_MOST_UNITS = 40


class Piece(NamedTuple):
    """This is one block of one input."""

    input: str
    shard: Shard
    number: int

    @property
    def block(self) -> Block:
        return self.shard.index.blocks[self.number]


class _Family(NamedTuple):
    scores: Callable[[Tally], Scores]
    curves: Callable[[Tally], Curves] = lambda _: {}


def pieces_of(shards: Iterable[tuple[Job, Shard]]) -> list[Piece]:
    return [Piece(job.name, shard, number) for job, shard in shards for number in range(len(shard.index.blocks))]


def groups_of(pieces: Sequence[Piece]) -> dict[str, list[Piece]]:
    """Return the groups by the names that limits use."""
    groups = defaultdict(list)
    for piece in pieces:
        for name in ("all", piece.block.distribution, *(f"tag:{t}" for t in piece.block.tags), f"input:{piece.input}"):
            groups[name].append(piece)
    return dict(sorted(groups.items(), key=lambda group: (group[0].startswith("input:"), ":" in group[0])))


class Scorer:
    def __init__(self, manifest: Description, familiar: Sequence[Piece]) -> None:
        """A group with no frames in distribution has its strange frames ranked against the `familiar` ones."""
        classes = [entry.name for entry in manifest.segmentation.classes] if manifest.segmentation else []
        pixels = _Family(functools.partial(pixel_scores, classes=classes), pixel_curves)
        angles, ood, alarm = _Family(angle_scores, angle_curves), _Family(ood_scores, ood_curves), _Family(alarm_scores)
        self._families = {
            "segmentation": pixels,
            "segmentation.deterministic": pixels,
            "risk": _Family(risk_scores, risk_curves),
            "risk.drivable": _Family(risk_scores, risk_curves),
            "harm": _Family(harm_scores),
            "steering": angles,
            "steering.deterministic": angles,
            "ood.frame": ood,
            "ood.pixel": ood,
            "alarm.in": alarm,
            "alarm.out": alarm,
            "mean": _Family(lambda tally: {name: h.totals()[1] / h.totals()[0] for name, h in tally.items()}),
        }
        self._familiar = _units(familiar, "ood.frame")
        self._familiar_inputs = {piece.input for piece in familiar}

    def group(
        self, pieces: Sequence[Piece], *, curves: bool = False, compared: Callable[[str], bool] = lambda _: False
    ) -> dict[str, Any]:
        """Return a group's entry in `summary.json`. A score that may be `compared` later keeps its replicates."""
        sides = {side: [piece for piece in pieces if piece.block.distribution == side] for side in ("in", "out")}
        entry: dict[str, Any] = {"frames": {}, "seconds": {}, "ood_against": None, "resampled": {}, "scores": {}}
        for side, of_side in sides.items():
            entry["frames"][side] = sum(piece.block.frames for piece in of_side)
            entry["seconds"][side] = sum(piece.block.seconds for piece in of_side)
        if sides["out"] and (rivals := {piece.input for piece in sides["in"]} or self._familiar_inputs):
            same = rivals == {piece.input for piece in sides["out"]}
            entry["ood_against"] = "the same inputs" if same else "other inputs"
        for name, family in self._families.items():
            strata = {side: _units(of_side, name) for side, of_side in sides.items()}
            if name == "ood.frame" and sides["out"] and not sides["in"]:
                strata["in"] = self._familiar
            used = [stratum for stratum in strata.values() if stratum.tallies]
            total = merged(tally for stratum in used for tally in stratum.tallies)
            if not used or not (scores := family.scores(total)):
                continue
            drawn = replicates([stratum.tallies for stratum in used], family.scores)
            entry["resampled"][name] = " and ".join(stratum.description for stratum in used)
            for score, value in scores.items():
                low, high = (score in drawn and interval(drawn[score])) or (None, None)
                entry["scores"][full := _full_name(name, score)] = {"value": value, "low": low, "high": high}
                if score in drawn and compared(full):
                    entry["scores"][full]["replicates"] = packed(drawn[score])
            if curves:
                entry.setdefault("curves", {}).update({_full_name(name, k): v for k, v in family.curves(total).items()})
        return entry


def value_of(group: Mapping[str, Any] | None, score: str) -> float | None:
    return group["scores"][score]["value"] if group and score in group["scores"] else None


def _full_name(family: str, score: str) -> str:
    """The deterministic pass's own measure stands beside the others, though it is scored on its own errors."""
    return f"{family.removesuffix('.deterministic') if score.startswith('errors.') else family}.{score}"


class _Stratum(NamedTuple):
    tallies: list[Tally]
    description: str


def _units(pieces: Sequence[Piece], family: str) -> _Stratum:
    """Past `_MOST_UNITS`, neighbours are joined, so that memory does not grow with the fleet."""
    pieces = [piece for piece in pieces if family in piece.block.families]
    drives = {name: rank for rank, name in enumerate(dict.fromkeys(piece.input for piece in pieces))}
    by_drive = len(drives) >= _LEAST_DRIVES
    count = len(drives) if by_drive else len(pieces)
    units: list[Tally] = [{} for _ in range(min(count, _MOST_UNITS))]
    for rank, piece in enumerate(pieces):
        unit = (drives[piece.input] if by_drive else rank) * len(units) // count
        units[unit] = merged([units[unit], piece.shard.tally(piece.number, family)])
    return _Stratum(units, f"{count} {'drive' if by_drive else 'block'}{'' if count == 1 else 's'}")
