import numpy as np
import pytest

from bnn_perception.inference.stream import State, Stream
from support.scenes import road


def states(stream, frames):
    return [stream.process(rgb, stamp_ns=index, frame_id="").state for index, rgb in enumerate(frames)]


@pytest.mark.parametrize("colour", [0, 255, (0, 135, 0)])
def test_a_flat_picture_is_blank(perception, colour):
    assert states(Stream(perception), [np.full((96, 128, 3), colour, np.uint8), road()]) == [State.BLANK, State.OK]


def test_a_repeated_picture_is_frozen_until_it_changes(perception):
    assert states(Stream(perception), [road()] * 5 + [road(1)]) == [State.OK] * 4 + [State.FROZEN, State.OK]


def test_resampling_follows_the_stamp_not_the_frame_count(perception):
    stream = Stream(perception, resample=True)
    first, second, again = (stream.process(road(), stamp_ns=s, frame_id="").prediction.steering for s in (5, 6, 5))
    assert first.mean == again.mean != second.mean
