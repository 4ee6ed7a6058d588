import pytest

from bnn_perception.errors import FrameError
from bnn_perception.ros.perception.threads import ReceivedImage
from bnn_perception.sources.images import decode_message
from support.probe import image
from support.scenes import road


def test_decoding_ahead_is_not_repeated_and_keeps_its_error_for_the_frames_turn():
    decoded = []

    def received(message):
        return ReceivedImage((1, "camera"), lambda: decoded.append(message) or decode_message(message))

    good, bad = received(image(road(), 1, encoding="bgr8")), received(image(road(), 1, step=8))
    good.decode_ahead()
    assert len(decoded) == 1
    assert (good.decode() == road()[:, :, ::-1]).all()
    assert len(decoded) == 1
    bad.decode_ahead()
    with pytest.raises(FrameError, match="step"):
        bad.decode()
