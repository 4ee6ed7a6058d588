"""Everything that a configured node holds, and the path of one frame through it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rclpy.node import Node

from bnn_perception.errors import BnnError, one_line
from bnn_perception.inference.perception import Perception
from bnn_perception.inference.stream import Result, State, Stream
from bnn_perception.messages.standard import Fields, header
from bnn_perception.messages.status import failure_status, result_status
from bnn_perception.messages.topics import Topics
from bnn_perception.ros.context import require_ros
from bnn_perception.ros.health import Health
from bnn_perception.ros.mailbox import Mailbox
from bnn_perception.ros.outputs import Outputs
from bnn_perception.ros.parameters import Parameters
from bnn_perception.sources.folder import read_mask
from bnn_perception.sources.images import decode_message
from bnn_perception.sources.source import stamp_ns
from bnn_perception.uncertainty.alarm import Alarm


class _Arrival(NamedTuple):
    message: Any
    time: float


class Worker:
    """Inference has one thread and overlays another, so neither the executor nor a slow viewer holds up a result."""

    def __init__(self, node: Node, parameters: Callable[[], Parameters]) -> None:
        settings = parameters()
        if settings.label_info:
            require_ros("vision_msgs")
        if settings.cpu_threads:
            torch.set_num_threads(settings.cpu_threads)
        self.perception = Perception.load(
            settings.model,
            device=settings.device,
            samples=settings.samples,
            seed=settings.seed,
            steering=settings.steering,
            ignore=read_mask(Path(settings.ignore_mask)) if settings.ignore_mask else None,
        )
        self.perception.warm_up(settings.warm_up_height, settings.warm_up_width)
        self.health = Health()
        self._camera_info: Any = None
        self._logger = node.get_logger()
        self._parameters = parameters
        self._topics = Topics(self.perception.manifest, settings.base_frame, settings.wheelbase, settings.overlay_width)
        self.outputs = Outputs(node, self._topics.types())
        if settings.label_info:
            self.outputs.latch("segmentation/label_info", "vision_msgs/msg/LabelInfo", self._topics.label_info())

    def start(self) -> None:
        settings = self._parameters()
        self.perception.reseed(settings.seed)
        alarm = Alarm(raise_after=settings.alarm_raise_after, clear_after=settings.alarm_clear_after)
        self._stream = Stream(self.perception, alarm=alarm, resample=settings.resample)
        self.health = Health(self.health.counts)
        self._frames = Mailbox("inference", self._process)
        self._overlays = Mailbox("overlays", self._draw, rest=lambda: 1 / self._parameters().overlay_rate)

    def stop(self) -> None:
        self.health.counts.frames_dropped += self._frames.close()
        self._overlays.close()

    def note_camera_info(self, message: Any) -> None:
        self._camera_info = message

    def receive(self, message: Any) -> None:
        self.health.last_arrival = time.monotonic()
        self.health.counts.frames_received += 1
        self.health.counts.frames_dropped += self._frames.put(_Arrival(message, self.health.last_arrival))

    def _process(self, arrival: _Arrival) -> None:
        stamp, frame_id = stamp_ns(arrival.message.header), arrival.message.header.frame_id
        counts = self.health.counts
        try:
            self.perception.samples = self._parameters().samples
            result = self._stream.process(decode_message(arrival.message), stamp_ns=stamp, frame_id=frame_id)
        except Exception as error:  # Whatever a frame does, the next one gets its turn.
            cause = str(error) if isinstance(error, BnnError) else f"{type(error).__name__}: {one_line(error)}."
            self.health.note_fault(cause)
            self._logger.warning(f"Rejected a frame: {cause}", throttle_duration_sec=5)
            latency = time.monotonic() - arrival.time
            failure = failure_status(header(stamp, frame_id), State.of(error), cause, counts, latency)
            self.outputs.publish([("status", failure.copy)])
            return

        def status() -> Fields:
            return result_status(result, counts, latency=time.monotonic() - arrival.time)

        self.health.note_result(result)
        self.outputs.publish(self._topics.results(result, status, self._camera_info))
        self._overlays.put(result)

    def _draw(self, result: Result) -> None:
        self.outputs.publish(self._topics.overlays(result, self._camera_info))
