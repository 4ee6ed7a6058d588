"""Real bags, written by rosbags, and camera messages to put in them."""

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from support.scenes import road

ROS2, ROS1 = get_typestore(Stores.ROS2_HUMBLE), get_typestore(Stores.ROS1_NOETIC)
START = 1_700_000_000 * 10**9
PERIOD = 10**8


def header(stamp, store=ROS2):
    time = store.types["builtin_interfaces/msg/Time"](stamp // 10**9, stamp % 10**9)
    return store.types["std_msgs/msg/Header"](**({"seq": 0} if store is ROS1 else {}), stamp=time, frame_id="lens")


def raw(rgb, stamp, store=ROS2, **changes):
    height, width = rgb.shape[:2]
    fields = {"height": height, "width": width, "encoding": "rgb8", "is_bigendian": 0, "step": 3 * width}
    return store.types["sensor_msgs/msg/Image"](header(stamp, store), **(fields | {"data": rgb.ravel()} | changes))


def png(rgb, stamp, store=ROS2):
    data = cv2.imencode(".png", rgb[:, :, ::-1])[1].ravel()
    return store.types["sensor_msgs/msg/CompressedImage"](header(stamp, store), "bgr8; png compressed bgr8", data)


def camera_info(stamp, store=ROS2):
    k = np.array([100, 0, 63.5, 0, 100, 47.5, 0, 0, 1], float)
    p = np.array([100, 0, 63.5, 0, 0, 100, 47.5, 0, 0, 0, 1, 0], float)
    roi = store.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    return store.types["sensor_msgs/msg/CameraInfo"](
        header(stamp, store), 96, 128, "plumb_bob", np.zeros(5), k, np.eye(3).ravel(), p, 0, 0, roi
    )


def drive(count, make=raw, store=ROS2, topic="/cam/image"):
    return [(topic, make(road(index), START + index * PERIOD, store)) for index in range(count)]


def write_bag(path, messages, storage="mcap", compression=None, together=1):
    """`messages` are (topic, message) pairs, logged `together` each tenth of a second. `storage` may be `ros1`."""
    if storage == "ros1":
        store, serialize, writer = ROS1, ROS1.serialize_ros1, rosbag1.Writer(path)
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    else:
        store, serialize = ROS2, ROS2.serialize_cdr
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for index, (topic, message) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(
                connections[topic], START + index // together * PERIOD, serialize(message, message.__msgtype__)
            )
    return path


def read_recording(path):
    """Messages by topic, decoded from nothing but the definitions that the bag carries."""
    found = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            found.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return found
