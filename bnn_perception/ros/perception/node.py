"""`perception_node`: the lifecycle, the subscriptions and the diagnostics round one `FrameProcessor`."""

import ctypes
import gc
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks  # Its own module was renamed after Humble.
from sensor_msgs.msg import CameraInfo

from bnn_perception.errors import BnnError, ConfigError, RestartError, explaining_failed_imports, one_line
from bnn_perception.inference.parameters import LIVE, NODE_NAME, Parameters, Transport
from bnn_perception.inference.prediction import State
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.context import require_ros, selected_profile
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.parameters import declare_parameters, updated
from bnn_perception.ros.common.publishers import Diagnostics, Publishers, every
from bnn_perception.ros.perception.health import Finding
from bnn_perception.ros.perception.processor import FrameProcessor
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.runtime.topics import Counts, failure_status
from bnn_perception.sources.source import COMPRESSED_IMAGE, COMPRESSED_VIDEO, FFMPEG_PACKET, IMAGE, camera_info_topic

_CHECK_PERIOD = 0.2
_DIAGNOSTIC_PERIOD = 1.0
_VIDEO_DEPTH, _LISTENING_DEPTH = 300, 4
_LAST_WORDS = 0.5
"""Seconds for the last status and diagnostic to arrive. DDS can lose what is sent just as its publisher goes."""


class PerceptionNode(LifecycleNode):  # type: ignore[misc]
    def __init__(self, shared: SharedBackbones | None = None, of_others: Collection[str] = (), **options: Any) -> None:
        super().__init__(NODE_NAME, **options)
        self._settings = declare_parameters(self, Parameters, live=LIVE, of_others=of_others)
        self._shared = shared
        self._processor: FrameProcessor | None = None
        self._inputs: list[Any] = []
        self._configure_error: BnnError | None = None
        self._status_only: Publishers | None = None
        """Stands in for the processor's publishers after configuring has failed."""
        self._fatal = ""
        self.add_on_set_parameters_callback(self._change_parameters)
        self._diagnostics = Diagnostics(self)
        self._reported = (-math.inf, DiagnosticStatus.OK)
        every(self, _CHECK_PERIOD, self._check)
        self._refuse_invalid_transitions()

    def autostart(self) -> None:
        """Configure and activate, if the parameter asks for it. Raises what stopped that."""
        if self._settings.autostart:
            self.trigger_configure()
            if self._configure_error:
                raise self._configure_error
            self.trigger_activate()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._camera = camera_topics(self, self._settings.transport)
        try:
            with explaining_failed_imports():
                require_ros(self._camera.type.partition("/")[0])
                self._processor = FrameProcessor(self, lambda: self._settings, self._shared)
        except Exception as error:  # rclpy would swallow it without a word.
            self._configure_error = (
                error if isinstance(error, BnnError) else BnnError(f"Cannot start: {one_line(error)}.")
            )
            if isinstance(error, RestartError):
                self._fatal = str(error)
            if not self._settings.autostart:
                self.get_logger().error(str(self._configure_error))
            self._status_only = self._status_only or Publishers(self, {"status": "bnn_msgs/msg/Status"})
            return TransitionCallbackReturn.FAILURE
        if self._status_only:
            self._status_only.destroy()
        self._configure_error = self._status_only = None
        for fallback in filter(None, [self._processor.no_gpu, *self._processor.perception.fallbacks]):
            self.get_logger().warning(fallback)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        if (processor := self._processor) is None or self._fatal:
            return TransitionCallbackReturn.FAILURE
        self._has_latched_subscription = False
        best_effort = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        # Each packet of a video is needed for those after it, so none may be replaced while it waits.
        is_video, is_reliable = self._camera.is_video, self._settings.reliability == "reliable"
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        # Their node may answer any image, so a listener must see them all.
        depth = _VIDEO_DEPTH if is_video else _LISTENING_DEPTH if processor.perception.manifest.answers else 1
        image_qos = QoSProfile(depth=depth, reliability=reliability)
        processor.start(QoSProfile(depth=_LISTENING_DEPTH, reliability=reliability))
        receive = processor.receive_packet if is_video else processor.receive
        kind, events = message_class(self._camera.type), SubscriptionEventCallbacks(message_lost=processor.note_loss)
        self._inputs = [
            self.create_subscription(CameraInfo, self._camera.camera_info, processor.note_camera_info, best_effort),
            self.create_subscription(kind, self._camera.image, receive, image_qos, event_callbacks=events),
        ]
        perception = processor.perception
        self.get_logger().info(
            f"Running {perception.manifest.name} with {perception.samples} samples ({perception.backend}) "
            f"on {self._camera.image}."
        )
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState | None = None) -> TransitionCallbackReturn:
        if self._inputs and self._processor:
            while self._inputs:
                self.destroy_subscription(self._inputs.pop())
            self._processor.stop()
            self._fatal = self._processor.fatal
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState | None = None) -> TransitionCallbackReturn:
        self.on_deactivate()
        if self._processor:
            self._processor.outputs.destroy()
            self._processor = None
            _release_memory()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _refuse_invalid_transitions(self) -> None:
        """rclpy raises if a request gives the number of a transition that is not possible, which would end the node."""
        service = self._service_change_state
        change_state = service.callback

        def answer(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError as error:
                self.get_logger().warning(f"Refused lifecycle transition {request.transition.id}: {one_line(error)}.")
                response.success = False
                return response

        service.callback = answer

    def _follow_latched_camera_info(self) -> None:
        """A calibration that was published once, before this node began, reaches only a transient-local subscription.

        That is made only for a publisher that offers it, since any other would log a warning about its QoS.
        """
        if self._processor and self._inputs and not self._has_latched_subscription:
            for publisher in self.get_publishers_info_by_topic(self._camera.camera_info):
                if publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
                    qos = QoSProfile(
                        depth=1,
                        reliability=publisher.qos_profile.reliability,
                        durability=DurabilityPolicy.TRANSIENT_LOCAL,
                    )
                    note = self._processor.note_camera_info
                    self._inputs.append(self.create_subscription(CameraInfo, self._camera.camera_info, note, qos))
                    self._has_latched_subscription = True
                    return

    def _change_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        try:
            settings = updated(self._settings, changes)
            for name in Parameters.model_fields.keys() - LIVE:
                if self._processor and getattr(settings, name) != getattr(self._settings, name):
                    raise ConfigError(f"Parameter {name} is fixed once configured. Deactivate and clean up first.")
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._settings = settings
        return SetParametersResult(successful=True)

    def _check(self) -> None:
        """Report once a second, and at once when an error begins."""
        self._follow_latched_camera_info()
        if self._inputs and self._processor and self._processor.listener:
            self._processor.listener.connect()
        state, reason = self._outage()
        self._fatal = self._fatal or (self._processor.fatal if self._processor else "")
        findings = [(DiagnosticStatus.ERROR, text) for text in dict.fromkeys([self._fatal, reason]) if text]
        findings += sorted(self._findings(), key=lambda finding: finding[0], reverse=True)
        level = findings[0][0] if findings else DiagnosticStatus.OK
        last_time, last_level = self._reported
        due = time.monotonic() - last_time > _DIAGNOSTIC_PERIOD - _CHECK_PERIOD / 2
        if due or self._fatal or (level == DiagnosticStatus.ERROR and level != last_level):
            self._reported = time.monotonic(), level
            if state is not None:
                self._announce(state, reason)
            self._diagnose(level, findings)
        if self._fatal:
            time.sleep(_LAST_WORDS)
            raise RestartError(f"{self._fatal} Start the node again, or launch it with respawn:=true.")

    def _outage(self) -> tuple[State | None, str]:
        """Why no frame is being answered, and the state to publish for that, if any."""
        if self._configure_error:
            return State.NO_MODEL, str(self._configure_error)
        if not (processor := self._processor) or not self._inputs:
            return None, ""
        if stall := processor.stall():
            return State.STALLED, stall
        if (silence := processor.health.silent_for()) > self._settings.input_timeout:
            reason = f"No image on {self._camera.image} for {silence:.0f} s. {self._silence_hint()}"
            self.get_logger().warning(reason, throttle_duration_sec=30)
            # Until there has been a frame, no consumer holds a result that needs withdrawing.
            return State.NO_INPUT if processor.health.counts.frames_received else None, reason
        if processor.listener and (reason := processor.listener.fault):
            self.get_logger().warning(reason, throttle_duration_sec=30)
            return State.NO_INPUT, reason
        return None, ""

    def _announce(self, state: State, reason: str) -> None:
        counts = self._processor.health.counts if self._processor else Counts()
        status = failure_status(header(self.get_clock().now().nanoseconds, ""), state, reason, counts, 0)
        if outputs := self._processor.outputs if self._processor else self._status_only:
            outputs.publish([("status", status.copy)])

    def _diagnose(self, level: bytes, findings: list[Finding]) -> None:
        values: dict[str, object] = {"active": bool(self._inputs), "dds_profile": selected_profile()}
        if processor := self._processor:
            values |= processor.health.values(processor.perception)
            values |= {
                "publish_failures": processor.outputs.failures,
                "subscribed": " ".join(processor.outputs.subscribed()),
            }
        text, hardware_id = " ".join(reason for _, reason in findings), self._camera.image if processor else ""
        self._diagnostics.publish(
            level, text, name=self._settings.diagnostic_name, hardware_id=hardware_id, values=values
        )

    def _findings(self) -> list[Finding]:
        if (processor := self._processor) and self._inputs:
            no_gpu = [(DiagnosticStatus.WARN, processor.no_gpu)] if processor.no_gpu else []
            return processor.health.findings(processor.perception, self._camera.image) + no_gpu
        if self._configure_error:
            return []
        return [(DiagnosticStatus.WARN, "Inactive." if self._processor else "Not configured.")]

    def _silence_hint(self) -> str:
        if self.count_publishers(self._camera.image):
            return "It has a publisher, which has stalled or whose type, QoS or image size does not get through."
        if self.count_publishers(f"{self._camera.image}/compressed"):
            return "Only its compressed twin is published: set transport to compressed."
        return "Nothing publishes it."


def _release_memory() -> None:
    """A model's parts refer to each other, and glibc keeps what they held, so each configuration would add to it."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)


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
