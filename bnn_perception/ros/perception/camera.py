"""The names and the type of a camera's topics."""

from typing import NamedTuple

from rclpy.node import Node

from bnn_perception.inference.parameters import Transport
from bnn_perception.sources.source import COMPRESSED_IMAGE, COMPRESSED_VIDEO, FFMPEG_PACKET, IMAGE, camera_info_topic

_TYPES = {"raw": IMAGE, "ffmpeg": FFMPEG_PACKET, "foxglove": COMPRESSED_VIDEO}


class CameraTopics(NamedTuple):
    image: str
    type: str
    is_video: bool
    camera_info: str


def camera_topics(node: Node, transport: Transport) -> CameraTopics:
    """Resolve `image`, and derive the other names from it unless they have remappings of their own."""

    def own_remapping(name: str) -> str | None:
        resolved = str(node.resolve_topic_name(name))
        return resolved if resolved != node.resolve_topic_name(name, only_expand=True) else None

    image = str(node.resolve_topic_name("image"))
    if transport == "raw" and image.endswith("/compressed"):
        transport = "compressed"
    if transport in ("compressed", "ffmpeg"):  # These follow image_transport's names.
        image = own_remapping(f"image/{transport}") or f"{image.removesuffix(f'/{transport}')}/{transport}"
    kind, is_video = _TYPES.get(transport, COMPRESSED_IMAGE), transport not in ("raw", "compressed")
    return CameraTopics(image, kind, is_video, own_remapping("camera_info") or camera_info_topic(image))
