"""From shards to scores: of everything, of each distribution, tag and input, and of each shift."""

import base64
import csv
import io
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from bnn_perception.evaluation.shard import ROWS, BlockInfo, Shard
from bnn_perception.evaluation.shifts import KINDS, SEVERITIES
from bnn_perception.evaluation.suite import FrameGroup, Job
from bnn_perception.metrics.histogram import Accumulator, Floats, Histogram, Scores, merged, named
from bnn_perception.metrics.table import FRAME_MEASURES, metric
from bnn_perception.tasks.task import Family

REPLICATES = 200
LEAST_UNITS = 4
_LEAST_DRIVES = 8
"""With this many, whole drives are resampled. With fewer, their blocks of time."""
_MOST_UNITS = 40
_TABLES_BY_SEVERITY = ("means", "frames", "pixels", "risk")
_SCORES_BY_SEVERITY = (
    "segmentation.miou",
    "segmentation.ece",
    "segmentation.errors.error_probability.auroc",
    "steering.rmse",
    "steering.coverage_90",
    "mean.flagged",
    "mean.risk_flagged",
)


class Block(NamedTuple):
    """This is one block of one input."""

    input: str
    shard: Shard
    number: int

    @property
    def info(self) -> BlockInfo:
        return self.shard.index.blocks[self.number]


def blocks_of(shards: Iterable[tuple[Job, Shard]]) -> list[Block]:
    return [Block(job.name, shard, number) for job, shard in shards for number in range(len(shard.index.blocks))]


def groups_of(blocks: Sequence[Block]) -> dict[str, list[Block]]:
    """Return the groups by the names that limits use."""
    groups = defaultdict(list)
    for block in blocks:
        for name in FrameGroup(block.info.distribution, block.info.tags).names(block.input):
            groups[name].append(block)
    return dict(sorted(groups.items(), key=lambda group: (group[0].startswith("input:"), ":" in group[0])))


class Scorer:
    def __init__(self, families: Mapping[str, Family], familiar: Sequence[Block]) -> None:
        """A group with no frames in distribution has its strange frames ranked against the `familiar` ones."""
        self._families = families
        self._familiar = _units(familiar, "ood.frame")
        self._familiar_inputs = {block.input for block in familiar}

    def group(
        self, blocks: Sequence[Block], *, curves: bool = False, compared: Callable[[str], bool] = lambda _: False
    ) -> dict[str, Any]:
        """Return a group's entry in `summary.json`. A score that may be `compared` later keeps its replicates."""
        sides = {side: [block for block in blocks if block.info.distribution == side] for side in ("in", "out")}
        entry: dict[str, Any] = {"frames": {}, "seconds": {}, "ood_against": None, "resampled": {}, "scores": {}}
        for side, of_side in sides.items():
            entry["frames"][side] = sum(block.info.frames for block in of_side)
            entry["seconds"][side] = sum(block.info.seconds for block in of_side)
        if sides["out"] and (rivals := {block.input for block in sides["in"]} or self._familiar_inputs):
            same = rivals == {block.input for block in sides["out"]}
            entry["ood_against"] = "the same inputs" if same else "other inputs"
        for name, family in self._families.items():
            strata = {side: _units(of_side, name) for side, of_side in sides.items()}
            if name == "ood.frame" and sides["out"] and not sides["in"]:
                strata["in"] = self._familiar
            used = [stratum for stratum in strata.values() if stratum.accumulators]
            total = merged(accumulator for stratum in used for accumulator in stratum.accumulators)
            if not used or not (scores := family.scores(total)):
                continue
            drawn = replicates([stratum.accumulators for stratum in used], family.scores)
            entry["resampled"][name] = " and ".join(stratum.description for stratum in used)
            notes = family.notes(total)
            for score, value in scores.items():
                low, high = (score in drawn and interval(drawn[score])) or (None, None)
                entry["scores"][full := _full_name(name, score)] = {"value": value, "low": low, "high": high}
                if score in notes:
                    entry["scores"][full]["note"] = notes[score]
                if score in drawn and compared(full):
                    entry["scores"][full]["replicates"] = packed(drawn[score])
            if curves:
                entry.setdefault("curves", {}).update({_full_name(name, k): v for k, v in family.curves(total).items()})
        return entry


def value_of(group: Mapping[str, Any] | None, score: str) -> float | None:
    return group["scores"][score]["value"] if group and score in group["scores"] else None


def note_on(group: Mapping[str, Any], score: str) -> str:
    """Give what a reader must be told beside the score, in brackets, if there is anything."""
    return f" ({note})" if (note := group["scores"][score].get("note")) else ""


def _full_name(family: str, score: str) -> str:
    """The deterministic pass's own measure stands beside the others, though it is scored on its own errors."""
    return f"{family.removesuffix('.deterministic') if score.startswith('errors.') else family}.{score}"


class _Stratum(NamedTuple):
    accumulators: list[Accumulator]
    description: str


def _units(blocks: Sequence[Block], family: str) -> _Stratum:
    """Past `_MOST_UNITS`, neighbours are joined, so that memory does not grow with the fleet."""
    blocks = [block for block in blocks if family in block.info.families]
    drives = {name: rank for rank, name in enumerate(dict.fromkeys(block.input for block in blocks))}
    by_drive = len(drives) >= _LEAST_DRIVES
    count = len(drives) if by_drive else len(blocks)
    units: list[Accumulator] = [{} for _ in range(min(count, _MOST_UNITS))]
    for rank, block in enumerate(blocks):
        unit = (drives[block.input] if by_drive else rank) * len(units) // count
        units[unit] = merged([units[unit], block.shard.accumulator(block.number, family)])
    return _Stratum(units, counted(count, "drive" if by_drive else "block"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def interval(drawn: Floats) -> tuple[float, float] | None:
    """Give the 95% interval.

    A score that one replicate in twenty cannot give has none. Nor has one that never varies, such as no false alarms:
    resampling cannot show what was not seen, and an interval of no width would claim certainty.
    """
    low, high = np.nanquantile(drawn, [0.025, 0.975]).tolist()
    return (low, high) if np.isfinite(drawn).mean() >= 0.95 and not math.isclose(low, high) else None


def replicates(strata: Sequence[Sequence[Accumulator]], score: Callable[[Accumulator], Scores]) -> dict[str, Floats]:
    """Give each score of each resampling, or NaN. Each stratum is resampled by itself, and must have enough units.

    The weights depend only on the numbers of units, so two models' replicates on the same footage are paired.
    """
    if min(map(len, strata)) < LEAST_UNITS:
        return {}
    units = [unit for stratum in strata for unit in stratum]
    stacks = {}
    for name in dict.fromkeys(name for unit in units for name in unit):
        holders = [index for index, unit in enumerate(units) if name in unit]
        bins = np.unique(np.concatenate([units[index][name].bins for index in holders]))
        stacks[name] = holders, bins, np.stack([units[index][name].spread(bins) for index in holders])

    generator = np.random.default_rng(0)
    values: dict[str, Floats] = defaultdict(lambda: np.full(REPLICATES, np.nan))
    for number in range(REPLICATES):
        weights = np.concatenate([generator.multinomial(len(each), [1 / len(each)] * len(each)) for each in strata])
        replicate = {}
        for name, (holders, bins, sums) in stacks.items():
            if weights[holders].any():
                replicate[name] = Histogram(bins, np.einsum("u,ubc->bc", weights[holders].astype(float), sums))
        for name, value in score(replicate).items():
            values[name][number] = value
    return dict(values)


def packed(replicates: Floats) -> str:
    return base64.b64encode(replicates.astype("<f4").tobytes()).decode()


def shift_scores(
    shards: Sequence[tuple[Job, Shard]], families: Mapping[str, Family]
) -> dict[str, list[dict[str, Any]]]:
    """Score each kind of shift at each severity from 0, all on the same frames. `shards` are of whole inputs."""
    found: dict[str, list[dict[str, Any]]] = {}
    for kind in KINDS:
        if inputs := {job.name for job, _ in shards if job.shift == kind}:
            clean = blocks_of(pair for pair in shards if pair[0].severity == 0 and pair[0].name in inputs)
            steps = [blocks_of(p for p in shards if (p[0].shift, p[0].severity) == (kind, s)) for s in SEVERITIES]
            scorer = Scorer(families, clean)
            found[kind] = [_brief(scorer.group(blocks), severity) for severity, blocks in enumerate([clean, *steps])]
    return found


def unnoticed(shifts: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, tuple[list[str], int]]:
    """Count, for each measure, the steps of severity at which accuracy fell but its mean did not rise, and all falls.

    Accuracy is mIoU. For steering's own measure, and for all where there are no labels, it is the RMSE.
    """
    found = {}
    for measure in FRAME_MEASURES:
        missed, falls, judged = [], 0, False
        for kind, steps in shifts.items():
            by_labels = measure != "steering_epistemic" and value_of(steps[0], "segmentation.miou") is not None
            score, sign = ("segmentation.miou", 1) if by_labels else ("steering.rmse", -1)
            for before, after in itertools.pairwise(steps):
                accuracy, mean = (_change(before, after, name) for name in (score, f"mean.{measure}"))
                if accuracy is not None and mean is not None:
                    judged = True
                    if sign * accuracy < 0:
                        falls += 1
                        if mean <= 0:
                            missed.append(f"{kind} {after['severity']}")
        if judged:
            found[measure] = missed, falls
    return found


def pooled_scores(
    shards: Sequence[tuple[Job, Shard]], shifts: Mapping[str, Any], families: Mapping[str, Family]
) -> dict[str, dict[str, Any]]:
    """Score all the shifts at once, with the frames before them. Each score says how many frames were recorded."""
    blocks = blocks_of(pair for pair in shards if pair[0].severity is not None)
    of_labels = named("doubled", _flagged_where_error_doubled(shards))
    for family in ("risk", "risk.drivable", "harm"):
        if total := merged(_units(blocks, family).accumulators):
            of_labels |= named(family, families[family].scores(total))
    steps = {f"unnoticed.{name}": len(missed) for name, (missed, _) in unnoticed(shifts).items()}
    is_labelled = [bool(row["true_error"]) for job, shard in shards if job.severity == 0 for row in _rows(shard)]
    return {
        f"shifts.{name}": {"value": value, "low": None, "high": None, "note": f"drawn on {counted(frames, 'frame')}"}
        for scores, frames in ((steps, len(is_labelled)), (of_labels, sum(is_labelled)))
        for name, value in scores.items()
    }


def _flagged_where_error_doubled(shards: Sequence[tuple[Job, Shard]]) -> Scores:
    """Give the share that each flag catches of the shifted frames with at least twice their error as recorded."""
    clean = {job.name: shard for job, shard in shards if job.severity == 0}
    frames, flags = 0, dict.fromkeys(("novelty", "expected_error", "either"), 0)
    for job, shard in (pair for pair in shards if pair[0].severity):
        for before, after in zip(_rows(clean[job.name]), _rows(shard), strict=True):
            old, new = (float(row["true_error"] or 0) for row in (before, after))
            if new > 0 and new >= 2 * old:
                strange, risky = after["ood_flagged"] == "1", after["risk_flagged"] == "1"
                frames += 1
                for name, is_flagged in zip(flags, (strange, risky, strange or risky), strict=True):
                    flags[name] += is_flagged
    return {name: count / frames for name, count in flags.items() if frames}


def _rows(shard: Shard) -> Iterator[dict[str, str]]:
    with ZipFile(shard.path) as archive, archive.open(ROWS) as rows:
        yield from csv.DictReader(io.TextIOWrapper(rows, encoding="utf-8", newline=""))


def _change(before: Mapping[str, Any], after: Mapping[str, Any], score: str) -> float | None:
    old, new = value_of(before, score), value_of(after, score)
    return None if old is None or new is None else new - old


def _brief(group: Mapping[str, Any], severity: int) -> dict[str, Any]:
    scores = {
        name: score
        for name, score in group["scores"].items()
        if name in _SCORES_BY_SEVERITY or metric(name).table in _TABLES_BY_SEVERITY
    }
    return {"severity": severity, "frames": sum(group["frames"].values()), "scores": scores}
