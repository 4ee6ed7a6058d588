import pytest

from bnn_perception.evaluation.suite.findings import findings

SOUND = {
    "risk.true_error": 0.08,
    "risk.expected_error": 0.08,
    "risk.mae": 0.02,
    "risk.coverage": 0.92,
    "risk.drivable.coverage": 0.9,
    "shifts.doubled.expected_error": 0.99,
    "shifts.doubled.novelty": 0.8,
    "harm.familiar_and_right.flagged": 0.05,
}


def weak_points(scores):
    summary = {
        "groups": {"all": {"scores": {name: {"value": value} for name, value in scores.items()}}},
        "bundle": {"false_alarm_rate": 0.05, "bound_confidence": 0.9},
        "settings": {"alarm_on": "novelty", "harmful_error": 0.15},
        "frames_rejected": 0,
    }
    summary |= {name: {} for name in ("shifts", "inputs", "unreadable", "comparison")}
    return [check.text for check in findings(summary) if not check.passed]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"risk.coverage": 0.6}, "held on 60.0% of frames"),
        ({"risk.drivable.coverage": 0.58}, "drivable area on 58.0%"),
        ({"risk.drivable.coverage": 0.0}, "drivable area on 0.0%"),
        ({"harm.familiar_and_right.flagged": 0.73}, "also flags 73.0%"),
    ],
)
def test_a_bound_that_fails_or_a_limit_that_flags_everything_is_a_weak_point(change, words):
    assert weak_points(SOUND) == []
    (text,) = weak_points(SOUND | change)
    assert words in text
    assert "bnn calibrate --labels" in text
