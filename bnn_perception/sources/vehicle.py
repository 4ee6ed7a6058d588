"""What a bag says about the vehicle beside its images: odometry and static transforms."""

import itertools
from typing import Any

from bnn_perception.errors import InputError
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
