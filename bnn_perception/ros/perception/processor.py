"""Everything that a configured node holds, and the path of one frame through it."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from rclpy.node import Node
from rclpy.qos import QoSProfile

from bnn_perception.errors import BnnError, ConfigError, FrameError, InferenceError, one_line
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import Result, State
from bnn_perception.messages.standard import Fields, header
from bnn_perception.ros.common.context import loss_remedy, require_ros
from bnn_perception.ros.common.convert import has_message
from bnn_perception.ros.common.publishers import Publishers
from bnn_perception.ros.perception.answers import AnswerListener
from bnn_perception.ros.perception.health import Health
from bnn_perception.ros.perception.threads import InferenceTimer, Mailbox, ReceivedImage
from bnn_perception.runtime.cuda import DRIVER_REMEDY, gpu_fault, is_lost
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.runtime.topics import Counts, Topics, failure_status, result_status
from bnn_perception.sources.decoder import PacketDecoder, header_of
from bnn_perception.sources.images import decode_message, parse_pixel_range
from bnn_perception.sources.source import DETECTIONS, Frame, calibration_mismatch

_DECODED_BYTES = 1920 * 1080 * 3 // 2
"""A video's picture is taken to hold this much."""
_GIVE_UP = 15
"""Times the limit on one frame. A thread cannot be ended, so only a new process clears a hang."""


class FrameProcessor:
    """Decoding, inference, publishing and overlays have a thread each, so that none holds up another."""

    def __init__(self, node: Node, parameters: Callable[[], Parameters], shared: SharedBackbones | None = None) -> None:
        settings = parameters()
        if settings.label_info:
            require_ros("vision_msgs")
        if settings.cpu_threads:
            torch.set_num_threads(settings.cpu_threads)
        self.no_gpu = ""
        """Why `device: auto` has passed over this machine's GPU, if it has."""
        if settings.device == "auto" and settings.precision != "int8" and (fault := gpu_fault()):
            self.no_gpu = f"Running on the CPU, because the GPU cannot be used: {fault}. {DRIVER_REMEDY}"
        self._loop = FrameLoop.load(settings, shared=shared)
        self.perception = self._loop.perception
        sources = self._loop.alarm_sources
        if settings.require_alarm and not sources:
            raise ConfigError(
                f"{self.perception.manifest.name} can raise no alarm, so even pure noise would pass as trustworthy. "
                "Run `bnn calibrate` and set calibration, or set require_alarm to false to run without an alarm."
            )
        self._timer = InferenceTimer()
        for size in range(2, min(shared.cameras, self.perception.batch_size) + 1) if shared else ():
            self.perception.warm_up(settings.warm_up_height, settings.warm_up_width, size)
        with self._timer.timing():
            self.perception.warm_up(settings.warm_up_height, settings.warm_up_width)
        self.health = Health(sources)
        self.fatal = ""
        """Why this process can run no more frames."""
        self._counting = threading.Lock()
        self._camera_info: Any = None
        self._logger = node.get_logger()
        self._parameters = parameters
        self._pixel_range = parse_pixel_range(settings.pixel_range)
        self._topics = Topics(self.perception.manifest, settings, objects=has_message(DETECTIONS))
        self.outputs = Publishers(node, self._topics.types())
        self.listener: AnswerListener | None = None
        self._node = node
        if settings.label_info:
            self.outputs.latch("segmentation/label_info", "vision_msgs/msg/LabelInfo", self._topics.label_info())

    def start(self, answer_qos: QoSProfile) -> None:
        if answers := self.perception.manifest.answers:
            name = str(self._node.resolve_topic_name(self._parameters().answer_topic or answers.topic))
            self.listener = AnswerListener(
                self._node, answers.model_copy(update={"topic": name}), answer_qos, self._accept
            )
        self._last_accepted = time.monotonic()
        self._loop.restart()
        self._packets = PacketDecoder[tuple[int, str]]()
        self.health = Health(self.health.alarm_sources, self.health.counts, self.health.losses)
        self._publisher = ThreadPoolExecutor(1, "publishing")
        self._published: Future[None] = self._publisher.submit(lambda: None)
        self._decoder = Mailbox("decoding", ReceivedImage.decode_ahead)
        self._frames = Mailbox("inference", self._process)
        self._overlays = Mailbox("overlays", self._draw, rest=lambda: 1 / self._parameters().overlay_rate)

    def stop(self) -> None:
        if self.listener:
            self.listener.close()
        self.health.counts.frames_dropped += self._frames.close(timeout=self._limit() - self._timer.busy_for() + 1)
        if self._timer.busy_for():
            self.fatal = "Inference hangs, and cannot be stopped."
        self._publisher.shutdown()
        self._decoder.close()
        self._overlays.close()

    def note_camera_info(self, message: Any) -> None:
        self._camera_info = message

    def note_loss(self, event: Any) -> None:
        """`event` is the middleware's report of a gap in the camera's sequence numbers."""
        self.health.losses.total += event.total_count_change
        self._logger.warning(f"Images are lost on their way here. {loss_remedy()}", throttle_duration_sec=60)

    def receive(self, message: Any) -> None:
        decode = functools.partial(decode_message, message, self._pixel_range)
        self._arrive(ReceivedImage(header_of(message), decode), len(message.data))

    def receive_packet(self, message: Any) -> None:
        """Every packet is decoded as it arrives. Only the pictures may then be dropped."""
        for stamped, decode in self._packets.feed(message, header_of(message)):
            self._arrive(ReceivedImage(stamped, decode), _DECODED_BYTES)

    def _arrive(self, arrival: ReceivedImage, size: int) -> None:
        self.health.last_arrival = arrival.time
        if self.listener:
            self.listener.add_image(arrival, size)
        else:
            self._accept(arrival)

    def _accept(self, arrival: ReceivedImage) -> None:
        """An image that their node skipped never comes here, and is not counted."""
        health, period, self._last_accepted = self.health, arrival.time - self._last_accepted, arrival.time
        # A frame that a newer one will replace before its turn is not worth decoding.
        if self._timer.ends_within(2 * period):
            self._decoder.put(arrival)
        with self._counting:
            health.counts.frames_received += 1
            health.counts.frames_dropped += self._frames.put(arrival)

    def stall(self) -> str:
        """Says so if the frame in hand is overdue. One that stays so is fatal."""
        if (busy := self._timer.busy_for()) <= self._limit():
            return ""
        reason = f"Inference hangs: one frame has taken {busy:.0f} s."
        if busy > _GIVE_UP * self._limit():
            self.fatal = reason
        return reason

    def _limit(self) -> float:
        return self._timer.limit(self._parameters().inference_timeout)

    def _process(self, arrival: ReceivedImage) -> None:
        stamp, frame_id = arrival.stamp_ns, arrival.frame_id
        start, limit = time.monotonic(), self._limit()
        try:
            with self._timer.timing():
                self.perception.samples = self._parameters().samples
                result = self._loop.process(
                    Frame(stamp, stamp, arrival.decode, frame_id=frame_id, answer=arrival.answer)
                )
            if (taken := time.monotonic() - start) > limit:
                raise InferenceError(f"The result is stale: it took {taken:.1f} s. See inference_timeout.")
        except Exception as error:  # Whatever a frame does, the next one gets its turn.
            self._reject(arrival, header(stamp, frame_id), error)
            return
        self.health.note_result(result)
        if self._camera_info:
            self.health.mismatch = calibration_mismatch(self._camera_info, len(result.rgb), result.rgb.shape[1])
        counts = self._counts()

        def status() -> Fields:
            return result_status(result, counts, latency=time.monotonic() - arrival.time)

        def publish() -> None:
            self.outputs.publish(self._topics.results(result, status, self._camera_info))
            self._overlays.put(result)

        self._in_turn(publish)

    def _reject(self, arrival: ReceivedImage, stamped: Fields, error: Exception) -> None:
        cause = str(error) if isinstance(error, BnnError) else f"{type(error).__name__}: {one_line(error)}."
        self.health.note_fault(cause)
        self._logger.warning(f"Rejected a frame: {cause}", throttle_duration_sec=5)
        failure = failure_status(stamped, State.of(error), cause, self._counts(), time.monotonic() - arrival.time)
        self._in_turn(lambda: self.outputs.publish([("status", failure.copy)]))
        if not isinstance(error, FrameError | InferenceError) and is_lost(self.perception.device, error):
            self.fatal = f"The GPU cannot be used again by this process. {cause}"

    def _counts(self) -> Counts:
        with self._counting:
            return dataclasses.replace(self.health.counts)

    def _in_turn(self, publish: Callable[[], None]) -> None:
        """One frame's messages go out while the next is inferred. Waiting for them keeps a queue from growing."""
        self._published.result()
        if not self.fatal:
            self._published = self._publisher.submit(publish)

    def _draw(self, result: Result) -> None:
        self.outputs.publish(self._topics.overlays(result, self._camera_info))
