import dataclasses

import numpy as np
import pytest

from bnn_perception import Perception
from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.inference.prediction import State
from bnn_perception.runtime.loop import FrameLoop
from support.commands import ROOT
from support.scenes import frame_of, road, strange


def states(stream, frames):
    return [stream.process(frame_of(rgb, index, "")).state for index, rgb in enumerate(frames)]


@pytest.mark.parametrize("colour", [0, 255, (0, 135, 0)])
def test_a_flat_picture_is_blank(perception, colour):
    assert states(FrameLoop(perception), [np.full((96, 128, 3), colour, np.uint8), road()]) == [State.BLANK, State.OK]


def test_a_repeated_picture_is_frozen_until_it_changes(perception):
    assert states(FrameLoop(perception), [road()] * 5 + [road(1)]) == [State.OK] * 4 + [State.FROZEN, State.OK]


def test_a_half_black_picture_is_blank_unless_that_half_is_ignored(perception, tiny):
    rgb = road()
    rgb[48:] = 0
    result = FrameLoop(perception).process(frame_of(rgb))
    assert result.state == State.BLANK
    assert "of the picture is black" in result.detail
    masked = Perception.load(tiny, device="cpu", ignore=rgb[:, :, 0] == 0)
    assert states(FrameLoop(masked), [rgb]) == [State.OK]


def test_a_restart_forgets_the_pictures_so_far(perception):
    loop, pictures = FrameLoop(perception), [road(seed) for seed in range(4)]
    assert states(loop, pictures * 2) == [State.OK] * 7 + [State.FROZEN]
    loop.restart()
    assert states(loop, pictures) == [State.OK] * 4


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
        FrameLoop.load(LoopParameters(model=model, device="cpu", alarm_on="expected_error"))


def test_by_default_the_alarm_rises_on_expected_error_alone_and_says_so(perception):
    result = FrameLoop(perception, LoopParameters(expected_error_limit=1e-9)).process(frame_of(road()))
    assert result.alarm
    assert result.flagged_by == ("expected_error",)


def test_by_default_a_bundle_without_a_limit_alarms_on_novelty():
    parameters = LoopParameters(model=str(ROOT / "test/released/v1/bundle"), device="cpu", samples=4)
    loop = FrameLoop.load(parameters)
    assert loop.alarm_sources == ("novelty",)
    assert loop.process(frame_of(strange())).flagged_by == ("novelty",)


def test_batches_give_what_single_frames_do_and_a_bad_frame_spoils_no_other(tiny, monkeypatch):
    perception = Perception.load(tiny, device="cpu", backend="torch")

    def broken():
        raise FrameError("broken")

    frames = [frame_of(strange(n) if n > 1 else road(n), n * 10**8) for n in range(9)]
    frames[4] = dataclasses.replace(frames[4], decode=broken)
    single = [result for _, result in FrameLoop(perception).process_all(frames)]
    perception.runtime.batch_size = 4
    sizes, batch = [], perception.batch
    monkeypatch.setattr(perception, "batch", lambda frames, *more: sizes.append(len(frames)) or batch(frames, *more))
    batched = [result for _, result in FrameLoop(perception).process_all(frames)]
    assert (sizes, str(batched.pop(4)), str(single.pop(4))) == ([4, 1, 1, 1, 1], "broken", "broken")
    assert [result.alarm for result in batched] == [result.alarm for result in single]
    assert [r.prediction.ood.score for r in batched] == pytest.approx(
        [r.prediction.ood.score for r in single], abs=1e-5
    )
