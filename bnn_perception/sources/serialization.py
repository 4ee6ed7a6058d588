"""From a bag's records to messages."""

import functools
from typing import Any

import zstandard
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from bnn_perception.errors import FrameError, one_line
from bnn_perception.sources.storage.compression import unpack
from bnn_perception.sources.storage.record import Record

SERIALIZATIONS = ("cdr", "ros1")
_typestore = functools.cache(get_typestore)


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
