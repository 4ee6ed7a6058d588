"""A camera and a subscriber in the test's process, talking over DDS to a node in another."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter

from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.ros.common.context import ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.harness.isolation import private_domain
from support.commands import BIN, ROOT

NODE = "/bnn_perception"
STAND_INS = {"PYTHONPATH": str(ROOT / "test/stand_ins/python")}
"""The environment in which a process finds other stacks' messages."""
IMAGE = "sensor_msgs/msg/Image"


def image(rgb, stamp, **changes):
    return to_message(IMAGE, standard.image(standard.header(stamp, "lens"), rgb) | changes)


def stamp_of(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


class Probe(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.heard = defaultdict(list)
        self.processes = []
        self.domain = self.enter_context(private_domain())
        self.environment = {**os.environ, "ROS_DOMAIN_ID": str(self.domain)}
        context = self.enter_context(ros_context(domain=self.domain))
        self.node = Node("probe", context=context)
        self.callback(self.node.destroy_node)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.callback(self.executor.shutdown, 0)
        self.listen("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    def spawn(self, command, **environment):
        log = self.folder / f"process{len(self.processes)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(command, env=self.environment | environment, stdout=file, stderr=file)
        process.log = log
        self.processes.append(process)
        self.callback(_stop, process)
        return process

    def start(self, *arguments, environment=None, **parameters):
        return self.spawn([BIN / "perception_node", *_flags(parameters), *arguments], **(environment or {}))

    def start_faulty(self, fault="", **parameters):
        """A node that `inject` can disturb. support/faulty.py has the faults."""
        self.inject(fault)
        command = [sys.executable, "-m", "support.faulty", *_flags(parameters)]
        return self.spawn(command, FAULT=str(self.folder / "fault"), PYTHONPATH=str(ROOT / "test"))

    def inject(self, fault):
        (self.folder / "fault").write_text(fault)

    def listen(self, topic, kind, qos=100):
        return self.node.create_subscription(message_class(kind), topic, self.heard[topic].append, qos)

    def connect(self, types, node=NODE):
        """Subscribe to these outputs, and wait until the node is active and has noticed."""
        for topic, kind in types.items():
            self.listen(f"{node}/{topic}", kind)
        self.until(lambda: self.values(node).get("active") == "True", timeout=120)
        self.until(lambda: set(self.values(node)["subscribed"].split()) >= set(types))

    def camera(self, topic="/image", kind=IMAGE, qos=5):
        publisher = self.node.create_publisher(message_class(kind), topic, qos)
        self.until(publisher.get_subscription_count)
        self.wait(0.5)
        return publisher

    def ask(self, camera, message, node=NODE):
        """Publish one frame, and return its status."""
        statuses = self.heard[f"{node}/status"]
        before = len(statuses)
        camera.publish(message)
        return self.until(lambda: [status for status in statuses[before:] if State(status.state).answers_a_frame])[0]

    def output(self, topic, stamp, node=NODE):
        messages = self.heard[f"{node}/{topic}"]
        return self.until(
            lambda: [m for m in messages if stamp_of(m.markers[0] if topic == "markers" else m) == stamp]
        )[-1]

    def diagnostic(self, name=NODE):
        statuses = [status for array in self.heard["/diagnostics"] for status in array.status if status.name == name]
        return statuses[-1] if statuses else None

    def values(self, name=NODE):
        return {entry.key: entry.value for entry in status.values} if (status := self.diagnostic(name)) else {}

    def diagnosed(self, text, name=NODE):
        self.until(lambda: (status := self.diagnostic(name)) and text in status.message, timeout=60)
        return self.diagnostic(name)

    def call(self, service, name, **fields):
        client = self.node.create_client(service, f"{NODE}/{name}")
        self.until(client.service_is_ready, timeout=120)
        future = client.call_async(service.Request(**fields))
        self.until(future.done, timeout=120)
        self.node.destroy_client(client)
        return future.result()

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, "set_parameters", parameters=parameters).results[0]

    def transition(self, label):
        request = ChangeState.Request()
        setattr(request.transition, "label" if isinstance(label, str) else "id", label)
        return self.call(ChangeState, "change_state", transition=request.transition).success

    def state(self):
        return self.call(GetState, "get_state").current_state.label

    def wait(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.executor.spin_once(left)

    def until(self, condition, timeout=30):
        end = time.monotonic() + timeout
        while not (value := condition()):
            failed = any(process.poll() for process in self.processes)
            assert time.monotonic() < end and not failed, [p.log.read_text() for p in self.processes]  # noqa: PT018
            self.executor.spin_once(0.05)
        return value


def _flags(parameters):
    return ["--ros-args", *(word for name, value in parameters.items() for word in ("-p", f"{name}:={value}"))]


def _stop(process):
    process.send_signal(signal.SIGCONT)
    process.terminate()
    try:
        process.wait(20)
    finally:
        process.kill()
