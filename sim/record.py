"""Record seeded drives by the expert, one bag for each seed.

python -m sim.record OUT --seeds 1 20 --plan highway:6 fog:4

A bag holds these topics, at 10 Hz:

    /camera/image/compressed, /camera/camera_info   384x216 pixels, 70° wide
    /camera/labels/compressed                       0 sky, 1 ground, 2 road, 3 line, 4 kerb, 5 obstacle
    /odom, /tf                                      the rear axle; the camera is 1.8 m ahead, 1.5 m up and 6° down
    /steering_label                                 the expert's front-wheel radians, in position[0]
    /condition                                      the condition's name
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bnn_perception.errors import BnnError
from bnn_perception.progress import track
from sim.bag import write_drive
from sim.bridge import Simulator
from sim.protocol import CONDITIONS, OBSTACLES, PERIOD, Command, Observation, Shift, Start

_SPEED = 8.0
_LONGEST = 600.0


def drive(
    simulator: Simulator, seed: int, plan: Sequence[tuple[Shift, float]], *, off_centre: bool
) -> Iterator[Observation]:
    """Each shift for its seconds, or until the road ends.

    An `off_centre` drive starts out of line and is pushed about, while its label stays the expert's correction.
    """
    generator = np.random.default_rng([seed, 1])
    offset, heading = (off_centre * generator.uniform([-1.2, -0.12], [1.2, 0.12])).tolist()
    period, phase = generator.uniform([4, 0], [8, 2 * np.pi])
    simulator.reset(Start(seed, offset, heading, _SPEED))
    for shift, seconds in plan:
        observation = simulator.shift(shift)
        for _ in range(round(seconds / PERIOD)):
            yield observation
            if observation.arrived:
                return
            push = off_centre * 0.06 * np.sin(2 * np.pi * observation.time / period + phase)
            observation = simulator.step(Command(float(observation.steering_label + push), _SPEED))


def _stage(text: str) -> tuple[str, float]:
    condition, _, seconds = text.partition(":")
    if (
        condition not in CONDITIONS
        or not seconds.replace(".", "", 1).isdecimal()
        or not PERIOD <= float(seconds) <= _LONGEST
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not CONDITION:SECONDS, with one of {', '.join(CONDITIONS)}")
    return condition, float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="each drive goes into OUT/SEED")
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "LAST"), required=True)
    parser.add_argument("--plan", type=_stage, nargs="+", default=[("highway", 10)], metavar="CONDITION:SECONDS")
    parser.add_argument("--obstacle", choices=OBSTACLES, default=OBSTACLES[0])
    parser.add_argument("--severity", type=float, default=1.0, help="of night, fog and dirt, from 0 to 1")
    parser.add_argument("--off-centre", action="store_true", help="odd seeds start out of line and are pushed about")
    arguments = parser.parse_args()
    first, last = arguments.seeds
    if not 0 <= first <= last < 2**32 or not 0 <= arguments.severity <= 1:
        parser.error("seeds must ascend from 0 or more, and the severity be from 0 to 1")
    plan = [(Shift(name, arguments.severity, arguments.obstacle), seconds) for name, seconds in arguments.plan]
    try:
        with Simulator() as simulator:
            for seed in track(range(first, last + 1), "recording", unit="drive"):
                off_centre = arguments.off_centre and seed % 2 == 1
                write_drive(arguments.out / str(seed), drive(simulator, seed, plan, off_centre=off_centre))
    except BnnError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
