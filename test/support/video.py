"""Drawn roads as H.264 or H.265, in files and in the messages of each transport."""

from fractions import Fraction

import av
import numpy as np
from rosbags.typesys import get_types_from_msg

from support.bags import PERIOD, ROS2, START, header
from support.scenes import scene

FFMPEG, FOXGLOVE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo"
_PACKET = "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
ROS2.register(get_types_from_msg(f"{_PACKET}bool is_bigendian\nuint8[] data", FFMPEG))
ROS2.register(
    get_types_from_msg("builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format", FOXGLOVE)
)
PICTURES = [scene(0.02 * index - 0.11, index)[0] for index in range(12)]


def nearest(rgb):
    """Which of the pictures this is."""
    gaps = [np.abs(rgb.astype(int) - picture).mean() for picture in PICTURES]
    assert min(gaps) < 7
    return int(np.argmin(gaps))


def _settings(codec, reordered):
    shared = f"keyint=4:min-keyint=4:scenecut=0:bframes={2 * reordered}:b-adapt=0:repeat-headers=1:open-gop=0"
    return {"x264-params": shared} if codec == "libx264" else {"x265-params": f"{shared}:log-level=none:pools=none"}


def packets(codec="libx264", reordered=False):
    """The picture's number and the bytes of each packet, in the order that they are sent."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 128, 96, "yuv420p", Fraction(1, 10)
    encoder.options = _settings(codec, reordered)
    frames = [av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in PICTURES]
    for number, frame in enumerate(frames):
        frame.pts = number
    return [
        (packet.pts, np.frombuffer(bytes(packet), np.uint8))
        for frame in (*frames, None)
        for packet in encoder.encode(frame)
    ]


def message(kind, name, number, data):
    stamped = header(START + number * PERIOD)
    if kind == FFMPEG:
        return ROS2.types[kind](stamped, 128, 96, name, number, 0, False, data)
    if kind == FOXGLOVE:
        return ROS2.types[kind](stamped.stamp, "lens", data, name)
    return ROS2.types[kind](stamped, name, data)


def write_video(path, container_format=None, codec="libx264", **options):
    with av.open(str(path), "w", format=container_format, options=options) as container:
        stream = container.add_stream(codec, rate=10, options=_settings(codec, True))
        stream.width, stream.height = 128, 96
        for rgb in (*PICTURES, None):
            container.mux(stream.encode(None if rgb is None else av.VideoFrame.from_ndarray(rgb, format="rgb24")))
    return path
