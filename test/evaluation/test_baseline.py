"""The comparison with a baseline, on made-up accumulators of twelve blocks of time."""

import json

import numpy as np
import pytest

from bnn_perception.errors import ConfigError
from bnn_perception.evaluation.findings import comparison_rows
from bnn_perception.evaluation.gate import Baseline, changes
from bnn_perception.evaluation.scores import packed, replicates
from bnn_perception.metrics.histogram import Histogram, merged

BLOCKS = np.linspace(0.3, 0.9, 12)
"""The blocks differ much more than the models do, as real footage does."""


def summary(blocks, score):
    def scores(accumulator):
        return {"mean": accumulator["sum"].totals()[1] / accumulator["sum"].totals()[0]}

    units = [{"sum": Histogram.single(1, value)} for value in blocks]
    entry = {"value": scores(merged(units))["mean"], "replicates": packed(replicates([units], scores)["mean"])}
    group = {"scores": {score: entry}, "resampled": {"segmentation": "12 blocks"}}
    named = {"name": "old", "sha256": "0"}
    fields = {"format_version": 1, "suite": named, "bundle": named, "settings": {"block_seconds": 10}}
    return json.loads(json.dumps(fields | {"groups": {"all": group, "in": group}}))


def outcome(change, score="segmentation.miou", spoil=lambda old: None):
    spoil(old := summary(BLOCKS, score))
    (row,) = changes(Baseline.model_validate(old), summary(BLOCKS + change, score), {})
    return row["outcome"]


def test_a_small_steady_change_is_clear_because_the_blocks_are_paired():
    wobble = np.resize([0.005, -0.005], 12)
    assert [outcome(change + wobble) for change in (-0.02, 0, 0.02)] == ["worse", "same", "better"]


def test_a_change_that_comes_from_which_blocks_were_recorded_does_not_fail():
    assert outcome(np.resize([0.1, -0.14], 12)) == "unclear"


def test_a_collapse_in_one_block_fails_although_many_resamplings_miss_it():
    assert outcome(-0.5 * np.eye(12)[11]) == "worse"


def test_each_class_is_compared():
    assert outcome(-0.25, "segmentation.iou.bicyclist") == "worse"


def test_a_baseline_that_cannot_be_paired_is_held_to_the_tolerance_alone():
    noisy = np.resize([0.1, -0.14], 12)
    assert outcome(noisy, spoil=lambda old: old["settings"].update(block_seconds=5)) == "worse"
    assert (
        outcome(noisy, spoil=lambda old: old["groups"]["all"]["scores"]["segmentation.miou"].pop("replicates"))
        == "worse"
    )


def test_a_baseline_whose_alarm_heard_only_novelty_is_compared_with_novelty():
    old, new = summary(BLOCKS, "alarm.in.flagged"), summary(BLOCKS + 0.1, "alarm.in.flagged")
    new["groups"]["all"]["scores"] |= summary(BLOCKS, "alarm.in.by_novelty")["groups"]["all"]["scores"]
    new["groups"]["in"] = new["groups"]["all"]
    outcomes = []
    for then in ("novelty", "either"):
        old["settings"]["alarm_on"], new["settings"]["alarm_on"] = then, "either"
        outcomes += [row["outcome"] for row in changes(Baseline.model_validate(old), new, {})]
    assert outcomes == ["same", "worse"]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (-0.005 + np.resize([0.001, -0.001], 12), "Worse, within tolerance"),
        (0.005 + np.resize([0.001, -0.001], 12), "Better, within tolerance"),
        (np.resize([0.02, -0.03], 12), "No clear change"),
        (np.resize([0.14, -0.1], 12), "Better, but perhaps by chance"),
    ],
)
def test_the_words_for_a_change_that_passes_agree_with_its_interval(change, verdict):
    old, new = (summary(blocks, "segmentation.miou") for blocks in (BLOCKS, BLOCKS + change))
    (row,) = comparison_rows({"comparison": {"scores": list(changes(Baseline.model_validate(old), new, {}))}})
    assert row.verdict == verdict
    assert row.tolerance == "±1 points"


def test_a_baseline_with_an_unknown_score_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps(summary(BLOCKS, "segmentation.moiu")))
    with pytest.raises(ConfigError, match=r"no score 'segmentation\.moiu'"):
        Baseline.read(tmp_path)
