"""Hearing everything that a perception node publishes, and sorting it by frame."""

import functools
from collections import deque
from typing import Any

from rclpy.node import Node
from rclpy.serialization import deserialize_message

from bnn_perception.errors import RosError
from bnn_perception.inference.loop import State
from bnn_perception.inference.parameters import NODE_NAME
from bnn_perception.replay.engine import Serialized
from bnn_perception.ros.common.convert import message_class
from bnn_perception.sources.source import CAMERA_INFO, stamp_ns

_DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
_DEPTH = 100


class Listener:
    def __init__(self, node: Node, types: dict[str, str]) -> None:
        self.diagnostics: dict[str, str] = {}
        """The values of the node's latest diagnostic."""
        self._types = types
        self._heard: list[Serialized] = []
        self._results: dict[str, deque[Any]] = {
            topic: deque()
            for topic, kind in types.items()
            if kind != CAMERA_INFO and topic != "markers" and not topic.startswith("overlay/")
        }
        for topic, kind in types.items():
            hear = functools.partial(self._hear, topic)
            node.create_subscription(message_class(kind), f"/{NODE_NAME}/{topic}", hear, _DEPTH, raw=True)
        node.create_subscription(message_class(_DIAGNOSTICS), "/diagnostics", self._hear_diagnostics, _DEPTH, raw=True)

    def connected(self) -> bool:
        """Tell whether the node is active and knows of every subscription. Until then it would skip some topics."""
        subscribed = set(self.diagnostics.get("subscribed", "").split())
        return self.diagnostics.get("active") == "True" and subscribed >= self._types.keys()

    def take_frame(self) -> dict[str, Any] | None:
        """Return the messages of the next frame by topic, once all are here. A bad frame has only its status."""
        if not self._results["status"]:
            return None
        status = self._results["status"][0]
        topics = ["status"] if status.state in (State.REJECTED, State.FAILED) else list(self._results)
        if not all(self._results[topic] for topic in topics):
            return None
        messages = {topic: self._results[topic].popleft() for topic in topics}
        if lost := [topic for topic in topics if stamp_ns(messages[topic].header) != stamp_ns(status.header)]:
            raise RosError(f"A message on {lost[0]} was lost on its way from the node. Try a lower --speed.")
        return messages

    def take_serialized(self) -> list[Serialized]:
        """Everything heard since the last call, as it was on the wire."""
        heard, self._heard = self._heard, []
        return heard

    def _hear(self, topic: str, data: bytes) -> None:
        if topic != "objects":  # A recording has no definition of its type.
            self._heard.append(Serialized(f"/{NODE_NAME}/{topic}", self._types[topic], data))
        if topic in self._results:
            message = deserialize_message(data, message_class(self._types[topic]))
            if topic != "status" or State(message.state).answers_a_frame:
                self._results[topic].append(message)

    def _hear_diagnostics(self, data: bytes) -> None:
        for status in deserialize_message(data, message_class(_DIAGNOSTICS)).status:
            if status.name == f"/{NODE_NAME}":
                self._heard.append(Serialized("/diagnostics", _DIAGNOSTICS, data))
                self.diagnostics = {entry.key: entry.value for entry in status.values}
