"""A picture is given as the encoder meant it, or is rejected. Nothing else is lost."""

import functools
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from bnn_perception.errors import FrameError
from bnn_perception.sources import open_source
from bnn_perception.sources.decoder import PacketDecoder
from support.bags import PERIOD, START, write_bag
from support.video import FOXGLOVE, message

COUNT = 40
WALL = cv2.resize(np.random.default_rng(0).integers(0, 255, (6, 24, 3), np.uint8), (192, 48))
STREAMS = {
    "plain": ("h264", "keyint=12:bframes=0"),
    "one reference": ("h264", "keyint=17:bframes=0:ref=1"),  # Its frame_num wraps just before each key frame.
    "B-frames": ("h264", "keyint=12:bframes=3:b-adapt=0"),
    "open GOP": ("h264", "keyint=12:bframes=3:b-adapt=0:open-gop=1"),
    "slices": ("h264", "keyint=12:bframes=3:b-adapt=0:slices=3"),
    "intra refresh": ("h264", "keyint=8:bframes=0:ref=1:intra-refresh=1"),
    "H.265": ("h265", "keyint=12:bframes=3:b-adapt=0:log-level=none:pools=none"),
    "VP9": ("vp9", ""),
}


@functools.cache
def encoded(stream):
    """The picture's number, the bytes and the key flag of each packet, in the order that they are sent."""
    name, settings = STREAMS[stream]
    encoder = av.CodecContext.create({"h264": "libx264", "h265": "libx265", "vp9": "libvpx-vp9"}[name], "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, "yuv420p", Fraction(1, 10)
    own = {f"x{name[1:]}-params": f"{settings}:scenecut=0:repeat-headers=1"}
    encoder.options = own if settings else {"g": "12", "lag-in-frames": "0", "deadline": "realtime"}
    frames = [av.VideoFrame.from_ndarray(WALL[:, 3 * n : 3 * n + 64].copy(), format="rgb24") for n in range(COUNT)]
    for number, frame in enumerate(frames):
        frame.pts = number
    return [(each.pts, bytes(each), each.is_keyframe) for frame in (*frames, None) for each in encoder.encode(frame)]


def messages(stream, packets):
    return [message(FOXGLOVE, STREAMS[stream][0], n, np.frombuffer(data, np.uint8)) for n, data, _ in packets]


def picture(decode):
    try:
        return decode().tobytes()
    except FrameError:
        return None


def decoded(stream, packets, is_live=True):
    """Each picture by its number, in the order of showing. It is None if rejected."""
    decoder, pictures = PacketDecoder(is_live=is_live), []
    for (number, *_), sent in zip(packets, messages(stream, packets), strict=True):
        pictures += decoder.feed(sent, number)
    pictures += decoder.flush()
    return {number: picture(decode) for number, decode in pictures}


def rejected(pictures):
    return [number for number, each in pictures.items() if each is None]


@pytest.mark.parametrize("is_live", [True, False])
@pytest.mark.parametrize("stream", STREAMS)
def test_after_any_loss_each_picture_is_right_or_rejected_and_the_stream_recovers(stream, is_live):
    sent = encoded(stream)
    clean = decoded(stream, sent, is_live)
    assert list(clean) == list(range(COUNT))
    assert rejected(clean) == []
    for lost in (5, 6, 7, 8, 11, 12, 13, 17):
        pictures = decoded(stream, sent[:lost] + sent[lost + 1 :], is_live)
        assert set(pictures) == set(clean) - {sent[lost][0]}
        assert [number for number, each in pictures.items() if each not in (None, clean[number])] == []
        keys = [number for number, _, is_key in sent[lost + 1 :] if is_key]
        assert max(rejected(pictures), default=0) < keys[stream == "intra refresh"]


def test_a_lost_picture_that_nothing_refers_to_costs_no_other():
    sent = encoded("B-frames")
    assert sent[3][0] == 1
    assert rejected(decoded("B-frames", sent[:3] + sent[4:])) == []


def test_a_camera_that_skips_a_frame_before_encoding_loses_nothing():
    late = [(number + 2 * (number > 6), data, is_key) for number, data, is_key in encoded("plain")]
    assert rejected(decoded("plain", late)) == []


def test_a_lost_slice_spoils_its_picture_and_those_that_follow():
    sent = list(encoded("slices"))
    assert sent[5][0] == 8
    sent[5] = 8, sent[5][1].rpartition(b"\0\0\1")[0], False
    assert set(rejected(decoded("slices", sent))) >= set(range(5, 12))


@pytest.mark.parametrize("stream", ["B-frames", "open GOP", "H.265"])
def test_a_live_stream_gives_no_burst_of_which_the_node_would_drop_all_but_one(stream):
    decoder = PacketDecoder()
    counts = [len(list(decoder.feed(sent, None))) for sent in messages(stream, encoded(stream))]
    assert counts == [0, 0] + [1] * (COUNT - 2)


def read(path):
    with open_source(path) as source:
        return [(frame.stamp_ns, picture(frame.decode)) for frame in source.frames(source.camera())], source.warnings


def test_a_bag_gives_the_damaged_frames_as_bad_ones_and_parameters_as_none(tmp_path):
    sent = list(encoded("plain"))
    del sent[8]
    cut = sent[0][1].index(b"\0\0\1\x65")
    sent[:1] = (0, sent[0][1][:cut], True), (0, sent[0][1][cut:], True)
    frames, _ = read(write_bag(tmp_path / "bag", [("/cam", each) for each in messages("plain", sent)]))
    assert len(frames) == COUNT - 1
    assert [stamp for stamp, each in frames if each is None] == [START + n * PERIOD for n in (9, 10, 11)]


def test_a_raw_stream_that_lacks_a_packet_gives_bad_frames_and_a_warning(tmp_path):
    (tmp_path / "a.h264").write_bytes(b"".join(data for number, data, _ in encoded("plain") if number != 8))
    frames, warnings = read(tmp_path / "a.h264")
    assert [index for index, (_, each) in enumerate(frames) if each is None] == [8, 9, 10]
    assert "damaged" in warnings[0]
