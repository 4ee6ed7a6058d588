import pytest

from bnn_perception.evaluation.findings import findings, headlines

SOUND = {
    "risk.true_error": 0.08,
    "risk.expected_error": 0.08,
    "risk.mae": 0.02,
    "risk.bounded": 0.5,
    "risk.coverage": 0.92,
    "risk.drivable.coverage": 0.9,
    "shifts.doubled.expected_error": 0.99,
    "shifts.doubled.novelty": 0.8,
    "harm.familiar_and_right.flagged": 0.05,
}


def summary_of(scores, without_bound=0):
    facts = {"warnings": [], "frames_without_truth": {}, "frames_without_bound": {"Strange.": without_bound}}
    summary = {
        "groups": {
            "all": {
                "scores": {name: {"value": value} for name, value in scores.items()},
                "frames": {"in": 60, "out": 40},
            }
        },
        "bundle": {"false_alarm_rate": 0.05, "bound_confidence": 0.9},
        "settings": {"harmful_error": 0.15},
        "alarm_sources": ["novelty", "expected_error"],
        "inputs": {"drive": facts},
        "frames": 100,
        "frames_rejected": 0,
    }
    return summary | {name: {} for name in ("shifts", "unreadable", "comparison", "checks")}


def weak_points(scores, without_bound=0):
    return [finding.text for finding in findings(summary_of(scores, without_bound)) if not finding.good]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"risk.coverage": 0.6}, "claimed on 50.0% of labelled frames, and held on 60.0% of those"),
        ({"risk.drivable.coverage": 0.58}, "drivable area held on 58.0%"),
        ({"risk.drivable.coverage": 0.0}, "drivable area held on 0.0%"),
        ({"harm.familiar_and_right.flagged": 0.73}, "also flags 73.0%"),
    ],
)
def test_a_bound_that_fails_or_a_limit_that_flags_everything_is_a_weak_point(change, words):
    assert weak_points(SOUND) == []
    (text,) = weak_points(SOUND | change)
    assert words in text
    assert "bnn calibrate --labels" in text


def test_it_is_weak_to_withhold_the_bound_from_most_familiar_frames_but_not_from_strange_ones():
    assert weak_points(SOUND, without_bound=45) == []
    assert weak_points(SOUND, without_bound=90) == ["No error bound is claimed on 90 of 100 frames. Strange."]


def test_false_alarms_are_told_with_their_source():
    flags = {"alarm.in.flagged": 0.4, "alarm.in.by_novelty": 0.02, "alarm.in.by_expected_error": 0.39}
    (text,) = weak_points(SOUND | flags)
    assert "40.0% of frames in distribution are flagged (2.0% by novelty, 39.0% by expected error)" in text


def test_a_weak_point_gives_its_bar():
    (weak,) = (finding for finding in findings(summary_of(SOUND | {"risk.mae": 0.041})) if not finding.good)
    assert "Miss of the expected error should be at most 4%." in weak.bar


@pytest.mark.parametrize(
    ("sources", "share"),
    [(["novelty", "expected_error"], "62.5%"), (["novelty"], "25.0%"), (["expected_error"], "42.5%")],
)
def test_a_wrong_frame_counts_as_noticed_only_by_what_the_alarm_listens_to(sources, share):
    harm = {"harm.familiar_but_wrong.share": 0.3, "harm.familiar_but_wrong.flagged": 0.5}
    harm |= {"harm.strange_and_wrong.share": 0.1, "harm.strange_and_wrong.flagged": 0.2}
    noticed = headlines(summary_of(harm) | {"alarm_sources": sources})["Did the monitor notice?"]
    assert noticed == f"40.0% of labelled frames have over 15% of pixels wrong, and it flagged {share} of those."


def test_a_run_without_truth_or_a_baseline_claims_nothing():
    wrong, _, worse = headlines(summary_of({})).values()
    assert wrong.startswith("This run cannot say")
    assert worse.startswith("This run cannot say")
