"""Bundles that listen, on bags that hold their answers."""

import numpy as np
import pytest

from bnn_perception import Detection
from bnn_perception.errors import ConfigError
from bnn_perception.sources import open_source
from support.browser import unfolded
from support.commands import here, read_rows
from support.monitors import TOPIC, answered, write_answered_drive
from support.scenes import save
from support.suites import evaluated, values, write_suite

SEED, FRAMES = 500, 8
DRIVE = {"path": "drive", "distribution": "in"}


def write_labelled(folder, kind, change, relabel=lambda labels: labels):
    """The labels are twice the camera's size."""
    write_answered_drive(folder / "drive", kind, FRAMES, seed=SEED, change=change)
    with open_source(folder / "drive") as source:
        for index, frame in enumerate(source.frames(source.camera("/cam/image"))):
            labels = relabel(answered(kind, SEED + index)[2]).astype(np.uint8)
            save(folder / "labels" / f"{frame.key}.png", labels.repeat(2, 0).repeat(2, 1))


def faulty_detector(index, boxes):
    """It misses the car in every other frame, and in the first sees one more in the sky."""
    return [] if index % 2 else [*boxes, Detection("car", 0.9, 40, 0, 32, 20)] if index == 0 else boxes


@pytest.fixture(scope="module")
def detector(tmp_path_factory, monitors):
    folder = tmp_path_factory.mktemp("detector")
    write_labelled(folder, "detections", faulty_detector, lambda labels: np.where(labels, 7, 3))
    entry = DRIVE | {"labels": {"folder": "labels", "classes": {"car": [7]}}}
    limits = [{"score": "objects.missed.reported", "min": 0.7}, {"score": "objects.detector.miss_rate", "max": 0.1}]
    return folder, entry, evaluated(write_suite(folder, entry, limits=limits), monitors("detections"), status=1)


def test_a_detectors_misses_and_their_reports_are_scored_and_gated(detector):
    summary = detector[2]
    assert {name: value for name, value in values(summary).items() if name.startswith("objects.")} == {
        "objects.detector.miss_rate": 0.5,
        "objects.missed.reported": 1,
        "objects.missed.false_per_frame": 0,
        "objects.doubted.empty": 1,
    }
    assert values(summary)["alarm.in.by_missed_objects"] == 0.5
    assert [check["passed"] for check in summary["checks"]] == [True, False]


def test_the_report_shows_the_objects_and_why_there_are_no_shifts(detector):
    with unfolded(detector[0] / "out/report.html") as page:
        assert "Their detector misses 50.0% of the labelled objects (4 of 8)." in page.inner_text("#answers")
        assert "4 of 4" in page.locator("#objects-scores tr", has_text="missed objects").first.inner_text()
        assert page.inner_text("#worst h3") == "Missed objects that were reported"
        assert page.locator("#worst img[alt=objects]").is_visible()
        assert "No shift can be drawn" in page.inner_text("body")


def test_check_allows_a_limit_on_each_score_that_was_computed_and_none_on_a_mask(detector, monitors, capsys):
    folder, entry, summary = detector
    limits = [{"score": score, "min": 0} for score in (*values(summary), "segmentation.miou")]
    suite = write_suite(folder, entry, limits=limits)
    assert here("evaluate", suite, "--model", monitors("detections"), "--check") == 2
    (refusal,) = (line for line in "".join(capsys.readouterr()).splitlines() if line.startswith("error"))
    assert refusal.endswith("segmentation.miou of all cannot be computed: the bundle does not segment.")


@pytest.mark.parametrize("flags", [["--check"], []])
def test_shifts_are_refused(detector, monitors, flags):
    with pytest.raises(ConfigError, match="a recorded answer would not change"):
        evaluated(write_suite(detector[0], DRIVE | {"shifts": {}}), monitors("detections"), *flags, out="shifted")


def test_their_recorded_masks_are_what_is_scored(tmp_path, monitors):
    write_labelled(tmp_path, "mask", lambda index, mask: None if index == 2 else mask[::-1] if index == 5 else mask)
    summary = evaluated(write_suite(tmp_path, DRIVE | {"labels": {"folder": "labels"}}), monitors("mask"))
    errors = [float(row["true_error"]) for row in read_rows(tmp_path / "out")]
    assert [error > 0.3 for error in errors] == [False] * 4 + [True] + [False] * 2
    assert values(summary)["risk.pearson"] > 0.9


def test_the_gate_fails_on_a_drive_in_which_their_node_falls_silent(tmp_path, monitors):
    write_answered_drive(tmp_path / "drive", "steering", 24, change=lambda index, angle: angle if index < 3 else None)
    entry = DRIVE | {"steering": {"topic": TOPIC, "field": "vector.z"}}
    suite = write_suite(tmp_path, entry, limits=[{"score": "steering.rmse", "max": 1e-6}])
    usable, rmse = evaluated(suite, monitors("steering"), status=1)["checks"]
    assert not usable["passed"]
    assert "could be decoded and have an answer" in usable["text"]
    assert rmse["passed"]
