"""Cameras that are not plain 8-bit colour, and what is recorded beside them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bnn_perception.errors import BnnError, FrameError
from bnn_perception.sources import open_source
from bnn_perception.sources.images import decode_message
from support.bags import ROS1, START, camera_info, drive, raw, write_bag
from support.commands import here, read_rows
from support.scenes import road, save

GREY = road()[:, :, 1]


def mono16(values, encoding="mono16"):
    return raw(values, START, encoding=encoding, step=256, data=values.astype("<u2").view(np.uint8).ravel())


@pytest.mark.parametrize(("low", "high"), [(0, 1023), (0, 4095), (0, 16383), (29000, 29510)])
def test_a_stated_range_gives_the_picture_and_none_gives_a_message(tmp_path, low, high):
    values = np.rint(low + GREY / 255 * (high - low)).astype(np.uint16)
    save(tmp_path / "frames/1.png", values)
    for path in (write_bag(tmp_path / "bag", [("/cam", mono16(values))]), tmp_path / "frames"):
        with open_source(path) as source, pytest.raises(FrameError, match=f"{values.min()} to {values.max()}"):
            next(source.frames(source.camera())).decode()
        with open_source(path, f"{low}:{high}") as source:
            np.testing.assert_array_equal(next(source.frames(source.camera())).decode()[:, :, 0], GREY)


def test_the_range_reaches_the_node_and_the_evaluation(tmp_path, tiny):
    bag, flags = (
        write_bag(tmp_path / "bag", [("/cam", mono16(GREY * np.uint16(16)))]),
        ["--model", tiny, "--pixel-range"],
    )
    assert here("replay", bag, *flags, "0:4080", "--live", "--out", tmp_path / "live") == 0
    assert here("evaluate", "--in", bag, *flags, "0:4080", "--out", tmp_path / "scores") == 0
    assert read_rows(tmp_path / "live")[0]["ood_score"] == read_rows(tmp_path / "scores")[0]["ood_score"]
    with pytest.raises(BnnError, match="must be LOW:HIGH"):
        here("replay", bag, *flags, "4095:0", "--out", tmp_path / "none")


@pytest.mark.parametrize("step", [4, 12])
def test_nv24_is_decoded(step):
    data = bytes([81] * 8 + [90, 240] * 8)
    rgb = decode_message(SimpleNamespace(height=2, width=4, step=step, encoding="nv24", data=data, is_bigendian=0))
    assert np.abs(rgb.astype(int) - [255, 0, 0]).max() <= 2


@pytest.mark.parametrize(("topic", "encoding"), [("/aligned", "16UC1"), ("/sensor_0/Depth_0/image/data", "mono16")])
def test_beside_depth_the_colour_topic_needs_no_naming(tmp_path, topic, encoding):
    with open_source(write_bag(tmp_path / "bag", [(topic, mono16(GREY, encoding)), *drive(2)])) as source:
        assert source.camera().name == "/cam/image"


def test_bytes_after_a_ros_1_image_are_ignored(tmp_path, monkeypatch):
    serialize = ROS1.serialize_ros1
    monkeypatch.setattr(ROS1, "serialize_ros1", lambda *message: bytes(serialize(*message)) + bytes(4))
    with open_source(write_bag(tmp_path / "a.bag", drive(1, store=ROS1), "ros1")) as source:
        np.testing.assert_array_equal(next(source.frames(source.camera())).decode(), road())


@pytest.mark.parametrize(
    ("size", "is_named"), [({"height": 720, "width": 1280}, True), ({"height": 480, "width": 640}, False)]
)
def test_a_camera_info_of_another_shape_is_named_with_both_sizes(tmp_path, size, is_named):
    with open_source(
        write_bag(tmp_path / "bag", [("/cam/camera_info", replace(camera_info(0), **size)), *drive(2)])
    ) as source:
        for frame in source.frames(source.camera()):
            frame.decode()
    assert ["for 1280x720, but the images are 128x96" in text for text in source.warnings] == [True] * is_named
