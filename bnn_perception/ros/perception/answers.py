"""Listening to their node's topic, and pairing its answers with the camera's images."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from bnn_perception.answers import AnswerTopic
from bnn_perception.errors import BnnError
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.perception.threads import ReceivedImage
from bnn_perception.sources.answers import Matcher, Pair, answer_stamp, decode_answer


class AnswerListener:
    """Only the executor's thread calls this. Each image that gets its answer goes to `accept`, newest last."""

    def __init__(
        self, node: Node, topic: AnswerTopic, qos: QoSProfile, accept: Callable[[ReceivedImage], None]
    ) -> None:
        self._node, self._topic, self._qos, self._accept = node, topic, qos, accept
        self._matcher = Matcher[ReceivedImage, Any](topic.topic, newest_only=True)
        self._subscription: Any = None
        self._unreadable = ""
        self.connect()

    @property
    def fault(self) -> str:
        """Say why images get no answers, if they have had none for long."""
        fault = self._matcher.fault
        if fault and self._subscription is None:
            return self._unreadable or f"Nothing publishes {self._topic.topic}. Start their node, or set answer_topic."
        return fault.text if fault else ""

    def connect(self) -> None:
        """Subscribe once the topic has a publisher, which shows its type."""
        if self._subscription is None and (found := self._node.get_publishers_info_by_topic(self._topic.topic)):
            try:
                kind = message_class(found[0].topic_type)
            except (ImportError, BnnError):
                self._unreadable = f"{self._topic.topic} is {found[0].topic_type}. Install that type, and source it."
            else:
                self._subscription = self._node.create_subscription(kind, self._topic.topic, self._hear, self._qos)

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)

    def add_image(self, image: ReceivedImage, size: int) -> None:
        """`size` is the bytes that it holds."""
        self._hand_on(self._matcher.add_image(image.stamp_ns, image, image.time, size))

    def _hear(self, message: Any) -> None:
        self._hand_on(self._matcher.add_answer(answer_stamp(message), message, time.monotonic()))

    def _hand_on(self, pair: Pair[ReceivedImage, Any] | None) -> None:
        if pair:
            message, topic = pair.answer, self._topic
            pair.image.answer = lambda: decode_answer(message, topic)
            self._accept(pair.image)
