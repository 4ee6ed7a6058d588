import numpy as np
import pytest

from bnn_perception.errors import ConfigError
from bnn_perception.inference.loop import FrameLoop, State
from bnn_perception.inference.parameters import LoopParameters
from support.commands import ROOT
from support.scenes import frame_of, road, strange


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


@pytest.mark.parametrize(
    ("alarm_on", "alarms"), [("novelty", [True, False]), ("expected_error", [False, True]), ("either", [True, True])]
)
def test_the_alarm_follows_what_it_is_told_to(perception, alarm_on, alarms):
    """The limits are set so that the first frame is strange but right, and the second familiar but wrong."""
    for rgb, limit, expected in zip((strange(), road()), (0.99, 1e-9), alarms, strict=True):
        loop = FrameLoop(perception, LoopParameters(alarm_on=alarm_on, expected_error_limit=limit))
        result = loop.process(frame_of(rgb))
        assert (result.alarm, result.flagged, result.prediction.risk.limit) == (expected, expected, limit)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (str(ROOT / "test/released/v1/bundle"), "no limit for its expected error"),
        ("bnn_perception.examples.pilotnet:binned", "does not segment"),
        ("bnn_perception.examples.segnet:network", "until it is calibrated"),
    ],
)
def test_an_alarm_on_expected_error_that_could_never_rise_is_refused(model, message):
    with pytest.raises(ConfigError, match=message):
        FrameLoop.load(LoopParameters(model=model, device="cpu", alarm_on="either"))
