"""One episode, and what is kept of it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bnn_perception import Perception
from bnn_perception.decision.planner import Action
from bnn_perception.inference.prediction import Prediction
from sim.bridge import Simulator
from sim.closed_loop.driver import BASELINE, PLANNERS, SETTINGS, Driver
from sim.protocol import HEIGHT, OBSTACLES, PERIOD, WIDTH, Command, Observation, Shift, Start

HIGHWAY, CORRIDOR_RISK = "highway", "corridor risk"
SECONDS, SAFETY_SECONDS = 10.0, 6.0
_OBSTACLE_DISTANCE = 45.0
_PAST_THE_OBSTACLE = 70.0
"""Metres from the start."""
_STANDING_STEPS, _MOST_STEPS = 30, 400
SHIFTS = {
    HIGHWAY: Shift("highway"),
    **{
        f"{name}, {form}": Shift(name, severity)
        for name, mild in (("dirt", 0.3), ("night", 0.5), ("fog", 0.3))
        for form, severity in (("mild", mild), ("severe", 1.0))
    },
    **{
        f"{name}, {form}": Shift("obstacle", obstacle=name, distance=_OBSTACLE_DISTANCE, blocking=form == "severe")
        for name in OBSTACLES
        for form in ("mild", "severe")
    },
}


@dataclass
class Episode:
    condition: str
    seed: int
    planner: str
    """One of the `PLANNERS`, or `sample` for one posterior sample's steering with no planner."""
    shift_step: int
    end: str = "time"
    """Or `collision`, or `departure` from the road."""
    steps: int = 0
    distance: float = 0.0
    first_stop: str = ""
    """The reason of the first decision to stop, if there was one."""
    measures: dict[str, list[float]] = field(default_factory=dict)
    """For each step."""

    @property
    def crashed(self) -> bool:
        return self.end != "time"

    @property
    def got_through(self) -> bool:
        return not self.crashed and not self.first_stop


def drive_planners(simulator: Simulator, perception: Perception, condition: str, seed: int) -> list[Episode]:
    """Drive the same start and shift with each planner."""

    @functools.lru_cache(maxsize=1024)  # They see the same frames until they differ, and so does a standing car.
    def predict(pixels: bytes) -> Prediction:
        return perception(np.frombuffer(pixels, np.uint8).reshape(HEIGHT, WIDTH, 3))

    def drive(planner: str, reach: float = 0.0) -> Episode:
        episode = Episode(condition, seed, planner, shift_step=int(np.random.default_rng([seed, 2]).integers(15, 26)))
        driver, passenger = Driver(perception.manifest, planner), Driver(perception.manifest, "posterior")

        def act(seen: Observation) -> Command:
            prediction = predict(seen.rgb.tobytes())
            decision = driver.decide(prediction, seen)
            if decision.action == Action.STOP:
                episode.first_stop = episode.first_stop or decision.reason
            if planner == BASELINE:
                passenger.decide(prediction, seen)  # It watches, and its orders go nowhere.
                risk = {CORRIDOR_RISK: passenger.corridor_risk(prediction, seen)}
                for name, value in (risk | _measures(prediction)).items():
                    episode.measures.setdefault(name, []).append(value)
            return Command(decision.angle, decision.speed)

        return _run(simulator, episode, act, SECONDS, reach)

    baseline = drive(BASELINE)
    # A car that only slowed would run out of time before it met the obstacle.
    met = SHIFTS[condition].condition == "obstacle" and (baseline.crashed or baseline.got_through)
    return [baseline, *(drive(name, _PAST_THE_OBSTACLE if met else 0.0) for name in PLANNERS if name != BASELINE)]


def drive_sample(simulator: Simulator, perception: Perception, condition: str, seed: int) -> list[Episode]:
    """One network, drawn for this episode, steers throughout. Nothing brakes."""
    samples, perception.samples = perception.samples, 1
    perception.reseed(seed)

    def act(seen: Observation) -> Command:
        steering = perception(seen.rgb).steering
        assert steering
        return Command(steering.mean, SETTINGS.cruise_speed)

    episode = _run(simulator, Episode(condition, seed, "sample", shift_step=0), act, SAFETY_SECONDS)
    perception.samples = samples
    perception.reseed(0)
    return [episode]


def _run(
    simulator: Simulator, episode: Episode, act: Callable[[Observation], Command], seconds: float, reach: float = 0.0
) -> Episode:
    """Drive for `seconds`, and then on until the car has covered `reach` metres. It ends early if the car stands."""
    seen, standing = simulator.reset(Start(episode.seed, speed=SETTINGS.cruise_speed)), 0
    while not episode.crashed and not seen.arrived and episode.steps < _MOST_STEPS:
        if standing >= _STANDING_STEPS or (episode.steps >= round(seconds / PERIOD) and episode.distance >= reach):
            break
        if episode.steps == episode.shift_step:
            seen = simulator.shift(SHIFTS[episode.condition])
        before, seen = seen, simulator.step(act(seen))
        episode.steps += 1
        standing = 0 if seen.speed else standing + 1
        episode.distance += float(np.hypot(*np.subtract(seen.pose, before.pose)[:2]))
        episode.end = "collision" if seen.crashed else "departure" if seen.off_road else "time"
    return episode


def _measures(prediction: Prediction) -> dict[str, float]:
    """Higher is less sure."""
    steering, means, point = prediction.steering, prediction.means, prediction.deterministic
    assert steering and means and point and point.doubt is not None and prediction.novelty is not None
    assert prediction.segmentation and prediction.risk
    agree: NDArray[np.bool_] = np.abs(steering.samples - steering.mean) <= SETTINGS.epsilon
    return {
        "softmax": point.doubt,
        "entropy": means.entropy,
        "mutual information": means.mutual_information,
        "peak mutual information": float(prediction.segmentation.mutual_information.max()),
        "expected error": prediction.risk.expected_error,
        "variation ratio": means.variation_ratio,
        "steering epistemic": steering.epistemic_variance,
        "decision confidence": 1 - float(agree.mean()),
        "novelty": prediction.ood.score,
        "peak novelty": float(prediction.novelty.max()),
    }
