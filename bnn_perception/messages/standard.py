"""Fields of ROS's own message types. A field that is left out keeps its zero value."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.geometry import window

Fields = dict[str, Any]
Message = tuple[str, Callable[[], Fields]]
"""A topic below the node's name, and a way to build its message if anyone wants it."""

_ENCODINGS = {("uint8", 2): "mono8", ("uint8", 3): "rgb8", ("float32", 2): "32FC1"}


def time(nanoseconds: int) -> Fields:
    return {"sec": nanoseconds // 10**9, "nanosec": nanoseconds % 10**9}


def header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": time(stamp_ns), "frame_id": frame_id}


def image(header: Fields, pixels: NDArray[Any]) -> Fields:
    """mono8, rgb8 or 32FC1, by the array's type: little-endian, with no row padding."""
    data = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<")).view(np.uint8).reshape(-1)
    return {
        "header": header,
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": _ENCODINGS[pixels.dtype.name, pixels.ndim],
        "step": len(data) // pixels.shape[0],
        "data": data,
    }


def pixels(image: Any, dtype: str) -> NDArray[Any]:
    """Undo `image`, for a message with one channel."""
    return np.frombuffer(image.data, dtype).reshape(image.height, image.width)


def jpeg(header: Fields, data: bytes) -> Fields:
    return {"header": header, "format": "rgb8; jpeg compressed bgr8", "data": np.frombuffer(data, np.uint8)}


def recorded_image(header: Fields, message: Any) -> Fields:
    """Return an `Image` or `CompressedImage` from a bag, untouched but for its header."""
    names = ("format",) if hasattr(message, "format") else ("height", "width", "encoding", "is_bigendian", "step")
    return {"header": header, "data": message.data} | {name: getattr(message, name) for name in names}


def camera_info(header: Fields, source: Any) -> Fields:
    """Return a copy of a `CameraInfo`. ROS 1 spells the matrices in capitals."""
    matrices = {name: getattr(source, name if hasattr(source, name) else name.upper()) for name in "dkrp"}
    return {
        "header": header,
        **{name: getattr(source, name) for name in ("height", "width", "distortion_model", "binning_x", "binning_y")},
        **{name: np.array(values, np.float64) for name, values in matrices.items()},
        "roi": {name: getattr(source.roi, name) for name in ("x_offset", "y_offset", "height", "width", "do_rectify")},
    }


def scaled_camera_info(header: Fields, source: Any, height: int, width: int) -> Fields:
    """Return the calibration of the camera's image once resized, with any binning and region of interest folded in."""
    fields = camera_info(header, source)
    info = SimpleNamespace(
        **fields | {"roi": source.roi, "width": source.width or width, "height": source.height or height}
    )
    del fields["roi"]

    def resized(name: str) -> NDArray[np.float64]:
        left, top, *size = window(info, rectified=name == "p")
        across, down = width / size[0], height / size[1]
        # Pixel centres lie at whole coordinates, so the image's edge, which resizing keeps in place, is at -0.5.
        to_output = np.array([[across, 0, (0.5 - left) * across - 0.5], [0, down, (0.5 - top) * down - 0.5], [0, 0, 1]])
        return (to_output @ fields[name].reshape(3, -1)).reshape(-1)

    scaled = {name: resized(name) for name in "kp"}
    return fields | scaled | {"height": height, "width": width, "binning_x": 0, "binning_y": 0}


def recorded(message: Any) -> Fields:
    """Return the fields of a message from a bag, without what only ROS 1 allows: `seq`, and a slash before a frame."""
    fields: Fields = {}
    for name, value in vars(message).items():
        if name in ("frame_id", "child_frame_id"):
            fields[name] = value.lstrip("/")
        elif isinstance(value, list):
            fields[name] = [recorded(each) if dataclasses.is_dataclass(each) else each for each in value]
        elif name not in ("seq", "__msgtype__"):
            fields[name] = recorded(value) if dataclasses.is_dataclass(value) else value
    return fields


def odometry_transform(odometry: Fields) -> Fields:
    """Return the `tf2_msgs/TFMessage` that says the same as a `nav_msgs/Odometry`."""
    pose = odometry["pose"]["pose"]
    transform = {"translation": pose["position"], "rotation": pose["orientation"]}
    child = odometry["child_frame_id"] or "base_link"
    return {"transforms": [{"header": odometry["header"], "child_frame_id": child, "transform": transform}]}
