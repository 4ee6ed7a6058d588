"""A frame of 100x200, in which an object needs 100 pixels."""

from types import SimpleNamespace

import numpy as np
import pytest

from bnn_perception.answers import Detection
from bnn_perception.datasets.labels import VOID
from bnn_perception.inference.prediction import ReportedObject
from bnn_perception.metrics.histogram import Histogram, merged
from bnn_perception.metrics.objects import count_objects, count_unknown, object_notes, object_scores

CLASSES = ["background", "person", "vehicle"]


def labels():
    """A person of 30x30 at the top left, a vehicle that is too small to count, and void on the right."""
    image = np.zeros((100, 200), np.uint8)
    image[:30, :30], image[60:69, 60:71], image[:, 150:] = 1, 2, VOID
    return image


def prediction(theirs=(), **reports):
    objects = [ReportedObject("person", 0.9, *box, kind) for kind, boxes in reports.items() for box in boxes]
    boxes = [Detection(name, 0.9, *box) for name, *box in theirs]
    return SimpleNamespace(detections=SimpleNamespace(boxes=boxes), objects=objects)


@pytest.mark.parametrize(
    ("theirs", "missed"),
    [
        ([], 1),
        ([("person", 0, 0, 15, 30)], 0),
        ([("person", 0, 0, 14, 30)], 1),
        ([("person", -20, -20, 28, 50), ("person", 20, 0, 10, 30)], 0),
        ([("vehicle", 0, 0, 30, 30)], 1),
    ],
)
def test_an_object_is_missed_if_boxes_of_its_class_cover_under_half_of_it(theirs, missed):
    counts = count_objects(prediction(theirs), labels(), CLASSES)
    assert counts.objects == 1
    assert counts.missed == missed


@pytest.mark.parametrize(
    ("theirs", "report", "reported"),
    [
        ([], (20, 0, 60, 30), 1),
        ([], (21, 0, 60, 30), 0),
        ([("person", 0, 0, 12, 30)], (24, 0, 60, 30), 1),
        ([], (28, 0, 4, 4), 1),
        ([], (29, 0, 4, 4), 0),
        ([], (500, 0, 4, 4), 0),
    ],
)
def test_a_report_covers_a_third_of_what_is_uncovered_or_lies_half_within_the_object(theirs, report, reported):
    assert count_objects(prediction(theirs, missed=[report]), labels(), CLASSES).reported == reported


@pytest.mark.parametrize(
    ("box", "judged", "empty"),
    [
        ((27, 0, 30, 30), 1, 0),
        ((28, 0, 30, 30), 1, 1),
        ((60, 60, 11, 9), 1, 0),
        ((140, 0, 60, 30), 1, 1),
        ((160, 0, 30, 30), 0, 0),
    ],
)
def test_a_box_is_empty_if_under_a_tenth_of_its_labelled_pixels_are_of_any_class(box, judged, empty):
    assert count_objects(prediction(missed=[box]), labels(), CLASSES).false_reports == empty
    counts = count_objects(prediction(doubted=[box]), labels(), CLASSES)
    assert counts.doubted == judged
    assert counts.empty == empty
    assert counts.false_reports == 0


def test_only_unknown_objects_are_held_against_anomalies():
    anomalies = (labels() == 1).astype(np.uint8)
    anomalies[70:, 100:130] = 1
    reports = prediction(unknown=[(0, 0, 30, 30), (50, 0, 30, 30)], missed=[(100, 70, 30, 30)])
    assert count_unknown(reports, anomalies)._asdict() == {"objects": 2, "reported": 1, "false_reports": 1}


def test_a_box_of_either_class_covers_an_object_whose_label_they_share():
    assert count_objects(prediction([("vehicle", 0, 0, 30, 30)]), labels(), CLASSES, merged=[0, 1, 1]).missed == 0


def test_scores_pool_the_counts_of_all_frames_and_need_something_to_count():
    frames = [
        prediction([("person", 0, 0, 30, 30)], missed=[(50, 0, 9, 9)] * 3),
        prediction(missed=[(0, 0, 30, 30)]),
        prediction(),
        prediction(),
    ]
    total = merged({"detector": Histogram.single(1, *count_objects(each, labels(), CLASSES))} for each in frames)
    expected = {"detector.miss_rate": 3 / 4, "missed.reported": 1 / 3, "missed.false_per_frame": 3 / 4}
    assert object_scores(total) == pytest.approx(expected)
    assert object_notes(total)["missed.reported"] == "1 of 3"
