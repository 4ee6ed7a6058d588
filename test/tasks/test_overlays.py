import dataclasses

import numpy as np
import pytest

from bnn_perception.answers import Detection
from bnn_perception.inference.prediction import Detections, ReportedObject
from bnn_perception.messages.legend import RED
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.tasks import Tasks
from support.scenes import frame_of, road


def result_of(perception, rgb):
    return FrameLoop(perception).process(frame_of(rgb, 0, ""))


@pytest.mark.parametrize(("size", "expected"), [((720, 1280), (180, 320)), ((2, 2), (320, 320)), ((3000, 3), (640, 1))])
def test_overlays_fit_the_limit_and_leave_the_frame_alone(perception, size, expected):
    result = result_of(perception, np.full((*size, 3), 90, np.uint8))
    for name in Tasks(perception.manifest).overlays:
        height = expected[0] + Tasks(perception.manifest).key_height(expected[1])
        assert Tasks(perception.manifest).draw(name, result, width=320).shape == (height, expected[1], 3)
    assert (result.rgb == 90).all()


def test_a_model_that_only_steers_has_an_overlay_with_its_gauge(perception):
    result, tasks = result_of(perception, road()), Tasks(perception.manifest.model_copy(update={"segmentation": None}))
    assert list(tasks.overlays) == ["steering", "novelty"]

    def needle(angle):
        steering = dataclasses.replace(result.prediction.steering, mean=angle)
        turned = dataclasses.replace(
            result,
            rgb=np.zeros((90, 400, 3), np.uint8),
            alarm=False,
            prediction=dataclasses.replace(result.prediction, steering=steering),
        )
        return np.flatnonzero((tasks.draw("steering", turned, width=400)[-4] == 255).all(axis=1)).mean()

    assert needle(0.1) < 180
    assert needle(-0.1) > 220


def test_a_colour_does_not_depend_on_the_rest_of_the_frame(perception):
    result = result_of(perception, road())
    novelty = result.prediction.novelty.copy()
    novelty[:, -8:] = 2
    hotter = dataclasses.replace(result, prediction=dataclasses.replace(result.prediction, novelty=novelty))
    before, after = (Tasks(perception.manifest).draw("novelty", each, width=128) for each in (result, hotter))
    np.testing.assert_array_equal(before[:, :100], after[:, :100])
    assert after[48, -8].sum() > before[48, -8].sum()


def test_the_error_overlay_is_bright_only_where_the_label_is_likely_wrong(perception):
    result = result_of(perception, road())
    chances = np.zeros_like(result.prediction.segmentation.error_probability)
    chances[:, -8:] = 1
    segmentation = dataclasses.replace(result.prediction.segmentation, error_probability=chances)
    prediction = dataclasses.replace(result.prediction, segmentation=segmentation)
    result = dataclasses.replace(result, prediction=prediction, alarm=False)
    picture = Tasks(perception.manifest).draw("error_probability", result, width=128)[:96]
    assert picture[:, :100].max() < 70
    assert picture[:, -8:, :2].min() > 180


@pytest.mark.parametrize("alarm", [False, True])
def test_the_alarm_frames_the_picture_in_red(perception, alarm):
    result = dataclasses.replace(result_of(perception, road()), alarm=alarm)
    assert (tuple(Tasks(perception.manifest).draw("segmentation", result, width=640)[40, 0]) == RED) == alarm


def objects_drawn(perception, boxes, objects):
    """The overlay of a black frame, at half its size."""
    result = result_of(perception, road())
    detections = Detections(tuple(boxes), np.zeros((2, 1, 1), np.float32), 0.0, False)
    prediction = dataclasses.replace(result.prediction, detections=detections, objects=tuple(objects))
    result = dataclasses.replace(result, rgb=np.zeros((400, 800, 3), np.uint8), prediction=prediction, alarm=False)
    return Tasks(perception.manifest).draw("objects", result, width=400)


def test_the_key_hides_nothing(perception):
    picture = objects_drawn(perception, [], [])
    assert not picture[:200].any()
    assert picture[200:].max() > 200


def test_their_boxes_are_thin_and_reported_ones_are_thick_and_named(perception):
    theirs, missed = Detection("car", 0.9, 40, 100, 100, 100), ReportedObject("car", 0.8, 400, 100, 100, 100, "missed")
    far_outside = Detection("car", 0.9, 1e12, 1e12, 1e12, 1e12)
    picture = objects_drawn(perception, [theirs, far_outside], [missed])
    assert np.flatnonzero(picture[75].any(axis=1)).tolist() == [20, 70, 199, 200, 201, 249, 250, 251]
    assert tuple(picture[75, 200]) == RED
    assert not picture[35:48, :190].any()
    assert picture[35:48, 200:280, 1].max() > 200
