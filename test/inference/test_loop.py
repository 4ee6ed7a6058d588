import numpy as np
import pytest

from bnn_perception.inference.loop import FrameLoop, State
from bnn_perception.inference.parameters import LoopParameters
from support.scenes import frame_of, road


def states(stream, frames):
    return [stream.process(frame_of(rgb, index, "")).state for index, rgb in enumerate(frames)]


@pytest.mark.parametrize("colour", [0, 255, (0, 135, 0)])
def test_a_flat_picture_is_blank(perception, colour):
    assert states(FrameLoop(perception), [np.full((96, 128, 3), colour, np.uint8), road()]) == [State.BLANK, State.OK]


def test_a_repeated_picture_is_frozen_until_it_changes(perception):
    assert states(FrameLoop(perception), [road()] * 5 + [road(1)]) == [State.OK] * 4 + [State.FROZEN, State.OK]


def test_resampling_follows_the_stamp_not_the_frame_count(perception):
    stream = FrameLoop(perception, LoopParameters(resample=True))
    first, second, again = (stream.process(frame_of(road(), s, "")).prediction.steering for s in (5, 6, 5))
    assert first.mean == again.mean != second.mean
