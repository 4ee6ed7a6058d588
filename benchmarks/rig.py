"""A real node in another process, with a camera and subscribers in this one, over DDS on loopback."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from bnn_perception.messages import standard
from bnn_perception.ros.common.context import ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.harness.isolation import node_process, private_domain, stay_on_loopback
from bnn_perception.sources.source import IMAGE

STATUS = "bnn_msgs/msg/Status"
TINY = str(Path(__file__).parents[1] / "test/released/v1/bundle")
"""A stand-in for the network: both heads on a backbone of two narrow layers."""


def image(rgb, **changes):
    return to_message(IMAGE, standard.image(standard.header(0, "camera"), rgb) | changes)


class Rig(ExitStack):
    def __init__(self, **parameters):
        super().__init__()
        stay_on_loopback()
        domain = self.enter_context(private_domain())
        self.environment = environment = {**os.environ, "ROS_DOMAIN_ID": str(domain)}
        self.process = self.enter_context(node_process(parameters, environment))
        context = self.enter_context(ros_context(domain=domain))
        self.node, self._executor = Node("rig", context=context), SingleThreadedExecutor(context=context)
        self.callback(self.node.destroy_node)
        self.callback(self._executor.shutdown, 0)
        self._executor.add_node(self.node)
        self._camera = self.node.create_publisher(message_class(IMAGE), "image", 1)

    def subscribe(self, topic, kind, hear):
        return self.node.create_subscription(message_class(kind), f"/bnn_perception/{topic}", hear, 100)

    def connect(self):
        while not self._camera.get_subscription_count():
            self.spin(0.2)
        self.spin(1)

    def publish(self, message):
        """Stamped with the steady clock, which every process shares."""
        stamp = message.header.stamp
        stamp.sec, stamp.nanosec = divmod(time.monotonic_ns(), 10**9)
        self._camera.publish(message)

    def spin(self, seconds, until=lambda: False):
        self.process.check()
        end = time.monotonic() + seconds
        while not until() and (left := end - time.monotonic()) > 0:
            self._executor.spin_once(min(left, 0.2))
