"""Video in bags and in files, and the recordings that imitate what cameras and tools write."""

import sqlite3
from contextlib import closing

import av
import cv2
import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources import open_source
from bnn_perception.sources.source import COMPRESSED_IMAGE
from support import bags
from support.bags import PERIOD, START, header, write_bag
from support.video import FFMPEG, FOXGLOVE, message, nearest, packets, write_video


def read(path, pixel_range=""):
    with open_source(path, pixel_range) as source:
        return list(source.frames(source.camera())), source.warnings


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize(
    ("kind", "codec", "name"),
    [
        (COMPRESSED_IMAGE, "libx264", "h264"),
        (FOXGLOVE, "libx265", "h265"),
        (FFMPEG, "libx264", "h264_nvenc"),
        (FFMPEG, "libx265", "hevc;yuv420p;bgr8;bgr8"),
    ],
)
def test_each_frame_has_its_own_stamp_from_the_first_key_frame_on(tmp_path, kind, codec, name, reordered):
    messages = [("/cam", message(kind, name, *packet)) for packet in packets(codec, reordered)]
    for start, first in ((0, 0), (1, 4)):
        frames, warnings = read(write_bag(tmp_path / str(start), messages[start:]))
        assert [(nearest(f.decode()), f.stamp_ns) for f in frames] == [
            (n, START + n * PERIOD) for n in range(first, 12)
        ]
        assert [f.time_ns for f in frames] == sorted({f.time_ns for f in frames})
        assert [text.split()[0] for text in warnings] == ["3"] * start


@pytest.mark.parametrize("is_defined", [True, False])
def test_the_older_ffmpeg_packet_is_read_whether_or_not_the_bag_defines_it(tmp_path, monkeypatch, is_defined):
    store = get_typestore(Stores.ROS2_HUMBLE)
    fields = "std_msgs/Header header\nint32 img_width\nint32 img_height\nstring encoding\n"
    fields += "uint64 pts\nuint8 flags\nuint8[] data"
    store.register(get_types_from_msg(fields, FFMPEG))
    monkeypatch.setattr(bags, "ROS2", store)
    messages = [
        ("/cam", store.types[FFMPEG](header(n, store), 128, 96, "libx264", n, 0, data)) for n, data in packets()
    ]
    bag = write_bag(tmp_path / "bag", messages, "sqlite3")
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.executescript("" if is_defined else "DROP TABLE message_definitions")
    assert [nearest(frame.decode()) for frame in read(bag)[0]] == list(range(12))


def test_a_broken_packet_is_a_bad_frame_and_no_key_frame_is_an_error(tmp_path):
    sent = packets()
    sent[7] = 7, np.frombuffer(b"broken", np.uint8)
    frames, _ = read(write_bag(tmp_path / "one", [("/cam", message(FOXGLOVE, "h264", *packet)) for packet in sent]))
    with pytest.raises(FrameError, match="damaged"):
        frames[7].decode()
    assert [nearest(frame.decode()) for frame in frames[8:]] == [8, 9, 10, 11]
    with pytest.raises(InputError, match="no key frame"):
        read(write_bag(tmp_path / "none", [("/cam", message(FOXGLOVE, "h264", *packet)) for packet in sent[1:4]]))


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("a.h264", "h264", "libx264"),
        ("a.265", "hevc", "libx265"),
        ("a.m2ts", "mpegts", "libx264"),
        ("no: suffix", "mp4", "libx264"),
    ],
)
def test_the_decoder_says_what_is_a_video(tmp_path, name, container, codec):
    frames, warnings = read(write_video(tmp_path / "made", container, codec).rename(tmp_path / name))
    assert ([nearest(frame.decode()) for frame in frames], warnings) == (list(range(12)), [])
    assert [frame.stamp_ns for frame in frames] == [n * PERIOD for n in range(12)]


@pytest.mark.parametrize(
    ("name", "text"), [("notes.txt", "hello\n" * 500), ("list.mp4", "ffconcat version 1.0\nfile a.mp4\n")]
)
def test_text_and_playlists_are_no_video(tmp_path, name, text):
    write_video(tmp_path / "a.mp4")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="is not a bag"):
        open_source(tmp_path / name)


def test_a_header_that_overstates_the_frames_is_no_cause_for_a_warning(tmp_path):
    data = bytearray(write_video(tmp_path / "a.avi").read_bytes())
    for mark, offset in ((b"avih", 24), (b"strh", 40)):
        data[data.index(mark) + offset] = 40
    (tmp_path / "a.avi").write_bytes(data)
    with av.open(str(tmp_path / "a.avi")) as container:
        assert container.streams.video[0].frames == 40
    frames, warnings = read(tmp_path / "a.avi")
    assert (len(frames), warnings) == (12, [])


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_still_warns(tmp_path, name, options):
    data = write_video(tmp_path / name, **options).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 6 // 10])
    frames, warnings = read(tmp_path / name)
    assert 0 < len(frames) < 12
    assert "cut short" in warnings[0]


@pytest.mark.parametrize(
    "name", ["h264_ffmpeg", "h264_foxglove", "h264_isaac", "camera.h264", "camera.m2ts", "realsense_sdk.bag"]
)
def test_each_case_gives_the_clean_frames(data, name):
    (found, warnings), (clean, _) = read(data / "cases" / name), read(data / "cases/clean")
    assert (len(found), warnings) == (12, [])
    assert max(np.abs(a.decode().astype(int) - b.decode()).mean() for a, b in zip(found, clean, strict=True)) < 4


@pytest.mark.parametrize(("name", "stated"), [("mono16_12bit", "0:4095"), ("mono16_thermal", "7900:8155")])
def test_a_narrow_range_needs_stating_and_then_gives_the_grey_picture(data, name, stated):
    with pytest.raises(FrameError, match=r"use only \d+ to \d+.*--pixel-range"):
        read(data / "cases" / name)[0][0].decode()
    grey = cv2.cvtColor(read(data / "cases/clean")[0][0].decode(), cv2.COLOR_RGB2GRAY)
    assert np.abs(read(data / "cases" / name, stated)[0][0].decode()[:, :, 0].astype(int) - grey).max() <= 2
