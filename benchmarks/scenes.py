"""Drive seeded random scenes of `sim.boxes` with default settings, and count contacts and needless stops."""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from sim.boxes import HARMLESS, HARMLESS_KINDS, HAZARDS, drive, random_scene

KINDS = (*HAZARDS, *HAZARDS, *HAZARDS, *HARMLESS_KINDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=30_000, help="the settings were chosen on lower seeds")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    results = {kind: [] for kind in KINDS}
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.scenes):
        kind = KINDS[seed % len(KINDS)]
        outcome = drive(scene := random_scene(kind, seed))
        too_late = (outcome.contact or 0) > HARMLESS and not outcome.was_avoidable
        stopped = kind in HARMLESS_KINDS and outcome.stopped
        results[kind].append((outcome.hit, too_late, stopped, min(outcome.speeds) / min(8, scene.speed)))
        if outcome.hit or too_late or stopped:
            print(f"{kind}, seed {seed}: contact {outcome.contact}, avoidable {outcome.was_avoidable}", flush=True)
    for kind, rows in results.items():
        hits, too_late, stops, slowest = np.reshape(rows, (-1, 4)).T
        line = f"{kind}: {len(rows)} scenes, {hits.sum():.0f} hit, {too_late.sum():.0f} seen too late to stop"
        if kind in HARMLESS_KINDS:
            line += f", {stops.sum():.0f} stopped, {(slowest < 0.95).sum()} slowed below both its speed and 8 m/s"
        print(line)
    sys.exit(any(row[0] or row[2] for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
