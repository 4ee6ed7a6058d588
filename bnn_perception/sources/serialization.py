"""From a bag's records to messages, with types from the bag itself, from `.msg` files or from ROS."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import zstandard
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.sources.source import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    COMPRESSED_VIDEO,
    DETECTIONS,
    FFMPEG_PACKET,
    IMAGE,
)
from bnn_perception.sources.storage import Channel, Record, unpack

SERIALIZATIONS = ("cdr", "ros1")
_typestore = functools.cache(get_typestore)
_IDL_HEADING = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)


def standard_types(serialization: str) -> Typestore:
    return _typestore(Stores.ROS1_NOETIC if serialization == "ros1" else Stores.ROS2_HUMBLE)


def deserialize(record: Record, types: Typestore | None = None) -> Any:
    """Deserialise a message.

    Without `types`, it must be of one of ROS's standard types, which every distribution shares.
    """
    data, (_, type_name, serialization) = record.data, record.channel
    if serialization not in SERIALIZATIONS:
        raise FrameError(f"The message is serialized as {serialization!r}; only ROS messages can be read.")
    types = types or standard_types(serialization)
    try:
        if serialization == "ros1":
            # As in ROS 1 itself, bytes after the last field are ignored. The RealSense SDK writes four after an image.
            definition = types.get_msgdef(type_name)
            return definition.deserialize_ros1(data, 0, definition.cls, types)[0]
        if data.startswith(zstandard.FRAME_HEADER):
            data = unpack(data, "zstd")
        return types.deserialize_cdr(data, type_name)
    except Exception as error:  # rosbags reports bad bytes through asserts, struct and NumPy.
        raise FrameError(f"The bytes are not a valid {type_name}: {one_line(error)}.") from error


def _definition(fields: str, **parts: str) -> str:
    """Give a type's text as a bag would. Fields are separated by semicolons, and `parts` are of the same package."""
    used = (f"{'=' * 80}\nMSG: {{package}}/{name}\n{text}" for name, text in parts.items())
    return "\n".join([fields, *used]).replace("; ", "\n")


_PACKET = "std_msgs/Header header; int32 width; int32 height; string encoding; uint64 pts; uint8 flags"
_DETECTION = "std_msgs/Header header; ObjectHypothesisWithPose[] results; BoundingBox2D bbox"
DETECTIONS_DEFINITION = _definition(
    "std_msgs/Header header; Detection2D[] detections",
    Detection2D=f"{_DETECTION}; string id",
    ObjectHypothesisWithPose="ObjectHypothesis hypothesis; geometry_msgs/PoseWithCovariance pose",
    ObjectHypothesis="string class_id; float64 score",
    BoundingBox2D="Pose2D center; float64 size_x; float64 size_y",
    Pose2D="Point2D position; float64 theta",
    Point2D="float64 x; float64 y",
).format(package="vision_msgs")
"""That of Humble and later. Galactic's has other names, and the same bytes."""
_FOXY_DETECTIONS = _definition(
    "std_msgs/Header header; Detection2D[] detections",
    Detection2D=f"{_DETECTION}; sensor_msgs/Image source_img; bool is_tracking; string tracking_id",
    ObjectHypothesisWithPose="string id; float64 score; geometry_msgs/PoseWithCovariance pose",
    BoundingBox2D="geometry_msgs/Pose2D center; float64 size_x; float64 size_y",
)
_YOLO = _definition(
    "std_msgs/Header header; Detection[] detections",
    Detection="int32 class_id; string class_name; float64 score; string id; BoundingBox2D bbox; BoundingBox3D bbox3d; "
    "Mask mask; KeyPoint2D[] keypoints; KeyPoint3D[] keypoints3d; string keypoints3d_frame_id",
    BoundingBox2D="geometry_msgs/Pose2D center; Point2D size",
    BoundingBox3D="geometry_msgs/Pose center; geometry_msgs/Vector3 size; string frame_id",
    Mask="int32 height; int32 width; Point2D[] data",
    KeyPoint2D="int32 id; Point2D point; float64 score",
    KeyPoint3D="int32 id; geometry_msgs/Point point; float64 score",
    Point2D="float64 x; float64 y",
)
_UNCHANGING = (IMAGE, COMPRESSED_IMAGE, CAMERA_INFO, "nav_msgs/msg/Odometry", "tf2_msgs/msg/TFMessage")
"""Every distribution has the same fields in these, so a bag's own definitions are not needed."""
_KNOWN = {
    FFMPEG_PACKET: [
        _definition(f"{_PACKET}; bool is_bigendian; uint8[] data"),
        _definition(f"{_PACKET}; uint8[] data"),
    ],
    COMPRESSED_VIDEO: [_definition("builtin_interfaces/Time timestamp; string frame_id; uint8[] data; string format")],
    DETECTIONS: [DETECTIONS_DEFINITION, _FOXY_DETECTIONS],
    "yolo_msgs/msg/DetectionArray": [_YOLO],
    "yolov8_msgs/msg/DetectionArray": [_YOLO],
}
"""Each version of these types as it lies on the wire, for a bag that carries no definitions."""


def versions_of(channel: Channel, definition: str, bag: Path, msg_path: Sequence[Path]) -> list[Typestore]:
    """Give the types with which to try a channel's records, in order. `definition` is the bag's own, or empty."""
    if channel.type in _UNCHANGING:
        return [standard_types(channel.serialization)]
    texts, package = [definition], channel.type.split("/")[0]
    if channel.type in _KNOWN and not definition.strip() and not _msg_file(channel.type, msg_path):
        texts = [text.format(package=package) for text in _KNOWN[channel.type]]
    return [_types_for(channel, text, bag, msg_path) for text in texts]


def _types_for(channel: Channel, definition: str, bag: Path, msg_path: Sequence[Path]) -> Typestore:
    """Return the channel's type and all that it uses. The bag's `definition` comes first, then files, then ROS's."""
    standard = standard_types(channel.serialization).fielddefs
    known = _parsed(definition, channel.type, f"The definition of {channel.type} in {bag}")
    needed: dict[str, Any] = {}
    wanted = [channel.type]
    while wanted:
        if (name := wanted.pop()) in needed:
            continue
        if name not in known and (file := _msg_file(name, msg_path)):
            known |= _parsed(file.read_text(encoding="utf-8-sig", errors="replace"), name, str(file))
        if name not in known and name not in standard:
            raise InputError(
                f"{bag} does not define {name}, which {channel.topic} needs. "
                "Pass --msg-path with a folder that holds its .msg file."
            )
        needed[name] = known.get(name) or standard[name]
        for _, (kind, detail) in needed[name][1]:
            kind, detail = detail[0] if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (kind, detail)
            if kind == Nodetype.NAME:
                wanted.append(detail)
    types = get_typestore(Stores.EMPTY)
    try:
        types.register(needed)
    except Exception as error:  # rosbags turns the definitions into Python, which can fail in any way.
        raise InputError(f"The definition of {channel.type} for {bag} cannot be used: {one_line(error)}.") from error
    return types


def _parsed(text: str, name: str, origin: str) -> dict[str, Any]:
    try:
        if _IDL_HEADING.match(text):
            return {
                key: kind for part in _IDL_HEADING.split(text)[1:] for key, kind in get_types_from_idl(part).items()
            }
        return dict(get_types_from_msg(text, name)) if text.strip() else {}
    except TypesysError as error:
        raise InputError(f"{origin} cannot be parsed: {one_line(error)}.") from error


def _msg_file(name: str, folders: Sequence[Path]) -> Path | None:
    """`package/msg/Name.msg` anywhere below a folder, or else a loose `Name.msg` that no other package owns."""
    package, short = name.split("/")[0], name.split("/")[-1]
    found = [file for folder in folders for file in sorted(folder.resolve().rglob("*.msg")) if file.stem == short]
    owned = [file for file in found if package in (file.parent.name, file.parent.parent.name)]
    return next(iter(owned or [file for file in found if file.parent.name != "msg"]), None)
