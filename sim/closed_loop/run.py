"""Drive each planner on the same seeds and unseen maps. Run it again to resume."""

import argparse
import dataclasses
import functools
import hashlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from bnn_perception import Perception
from bnn_perception.errors import BnnError
from bnn_perception.model.bundle import load_bundle
from bnn_perception.progress import track
from sim.bridge import ROOT, Simulator
from sim.closed_loop.episodes import HIGHWAY, SHIFTS, Episode, drive_planners, drive_sample
from sim.closed_loop.report import plot, tables
from sim.closed_loop.scores import summarise

_SAMPLED = (HIGHWAY, "fog, severe", "dirt, severe")
_SEEDS_APART = 1000
_SOURCES = (".py", ".frag", ".vert")


@functools.cache
def _tools(model: str) -> tuple[Simulator, Perception]:
    """The simulator ends when this process does."""
    torch.set_num_threads(1)
    return Simulator(), Perception.load(model, deterministic=True)


def _version(model: str) -> str:
    """Of all that an episode depends on, so that none is resumed after a change."""
    folders = ROOT / "sim", ROOT / "bnn_perception"
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in _SOURCES)
    contents = [load_bundle(model).manifest.checksum().encode(), *(path.read_bytes() for path in paths)]
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


def _drive(model: str, folder: Path, job: tuple[str, str, int]) -> list[Episode]:
    kind, condition, seed = job
    path = folder / f"{kind}-{condition.replace(', ', '-')}-{seed}.json"
    if not path.exists():
        episodes = (drive_planners if kind == "planners" else drive_sample)(*_tools(model), condition, seed)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps([dataclasses.asdict(episode) for episode in episodes]))
        partial.replace(path)
    return [Episode(**fields) for fields in json.loads(path.read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "--out", type=Path, default=Path("out/closed-loop"), help="its tables, plots and summary are replaced"
    )
    parser.add_argument("--model", default="sim", help="a bundle that was trained in the simulator")
    parser.add_argument("--highway", type=int, default=20, help="seeds with no shift")
    parser.add_argument("--mild", type=int, default=5, help="seeds for each mild shift")
    parser.add_argument("--severe", type=int, default=12, help="seeds for each other severe shift")
    parser.add_argument("--cones", type=int, help="seeds for severe cones, if not as many as --severe")
    parser.add_argument("--sampled", type=int, default=30, help="episodes of one posterior sample, for each condition")
    parser.add_argument("--first-seed", type=int, default=10_000, help="the bundle was trained on seeds up to 108")
    parser.add_argument("--workers", type=int, default=2, help="each takes one core and 1.5 GB")
    arguments = parser.parse_args()
    cones = arguments.severe if arguments.cones is None else arguments.cones
    counts = arguments.highway, arguments.mild, arguments.severe, cones, arguments.sampled
    if min(arguments.highway, arguments.workers) < 1 or min(counts) < 0 or max(counts) > _SEEDS_APART:
        parser.error(f"counts go up to {_SEEDS_APART}, and it takes at least one worker and one highway seed")
    if not 0 <= arguments.first_seed < 2**31:
        parser.error("the first seed must be from 0 to 2^31")
    seeds = {name: getattr(arguments, name.split()[-1]) for name in SHIFTS} | {"cones, severe": cones}
    groups = [("planners", name, count) for name, count in seeds.items()]
    groups += [("sample", name, arguments.sampled) for name in _SAMPLED]
    jobs = [
        (kind, name, arguments.first_seed + _SEEDS_APART * index + number)
        for index, (kind, name, count) in enumerate(groups)
        for number in range(count)
    ]
    try:
        (folder := arguments.out / "episodes" / _version(arguments.model)).mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
            driven = track(
                pool.map(functools.partial(_drive, arguments.model, folder), jobs), "driving", len(jobs), unit="seed"
            )
            summary = summarise([episode for episodes in driven for episode in episodes])
    except (BnnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    (arguments.out / "summary.json").write_text(json.dumps(summary, indent=1))
    (arguments.out / "tables.md").write_text(tables(summary), encoding="utf-8")
    plot(summary, arguments.out / "plots.png")
    print(f"{tables(summary)}\nPlots: {arguments.out / 'plots.png'}")


if __name__ == "__main__":
    main()
