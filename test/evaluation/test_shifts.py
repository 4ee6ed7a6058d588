import cv2
import numpy as np
import pytest

from bnn_perception.evaluation.shifts import KINDS, SEVERITIES, shifted
from support.scenes import road, strange


@pytest.mark.parametrize("kind", KINDS)
def test_each_severity_goes_further_and_repeats(kind):
    rgb = cv2.resize(road() // 2 + strange() // 2, (320, 240))
    original = rgb.copy()
    frames = [shifted(rgb, kind, severity, frame=3) for severity in SEVERITIES]
    assert {(frame.shape, frame.dtype) for frame in frames} == {(rgb.shape, rgb.dtype)}
    assert (np.diff([0, *(np.abs(frame.astype(int) - rgb).mean() for frame in frames)]) > 0).all()
    np.testing.assert_array_equal(shifted(rgb, kind, 5, frame=3), frames[-1])
    np.testing.assert_array_equal(rgb, original)


def test_noise_moves_between_frames_and_dirt_does_not():
    assert (shifted(road(), "noise", 1, frame=0) != shifted(road(), "noise", 1, frame=1)).any()
    np.testing.assert_array_equal(*(shifted(road(), "dirty_lens", 3, frame=frame) for frame in (0, 1)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_single_pixel_can_be_shifted(kind):
    assert shifted(np.zeros((1, 1, 3), np.uint8), kind, 5, frame=0).shape == (1, 1, 3)
