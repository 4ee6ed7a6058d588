"""`report.html` of an evaluation. It shows a bounded share of a large suite; `summary.json` has all of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bnn_perception.evaluation import evaluator, scores
from bnn_perception.evaluation.metrics import ranking, segmentation
from bnn_perception.evaluation.metrics.table import words
from bnn_perception.evaluation.scores import value_of
from bnn_perception.evaluation.shard import PicturedFrame, Shard
from bnn_perception.model.manifest import Description
from bnn_perception.reports import for_ci, plots, tables
from bnn_perception.reports.page import render_page

_INPUTS, _TAGS, _LINES, _TIMELINES, _SNAPSHOTS = 50, 30, 60, 8, 120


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
    classes = [entry.name for entry in manifest.segmentation.classes] if manifest.segmentation else []
    shown, curves = {name: groups[name] for name in names}, groups["all"].get("curves", {})
    return render_page(
        "evaluate.html",
        summary=summary,
        manifest=manifest,
        tables={key: (table, table.parts(shown)) for key, table in tables.tables(classes).items()},
        plots={name: plots.draw_curves(curves, name) for name in ("ood.frame", "ood.pixel", "segmentation", "steering")}
        | {"shifts": plots.draw_severity(summary["shifts"]), "risk": plots.draw_risk(curves)},
        galleries=[(section, _worst(shards, key)) for key, section in evaluator.SECTIONS.items()],
        timelines=[
            (name, shards[name], _snapshots(name, shards[name], _SNAPSHOTS // len(pictured))) for name in pictured
        ],
        listed=listed,
        tags_left_out=len(tags[_TAGS:]),
        lines=_LINES,
        words=words,
        changes=tables.comparison_rows(summary),
        method={
            "patch": segmentation.PATCH,
            "patch_accuracy": segmentation.PATCH_ACCURACY,
            "reviewed": ranking.REVIEWED,
            "replicates": scores.REPLICATES,
            "least_units": scores.LEAST_UNITS,
        },
    )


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
    return [
        _Shown(name, pictured, shards[name].pictures(number)) for name, number, pictured in found[: evaluator.SHOWN]
    ]


def _snapshots(name: str, shard: Shard, count: int) -> list[_Shown]:
    """Evenly spaced, the strangest, and the first of each alarm."""
    found = _numbered(shard, "timeline")
    strangest = max(range(len(found)), key=lambda index: found[index][1].fault)
    onsets = [index for index, (_, pictured) in enumerate(found) if pictured.is_onset]
    kept = {strangest, *onsets[:count], *np.linspace(0, len(found) - 1, count).round().astype(int).tolist()}
    return [_Shown(name, found[index][1], shard.pictures(found[index][0])) for index in sorted(kept)]
