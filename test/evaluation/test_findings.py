import pytest

from bnn_perception.evaluation.findings import findings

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


def weak_points(scores, without_bound=0):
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
    summary |= {name: {} for name in ("shifts", "unreadable", "comparison")}
    return [check.text for check in findings(summary) if not check.passed]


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
