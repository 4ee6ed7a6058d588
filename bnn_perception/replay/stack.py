"""Fusion and planning in a replay: the nodes' own stages, fed with a bag's messages in place of DDS."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bnn_perception.decision import commands, fusion_stage, planner_stage
from bnn_perception.decision.grid import Grid
from bnn_perception.decision.lidar import LidarScore
from bnn_perception.decision.parameters import FUSION_NODE, PLANNER_NODE, TF, FusionParameters, PlannerParameters
from bnn_perception.decision.picture import draw_ground
from bnn_perception.decision.planner import Action, Decision
from bnn_perception.decision.poses import Pose
from bnn_perception.errors import InputError
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.standard import Message
from bnn_perception.model.manifest import Description
from bnn_perception.replay.engine import Step
from bnn_perception.replay.recording import Serialized, build_message, serialize
from bnn_perception.runtime.topics import Counts, Topics, failure_status, result_status
from bnn_perception.sources import Source, Topic, vehicle
from bnn_perception.sources.source import CAMERA_INFO, camera_info_topic, stamp_ns
from bnn_perception.sources.vehicle import POINT_CLOUD, decode_cloud

_LONGEST_WAIT_NS = 5 * 10**8
_NEAREST_SCAN_NS = 10**8
_MARKERS = "visualization_msgs/msg/MarkerArray"


@dataclass(frozen=True)
class StackOptions:
    perception: Parameters
    fusion: FusionParameters
    """These are for the one camera that is replayed."""
    planner: PlannerParameters
    odometry_topic: str | None = None
    command_topic: str | None = None
    lidar_topic: str | None = None

    def check(self, manifest: Description) -> None:
        if not any(manifest.drivable):
            raise InputError(f"--stack needs a segmentation with a drivable class, and {manifest.name} has none.")
        if self.planner.path_from == "steering" and "steering" not in Topics(manifest).types():
            raise InputError(f"{manifest.name} does not steer. Pass --path-from odometry, or command.")


@dataclass(frozen=True)
class StackStep:
    decision: Decision
    draw: Callable[[int], Picture]
    """This draws the grid at a given width."""
    messages: Sequence[Serialized]


class _Messages:
    """This hands out a topic's messages in the order of their recording, as the frames reach their time."""

    def __init__(self, messages: Iterator[tuple[int, Any]]) -> None:
        self._messages = messages
        self.next = next(messages, None)

    def pop(self) -> tuple[int, Any]:
        assert self.next
        current, self.next = self.next, next(self._messages, None)
        return current

    def until(self, time_ns: int) -> Iterator[tuple[int, Any]]:
        while self.next and self.next[0] <= time_ns:
            yield self.pop()


class StackReplay:
    """It makes one decision for each frame, as if inference took no time. Making it checks that the bag has enough."""

    def __init__(self, source: Source, camera: Topic, options: StackOptions) -> None:
        self._source, self._options = source, options
        self._now_ns = 0
        self._recorded: list[Serialized] | None = None
        self._fusion = fusion_stage.FusionStage(options.fusion, self._take_from_fusion)
        self._planner = planner_stage.PlannerStage(options.planner, lambda: self._now_ns / 1e9)
        if not any(
            topic.name == camera_info_topic(camera.name) for topic in vehicle.topics_of_type(source, CAMERA_INFO)
        ):
            raise InputError(
                f"--stack needs the camera's calibration, but {source.path} has no {camera_info_topic(camera.name)}."
            )
        self._odometry = self._read(vehicle.ODOMETRY, options.odometry_topic, "--odom")
        self._commands = self._scans = _Messages(iter(()))
        if options.planner.path_from == "command":
            self._commands = self._read(
                planner_stage.COMMAND_TYPES[options.planner.command_type], options.command_topic, "--command"
            )
        if options.lidar_topic:
            self._scans = self._read(POINT_CLOUD, options.lidar_topic, "--lidar")
        self._static_transforms = vehicle.static_transforms(source)
        if TF in options.fusion.mountings or options.lidar_topic:
            self._fusion.transforms.add(vehicle.first_transforms(source))
        for stage in (self._fusion, self._planner):
            stage.transforms.add(self._static_transforms)
        self._lidar, self._actions, self._faults = LidarScore(options.planner.body), Counter[Action](), Counter[str]()
        self._is_first = True

    def add(self, step: Step, manifest: Description, *, record: bool) -> StackStep:
        frame, inputs = step.frame, self._planner.inputs
        self._recorded = [] if record else None
        if self._is_first and self._static_transforms:
            self._record(
                "/tf_static",
                vehicle.TF_MESSAGE,
                lambda: {"transforms": list(map(standard.recorded, self._static_transforms))},
            )
        self._is_first = False
        for time_ns, command in self._commands.until(frame.time_ns):
            self._now_ns = time_ns
            inputs["command"].receive(command)
        for time_ns, odometry in self._odometry.until(frame.time_ns):
            self._now_ns = time_ns
            self._take_odometry(odometry)
        self._now_ns = frame.time_ns
        # Fusion waits for a pose on both sides of the frame.
        while self._odometry.next and self._odometry.next[0] <= frame.time_ns + _LONGEST_WAIT_NS:
            if (latest := inputs["odom"].message) is not None and stamp_ns(latest.header) >= frame.stamp_ns:
                break
            self._take_odometry(self._odometry.pop()[1])
        self._take_frame(step, Topics(manifest, self._options.perception))

        order = self._planner.decide()
        decision = order.decision
        if order.is_fault:
            if (problem := self._fusion.cameras[0].problem) not in decision.reason:
                decision = dataclasses.replace(decision, reason=f"{decision.reason} {problem}")
            self._faults[decision.reason] += 1
        self._actions[decision.action] += 1
        built = dict(self._planner.messages(order, frame.stamp_ns))
        for topic in ("decision", "command", "corridor_risk"):
            self._record(
                f"/{PLANNER_NODE}/{topic}", planner_stage.output_types(self._options.planner)[topic], built[topic]
            )
        on_vehicle = standard.header(frame.stamp_ns, self._options.planner.base_frame)
        self._record(f"/{PLANNER_NODE}/fan", _MARKERS, lambda: commands.fan_markers(on_vehicle, decision))
        grid, fused_ns = self._fusion.fusion.occupancy(), self._fusion.fusion.stamp_ns
        if fused_ns is None or not (pose := self._fusion.track.at(fused_ns)):
            grid, pose = Grid(grid.cells[:0], grid.origin, grid.resolution), Pose(0.0, 0.0, 0.0)
        else:
            self._score_scans(grid, fused_ns, frame.time_ns)
        metres = self._options.fusion.max_range
        draw = functools.partial(draw_ground, grid, pose, decision, self._options.planner, metres=metres)
        return StackStep(decision, lambda width: draw(width=width), self._recorded or ())

    def summary(self) -> dict[str, Any]:
        if self._fusion.fusion.stamp_ns is None:
            raise InputError(f"No frame of {self._source.path} could be fused. {self._fusion.problems(patience=-1)}")
        if self._options.lidar_topic and not self._lidar.scans:
            raise InputError(f"No scan on {self._options.lidar_topic} is stamped within 0.1 s of a frame.")
        for warning in self._fusion.fusion.warnings:
            self._source.warn(warning)
        return {
            "path_from": self._options.planner.path_from,
            "actions": {action.name: self._actions[action] for action in reversed(Action)},
            "faults": dict(self._faults.most_common(5)),
            "lidar": self._lidar.summary() if self._options.lidar_topic else None,
        }

    def _read(self, kind: str, name: str | None, option: str) -> _Messages:
        topics = vehicle.topics_of_type(self._source, kind, name)
        if not topics:
            raise InputError(f"--stack needs {kind}, but {self._source.path} has none. `bnn info` lists its topics.")
        if len(topics) > 1:
            names = ", ".join(each.name for each in topics)
            raise InputError(f"{self._source.path} has several topics of {kind}. Pass {option} with one of: {names}.")
        return _Messages(self._source.messages(topics[0]))

    def _take_odometry(self, odometry: Any) -> None:
        self._record("/tf", vehicle.TF_MESSAGE, lambda: standard.odometry_transform(standard.recorded(odometry)))
        self._planner.inputs["odom"].receive(odometry)
        self._fusion.receive_odometry(odometry)

    def _take_frame(self, step: Step, topics: Topics) -> None:
        """Hand both stages what the perception node would have published. A dropped frame gives nothing."""
        frame, result, types = step.frame, step.result, topics.types()
        messages: Iterable[Message] = []
        if result:
            messages = topics.results(result, lambda: result_status(result, Counts(), latency=0), frame.camera_info)
        elif step.error:
            stamped = standard.header(frame.stamp_ns, frame.frame_id)
            messages = [("status", failure_status(stamped, State.REJECTED, step.error, Counts(), 0).copy)]
        for topic, build in messages:
            if topic in fusion_stage.CAMERA_TOPICS or topic in self._planner.inputs:
                message = build_message(types[topic], build())
                if topic in self._planner.inputs:
                    self._planner.inputs[topic].receive(message)
                if topic in fusion_stage.CAMERA_TOPICS:
                    self._fusion.receive(self._fusion.cameras[0], topic, message)

    def _take_from_fusion(self, messages: Iterable[Message]) -> None:
        types = fusion_stage.output_types(self._options.fusion)
        for topic, build in messages:
            self._record(f"/{FUSION_NODE}/{topic}", types[topic], build)
            if topic in self._planner.inputs:
                self._planner.inputs[topic].receive(build_message(types[topic], build()))

    def _score_scans(self, grid: Grid, fused_ns: int, time_ns: int) -> None:
        for _, scan in self._scans.until(time_ns):
            stamp = stamp_ns(scan.header)
            if abs(stamp - fused_ns) <= _NEAREST_SCAN_NS and (pose := self._fusion.track.at(stamp)):
                to_vehicle = self._fusion.transforms.matrix(scan.header.frame_id, self._options.fusion.base_frame)
                self._lidar.add(decode_cloud(scan) @ to_vehicle[:3, :3].T + to_vehicle[:3, 3], grid, pose)

    def _record(self, topic: str, kind: str, build: Callable[[], standard.Fields]) -> None:
        if self._recorded is not None:
            self._recorded.append(Serialized(topic, kind, serialize(kind, build())))
