import pytest

from bnn_perception.errors import FrameError
from bnn_perception.ros.perception.received import ReceivedImage
from support.probe import image
from support.scenes import road


def test_decoding_ahead_is_not_repeated_and_keeps_its_error_for_the_frames_turn():
    good, bad = ReceivedImage(image(road(), 1, encoding="bgr8")), ReceivedImage(image(road(), 1, step=8))
    good.decode_ahead()
    good.message = None
    assert (good.decode() == road()[:, :, ::-1]).all()
    bad.decode_ahead()
    with pytest.raises(FrameError, match="step"):
        bad.decode()
