"""`report.html` of an evaluation. It shows a bounded share of a large suite; `summary.json` has all of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bnn_perception import tasks
from bnn_perception.evaluation import scores
from bnn_perception.evaluation.evaluator import SHOWN
from bnn_perception.evaluation.findings import comparison_rows, headlines
from bnn_perception.evaluation.scores import value_of
from bnn_perception.evaluation.shard import PicturedFrame, Shard
from bnn_perception.metrics import ranking, segmentation
from bnn_perception.metrics.objects import LEAST_AREA
from bnn_perception.metrics.table import HIGHER, LOWER, METRICS, metric, words
from bnn_perception.model.manifest import Description
from bnn_perception.reports import for_ci, plots
from bnn_perception.reports.page import render_page

_INPUTS, _TAGS, _LINES, _TIMELINES, _SNAPSHOTS = 50, 30, 60, 8, 120
_ARROWS = {HIGHER: "\N{NO-BREAK SPACE}↑", LOWER: "\N{NO-BREAK SPACE}↓"}
_FAMILIES = {"frames": "ood.frame", "pixels": "ood.pixel", "means": "mean", "unknown": "objects.unknown"}
_FAMILIES |= {"classes": "segmentation", "segmentation_errors": "segmentation", "steering_errors": "steering"}
"""Whose units of resampling a table names, where that is not the family of its own name."""


class _Cell(NamedTuple):
    value: str
    remarks: list[str]


class _Part(NamedTuple):
    """These are the rows of one group in one table, each with its cells by column."""

    group: str
    note: str
    rows: dict[str, dict[str, _Cell]]


class _Shown(NamedTuple):
    input: str
    pictured: PicturedFrame
    pictures: dict[str, bytes]


def render_files(summary: Mapping[str, Any], shards: Mapping[str, Shard], manifest: Description) -> dict[str, str]:
    """Give the text of each file that people or a CI system read, by its name."""
    report = render_report(summary, shards, manifest)
    return {"report.html": report, "junit.xml": for_ci.junit_xml(summary), "summary.md": for_ci.markdown(summary)}


def render_report(summary: Mapping[str, Any], shards: Mapping[str, Shard], manifest: Description) -> str:
    """`shards` are the plain passes, by input."""
    groups = summary["groups"]
    worst = sorted(shards, key=lambda name: -_misjudged(groups[f"input:{name}"]))
    listed, pictured = ([name for name in shards if name in worst[:count]] for count in (_INPUTS, _TIMELINES))
    tags = [name for name in groups if name.startswith("tag:")]
    names = [name for name in groups if ":" not in name] + tags[:_TAGS]
    names += [f"input:{name}" for name in listed if len(shards) > 1]
    shown, curves = {name: groups[name] for name in names}, groups["all"].get("curves", {})
    return render_page(
        "evaluate.html",
        summary=summary,
        manifest=manifest,
        tables=_tables(shown),
        plots={name: plots.draw_curves(curves, name) for name in ("ood.frame", "ood.pixel", "segmentation", "steering")}
        | {"shifts": plots.draw_severity(summary["shifts"]), "risk": plots.draw_risk(curves)},
        galleries=[(section, _worst(shards, key)) for kind in tasks.SHOWN for key, section in kind.sections.items()],
        timelines=[
            (name, shards[name], _snapshots(name, shards[name], _SNAPSHOTS // len(pictured))) for name in pictured
        ],
        listed=listed,
        tags_left_out=len(tags[_TAGS:]),
        lines=_LINES,
        words=words,
        changes=comparison_rows(summary),
        headlines=headlines(summary),
        method={
            "patch": segmentation.PATCH,
            "patch_accuracy": segmentation.PATCH_ACCURACY,
            "least_area": LEAST_AREA,
            "reviewed": ranking.REVIEWED,
            "replicates": scores.REPLICATES,
            "least_units": scores.LEAST_UNITS,
        },
    )


def _tables(groups: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Lay out every score where its `Metric` says. A column has an arrow if all its scores are better one way."""
    order = {name: rank for rank, name in enumerate(METRICS)}
    directions: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    parts: dict[str, list[_Part]] = defaultdict(list)
    for group_name, group in groups.items():
        rows: dict[str, dict[str, dict[str, _Cell]]] = defaultdict(lambda: defaultdict(dict))
        for name in sorted(group["scores"], key=lambda name: order.get(name, 0)):
            entry = metric(name)
            rows[entry.table][entry.row][entry.column] = _cell(name, group["scores"][name])
            directions[entry.table][entry.column].add(entry.better)
        for table, found in rows.items():
            note = group["resampled"].get(_FAMILIES.get(table, table), "")
            note += f", against {group['ood_against']}" if table == "frames" else ""
            # A side that only repeats rows of everything is left out.
            repeats = any(found.items() <= part.rows.items() for part in parts[table] if part.group == "all")
            if group_name not in ("in", "out") or not repeats:
                parts[table].append(_Part(group_name, note, found))
    return {
        table: {"columns": {name: name + _arrow(ways) for name, ways in columns.items()}, "parts": parts[table]}
        for table, columns in directions.items()
    }


def _arrow(directions: set[int]) -> str:
    return _ARROWS.get(min(directions), "") if len(directions) == 1 else ""


def _cell(name: str, score: Mapping[str, Any]) -> _Cell:
    shown = metric(name).shown
    interval = " to ".join(shown(score[end]) for end in ("low", "high") if score[end] is not None)
    return _Cell(shown(score["value"]), [remark for remark in (interval, score.get("note")) if remark])


def _misjudged(group: Mapping[str, Any]) -> float:
    """Return how far the alarm is from flagging all that is strange and nothing else."""
    familiar, strange = (value_of(group, f"alarm.{side}.flagged") for side in ("in", "out"))
    return max(familiar or 0, 0 if strange is None else 1 - strange)


def _numbered(shard: Shard, section: str) -> Sequence[tuple[int, PicturedFrame]]:
    return [
        (number, pictured) for number, pictured in enumerate(shard.index.pictured_frames) if pictured.section == section
    ]


def _worst(shards: Mapping[str, Shard], section: str) -> list[_Shown]:
    found = [(name, number, pictured) for name in shards for number, pictured in _numbered(shards[name], section)]
    found.sort(key=lambda each: -each[2].fault)
    return [_Shown(name, pictured, shards[name].pictures(number)) for name, number, pictured in found[:SHOWN]]


def _snapshots(name: str, shard: Shard, count: int) -> list[_Shown]:
    """Evenly spaced, the strangest, and the first of each alarm."""
    found = _numbered(shard, "timeline")
    strangest = max(range(len(found)), key=lambda index: found[index][1].fault)
    onsets = [index for index, (_, pictured) in enumerate(found) if pictured.is_onset]
    kept = {strangest, *onsets[:count], *np.linspace(0, len(found) - 1, count).round().astype(int).tolist()}
    return [_Shown(name, found[index][1], shard.pictures(found[index][0])) for index in sorted(kept)]
