"""Replay through the real node: frames go out over DDS, and results are rebuilt from what it publishes."""

import dataclasses
import functools
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.serialization import deserialize_message

from bnn_perception.errors import FrameError, RosError
from bnn_perception.inference.parameters import NODE_NAME, Parameters
from bnn_perception.inference.prediction import Result, State
from bnn_perception.replay.engine import Step
from bnn_perception.replay.recording import Serialized
from bnn_perception.ros.common.context import require_ros, ros_context
from bnn_perception.ros.common.convert import has_message, message_class
from bnn_perception.ros.harness.isolation import NodeProcess, node_process, private_domain, stay_on_loopback
from bnn_perception.ros.harness.player import Player, Repeater, paced
from bnn_perception.runtime.loop import answer_of, load_model
from bnn_perception.runtime.topics import Topics
from bnn_perception.sources import Frame
from bnn_perception.sources.images import is_compressed
from bnn_perception.sources.source import CAMERA_INFO, DETECTIONS, stamp_ns

_DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
_DEPTH = 100
_START_TIMEOUT = 600.0
_FRAME_TIMEOUT = 120.0
_LAST_OVERLAYS = _SETTLE = 0.5
_ANSWERS = "/bnn_replay/answer"


class Listener:
    """This hears everything that a perception node publishes, and sorts it by frame."""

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


class LiveEngine:
    """An `Engine` that starts a node for each drive, on loopback.

    With no `speed`, each frame waits for the last one's result, so none is dropped. With one, the camera keeps
    that multiple of the recording's pace whatever the node does, as in a vehicle.
    """

    def __init__(self, parameters: Parameters, *, speed: float | None, domain: int | None) -> None:
        self._model = load_model(parameters)
        self.manifest = self._model.description
        self._topics = Topics(self.manifest, parameters, objects=has_message(DETECTIONS))
        require_ros(*(package for task in self._topics.tasks for package in task.ros_packages))
        self.has_objects = self._topics.has_objects
        self.backend = ""
        self.fallbacks = ()  # The node logs its own.
        self._parameters = parameters
        self._speed = speed
        self._domain = domain

    def run(self, frames: Iterable[Frame], *, record: bool) -> Generator[Step, None, None]:
        frames = iter(frames)
        if (first := next(frames, None)) is None:
            return
        transport = "compressed" if is_compressed(first.message) else "raw"
        parameters = self._parameters.model_dump(exclude={"autostart", "diagnostic_name", "label_info"})
        parameters |= {"transport": transport, "reliability": "reliable", "overlay_rate": 1000.0}
        parameters |= {"answer_topic": _ANSWERS}
        parameters |= {"require_alarm": False}  # Nothing is steered by a replay, which says so if there is no alarm.
        if not self._speed:  # The camera waits for the node, so neither is ever late.
            parameters |= {"input_timeout": _FRAME_TIMEOUT, "inference_timeout": _FRAME_TIMEOUT}
        with ExitStack() as stack:
            domain = stack.enter_context(private_domain()) if self._domain is None else self._domain
            stay_on_loopback()
            process = stack.enter_context(node_process(parameters, {**os.environ, "ROS_DOMAIN_ID": str(domain)}))
            context = stack.enter_context(ros_context(domain=domain))
            node = Node("bnn_replay", context=context)
            stack.callback(node.destroy_node)
            executor = SingleThreadedExecutor(context=context)
            stack.callback(executor.shutdown, 0)
            executor.add_node(node)
            types = self._topics.recorded_types()
            link = _Link(process, executor, node, Player(node), Listener(node, types), self._result)
            yield from link.exchange(itertools.chain([first], frames), self._speed)
            self.backend = link.listener.diagnostics["backend"]

    def _result(self, messages: Mapping[str, Any], frame: Frame) -> Result:
        height, width, _ = (rgb := frame.decode()).shape
        return self._topics.published_result(messages, rgb, self._model.boxes(answer_of(frame), (height, width)))


@dataclass
class _Link:
    process: NodeProcess
    executor: SingleThreadedExecutor
    node: Node
    player: Player
    listener: Listener
    rebuild: Callable[[Mapping[str, Any], Frame], Result]
    _answers: Repeater | None = None
    _sent: deque[Step] = dataclasses.field(default_factory=deque)
    _done: deque[Step] = dataclasses.field(default_factory=deque)

    def exchange(self, frames: Iterable[Frame], speed: float | None) -> Iterator[Step]:
        self._spin_until(lambda: self.listener.connected() and self.player.has_viewer(), _START_TIMEOUT, "start")
        for frame in paced(frames, speed, self._spin_for) if speed else frames:
            if any(step.frame.stamp_ns == frame.stamp_ns for step in self._sent):
                self._await_results()  # Results are matched by stamp, so two frames in flight must not share one.
            try:
                self._publish(frame)
                self._sent.append(Step(frame))
            except FrameError as error:  # A file that cannot be decoded, or an answer that never came.
                self._sent.append(Step(frame, error=str(error)))
            if not speed:
                self._await_results()
            while len(self._done) > 1:  # The newest is held back, to take any messages that trail the drive.
                yield self._done.popleft()
        self._await_results()
        self._spin_for(_LAST_OVERLAYS)
        last = self._done.pop()
        yield from self._done
        yield dataclasses.replace(last, messages=[*last.messages, *self.listener.take_serialized()])

    def _publish(self, frame: Frame) -> None:
        if frame.answer_message is None:
            answer_of(frame)
        elif self._answers is None:
            self._answers = answers = Repeater(self.node, _ANSWERS, frame.answer_message.__msgtype__)
            self._spin_until(answers.publisher.get_subscription_count, _FRAME_TIMEOUT, "listen for answers")
            self._spin_for(_SETTLE)  # The node learns of the match a little later.
        self.player.publish(frame)
        if self._answers:
            self._answers.publish(frame.answer_message)

    def _await_results(self) -> None:
        self._spin_until(lambda: all(step.error for step in self._sent), _FRAME_TIMEOUT, "answer a frame")
        while self._sent:
            self._done.append(self._sent.popleft())

    def _spin_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._spin(0)
        while (left := end - time.monotonic()) > 0:
            self._spin(min(left, 0.1))

    def _spin_until(self, ready: Callable[[], bool], timeout: float, task: str) -> None:
        end = time.monotonic() + timeout
        while not ready():
            if time.monotonic() > end:
                raise RosError(f"perception_node did not {task} within {timeout:.0f} s.")
            self._spin(0.1)

    def _spin(self, timeout: float) -> None:
        self.process.check()
        self.executor.spin_once(timeout)
        while messages := self.listener.take_frame():
            status = messages["status"]
            frame = self._pass_dropped(stamp_ns(status.header))
            if len(messages) == 1:
                step = Step(frame, error=status.detail)
            else:
                step = Step(frame, self.rebuild(messages | {"diagnostics": self.listener.diagnostics}, frame))
            self._done.append(dataclasses.replace(step, messages=self.listener.take_serialized()))

    def _pass_dropped(self, stamp: int) -> Frame:
        """Return the frame with this stamp. Those sent before it will never be answered."""
        while self._sent:
            step = self._sent.popleft()
            if not step.error and step.frame.stamp_ns == stamp:
                return step.frame
            self._done.append(step)
        raise RosError("The node answered a frame that this replay did not send. Use a --domain with no other camera.")
