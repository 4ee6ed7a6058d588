"""Real bags, written by rosbags, and camera messages to put in them."""

from pathlib import Path

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from support.scenes import road

ROS2, ROS1 = get_typestore(Stores.ROS2_HUMBLE), get_typestore(Stores.ROS1_NOETIC)
START = 1_700_000_000 * 10**9
PERIOD = 10**8
for name in (
    "Point2D",
    "Pose2D",
    "BoundingBox2D",
    "ObjectHypothesis",
    "ObjectHypothesisWithPose",
    "Detection2D",
    "Detection2DArray",
):
    text = (Path(__file__).parents[1] / f"stand_ins/stand_in_msgs/msg/{name}.msg").read_text()
    ROS2.register(get_types_from_msg(text, f"vision_msgs/msg/{name}"))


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


def mask(indices, stamp):
    """A mono8 mask of class indices."""
    return raw(indices.astype(np.uint8), stamp, encoding="mono8", step=indices.shape[1])


def detections(boxes, stamp):
    """A vision_msgs/Detection2DArray, from `Detection`s."""

    def make(name, *fields):
        return ROS2.types[name.replace("/", "_msgs/msg/")](*fields)

    origin = make("geometry/Pose", make("geometry/Point", 0, 0, 0), make("geometry/Quaternion", 0, 0, 0, 1))
    pose, found = make("geometry/PoseWithCovariance", origin, np.zeros(36)), []
    for box in boxes:
        centre = make("vision/Pose2D", make("vision/Point2D", box.x + box.width / 2, box.y + box.height / 2), 0)
        result = make(
            "vision/ObjectHypothesisWithPose", make("vision/ObjectHypothesis", box.name, box.probability), pose
        )
        outline = make("vision/BoundingBox2D", centre, box.width, box.height)
        found.append(make("vision/Detection2D", header(stamp), [result], outline, ""))
    return make("vision/Detection2DArray", header(stamp), found)


def steering(angle, stamp):
    """The angle's `field` is `vector.z`."""
    vector = ROS2.types["geometry_msgs/msg/Vector3"](0, 0, angle)
    return ROS2.types["geometry_msgs/msg/Vector3Stamped"](header(stamp), vector)


def write_answered_bag(path, images, answers, make=mask, topic="/their/answer", delay=0.03, storage="mcap"):
    """A camera at 10 Hz on /cam/image, and `make(answer, stamp)` logged `delay` seconds after each image.

    An answer that is None never comes. `delay` may be a list, with one for each image.
    """
    messages, times = [], []
    for index, (rgb, answer, late) in enumerate(zip(images, answers, np.broadcast_to(delay, len(images)), strict=True)):
        stamp = START + index * PERIOD
        messages.append(("/cam/image", raw(rgb, stamp)))
        times.append(stamp)
        if answer is not None:
            messages.append((topic, make(answer, stamp)))
            times.append(stamp + round(late * 1e9))
    order = np.argsort(times, kind="stable")
    return write_bag(path, [messages[index] for index in order], storage, times=sorted(times))


def drive(count, make=raw, store=ROS2, topic="/cam/image"):
    return [(topic, make(road(index), START + index * PERIOD, store)) for index in range(count)]


def write_bag(path, messages, storage="mcap", compression=None, together=1, times=None):
    """`messages` are (topic, message) pairs, logged `together` each tenth of a second, or else at `times`.

    `storage` may be `ros1`.
    """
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
            time = times[index] if times else START + index // together * PERIOD
            writer.write(connections[topic], time, serialize(message, message.__msgtype__))
    return path


def read_recording(path):
    """Messages by topic, decoded from nothing but the definitions that the bag carries."""
    found = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            found.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return found
