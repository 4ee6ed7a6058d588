"""The three planners. They share all their code and settings, and differ only in what they are told."""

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

BASELINE = "mean"
PLANNERS = BASELINE, "posterior", "everything"
"""The first is told the mean class probabilities and the mean angle. The second also gets mutual information and the
steering samples with their noise, and the third novelty and its alarm as well."""


class Driver:
    """This drives one episode as one of the `PLANNERS`."""

    def __init__(self, manifest: Description, planner: str) -> None:
        assert manifest.segmentation and manifest.novelty
        self._drivable = manifest.drivable
        self._novelty_limit = manifest.novelty.limit
        self._name = planner
        self._mounting = Mounting.of_angles(MOUNTING)
        self.fusion, self._planner, self._alarm = Fusion(), Planner(SETTINGS), Alarm()

    def decide(self, prediction: Prediction, seen: Observation) -> Decision:
        assert prediction.steering
        steering, pose, stamp_ns = prediction.steering, Pose(*seen.pose), round(seen.time * 1e9)
        if self._name == BASELINE:
            samples, variances = np.array([steering.mean], np.float32), np.zeros(1, np.float32)
        else:
            samples, variances = steering.samples, steering.sample_variances
        alarm = self._name == "everything" and self._alarm.update(stamp_ns, prediction.ood.flagged)
        self.fusion.add(self._evidence(prediction, seen), LENS, self._mounting, pose=pose, stamp_ns=stamp_ns)
        return self._planner.decide(samples, variances, self.fusion.occupancy(), pose=pose, alarm=alarm)

    def corridor_risk(self, prediction: Prediction, seen: Observation) -> float:
        """Give the probability that the ground which the car needs to stop is not free, after `decide`."""
        assert prediction.steering
        samples, pose = prediction.steering.samples, Pose(*seen.pose)
        return self._planner.corridor_risk(max(0, seen.speed), samples, self.fusion.occupancy(), pose=pose)

    def _evidence(self, prediction: Prediction, seen: Observation) -> Evidence:
        segmentation = prediction.segmentation
        assert segmentation
        return Evidence.of(
            segmentation.probabilities,
            self._drivable,
            mutual_information=None if self._name == BASELINE else segmentation.mutual_information,
            novelty=prediction.novelty if self._name == "everything" else None,
            novelty_limit=self._novelty_limit,
            picture=seen.rgb,
        )
