"""The names of a camera's topics."""

from typing import NamedTuple

from rclpy.node import Node

from bnn_perception.sources.source import camera_info_topic


class CameraTopics(NamedTuple):
    image: str
    compressed: bool
    camera_info: str


def camera_topics(node: Node, transport: str) -> CameraTopics:
    """Resolve `image`, and derive the other names from it unless they have remappings of their own."""

    def own_remapping(name: str) -> str | None:
        resolved = str(node.resolve_topic_name(name))
        return resolved if resolved != node.resolve_topic_name(name, only_expand=True) else None

    image = str(node.resolve_topic_name("image"))
    compressed = transport == "compressed" or image.endswith("/compressed")
    if compressed:
        image = own_remapping("image/compressed") or f"{image.removesuffix('/compressed')}/compressed"
    return CameraTopics(image, compressed, own_remapping("camera_info") or camera_info_topic(image))
