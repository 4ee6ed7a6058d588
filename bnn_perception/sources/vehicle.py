"""What a bag says about the vehicle beside its images: odometry and static transforms."""

import itertools
from collections.abc import Iterator
from typing import Any

from rosbags.typesys.store import Typestore

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.serialization import deserialize
from bnn_perception.sources.source import Source, Topic

ODOMETRY = "nav_msgs/msg/Odometry"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"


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


def read_messages(source: Source, topic: Topic, types: Typestore | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each message of a bag's topic, with the time of its recording. Damaged ones are left out with a warning."""
    assert isinstance(source, Bag)
    for record in source.records({topic.name}):
        try:
            yield record.time_ns, deserialize(record, types)
        except FrameError:
            source.warn(f"Some messages on {topic.name} in {source.path} are damaged, and were left out.")


def static_transforms(source: Source) -> list[Any]:
    """Return the newest `geometry_msgs/TransformStamped` on /tf_static for each child frame."""
    topics = [topic for topic in topics_of_type(source, TF_MESSAGE) if topic.name.split("/")[-1] == "tf_static"]
    messages = (message for topic in topics for _, message in read_messages(source, topic))
    return list(
        {entry.child_frame_id.lstrip("/"): entry for message in messages for entry in message.transforms}.values()
    )


def first_transforms(source: Source) -> list[Any]:
    """Give the transforms that /tf begins with, since some drivers publish a fixed camera's there."""
    topics = [topic for topic in topics_of_type(source, TF_MESSAGE) if topic.name.split("/")[-1] == "tf"]
    messages = (message for topic in topics for _, message in itertools.islice(read_messages(source, topic), 1000))
    return [entry for message in messages for entry in message.transforms]
