"""Decoding `sensor_msgs/PointCloud2`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import InputError, one_line

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_FLOATS = {7: "f4", 8: "f8"}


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
