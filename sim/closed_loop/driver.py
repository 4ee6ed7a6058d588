"""The two planners. They share all their code and settings, and differ only in what they are told."""

import numpy as np

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.planner import Decision, Planner, PlannerSettings
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.inference.prediction import Prediction
from bnn_perception.model.manifest import Description
from bnn_perception.ood.alarm import Alarm
from sim import protocol
from sim.protocol import Observation

SETTINGS = PlannerSettings(
    wheelbase=protocol.WHEELBASE, vehicle_width=protocol.VEHICLE_WIDTH, vehicle_front=protocol.VEHICLE_FRONT
)
MOUNTING = (protocol.CAMERA_AHEAD, 0, protocol.CAMERA_HEIGHT, 0, protocol.CAMERA_PITCH, 0)
LENS = Lens(tuple(protocol.INTRINSICS.ravel()), "plumb_bob", (), (0, 0, protocol.WIDTH, protocol.HEIGHT))


class Driver:
    """For one episode. Without `uncertainty`, it gets the mean class probabilities and the mean angle alone."""

    def __init__(self, manifest: Description, *, uncertainty: bool) -> None:
        assert manifest.segmentation and manifest.novelty
        self._drivable = [entry.drivable for entry in manifest.segmentation.classes]
        self._novelty_limit = manifest.novelty.limit
        self._uncertainty = uncertainty
        self._mounting = Mounting.of_angles(MOUNTING)
        self.fusion, self._planner, self._alarm = Fusion(), Planner(SETTINGS), Alarm()

    def decide(self, prediction: Prediction, seen: Observation) -> Decision:
        segmentation, steering = prediction.segmentation, prediction.steering
        assert segmentation and steering
        pose, stamp_ns = Pose(*seen.pose), round(seen.time * 1e9)
        if self._uncertainty:
            evidence = Evidence.of(
                segmentation.probabilities,
                self._drivable,
                mutual_information=segmentation.mutual_information,
                novelty=prediction.novelty,
                novelty_limit=self._novelty_limit,
            )
            samples, variances = steering.samples, steering.sample_variances
        else:
            evidence = Evidence.of(segmentation.probabilities, self._drivable)
            samples, variances = np.array([steering.mean]), np.zeros(1, np.float32)
        alarm = self._uncertainty and self._alarm.update(stamp_ns, prediction.ood.flagged)
        self.fusion.add(evidence, LENS, self._mounting, pose=pose, stamp_ns=stamp_ns)
        return self._planner.decide(samples, variances, self.fusion.occupancy(), pose=pose, alarm=alarm)
