"""What a vehicle reports beside its images: odometry, transforms and point clouds."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.source import Source, Topic

ODOMETRY = "nav_msgs/msg/Odometry"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_FLOATS = {7: "f4", 8: "f8"}


def topics_of_type(source: Source, type_name: str, name: str | None = None) -> list[Topic]:
    """Return the topics of this type that have messages.

    If `name` is given, it must be among them and is the only one.
    """
    topics = [topic for topic in source.topics if topic.type == type_name and topic.count]
    if name is None:
        return topics
    if not (named := [topic for topic in topics if topic.name.lstrip("/") == name.lstrip("/")]):
        others = ", ".join(topic.name for topic in topics) or "none"
        raise InputError(f"{source.path} has no {type_name} on {name}. Its topics of that type: {others}.")
    return named


def static_transforms(source: Source) -> list[Any]:
    """Return the newest `geometry_msgs/TransformStamped` on /tf_static for each child frame."""
    topics = [topic for topic in topics_of_type(source, TF_MESSAGE) if topic.name.split("/")[-1] == "tf_static"]
    messages = (message for topic in topics for _, message in source.messages(topic))
    return list(
        {entry.child_frame_id.lstrip("/"): entry for message in messages for entry in message.transforms}.values()
    )


def first_transforms(source: Source) -> list[Any]:
    """Give the transforms that /tf begins with, since some drivers publish a fixed camera's there."""
    topics = [topic for topic in topics_of_type(source, TF_MESSAGE) if topic.name.split("/")[-1] == "tf"]
    messages = (message for topic in topics for _, message in itertools.islice(source.messages(topic), 1000))
    return [entry for message in messages for entry in message.transforms]


def decode_cloud(message: Any) -> NDArray[np.float64]:
    """Give the finite points as `N x 3` metres, in the cloud's frame."""
    fields = {field.name: field for field in message.fields if field.datatype in _FLOATS}
    if not fields.keys() >= {"x", "y", "z"}:
        raise InputError("The point cloud has no floating-point fields x, y and z.")
    if not message.height * message.width:
        return np.zeros((0, 3))
    order, shape, strides = (
        ">" if message.is_bigendian else "<",
        (message.height, message.width),
        (message.row_step, message.point_step),
    )
    if message.height * message.width * message.point_step > len(message.data) or not message.point_step:
        raise InputError("The point cloud's data are shorter than its size.")
    try:
        axes = [
            np.ndarray(shape, order + _FLOATS[fields[name].datatype], message.data, fields[name].offset, strides)
            for name in "xyz"
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"The point cloud's fields do not fit its data: {one_line(error)}.") from error
    points = np.stack(axes, axis=-1).reshape(-1, 3).astype(np.float64)
    return points[np.isfinite(points).all(axis=1)]
