"""Mining from start to finish. Progress stays in `shards/`, so a second run does only the rest."""

import dataclasses
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bnn_perception import __version__
from bnn_perception.datasets.description import Contents
from bnn_perception.errors import InputError
from bnn_perception.evaluation.fleet import Cluster, Workers
from bnn_perception.evaluation.mining.miner import Miner, MiningJob, stored
from bnn_perception.evaluation.mining.picked import FILES, write_picked
from bnn_perception.evaluation.mining.pool import Pool, read_candidates
from bnn_perception.evaluation.suite.jobs import digest, file_states
from bnn_perception.inference.loop import load_model
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.staging import new_files

_SHARD = re.compile(r"[0-9a-f]{64}(\.part)?\.npz")


@dataclass(frozen=True)
class Mined:
    picked: int
    frames: int
    resumed: int
    """The frames that an earlier run had already been through."""
    warnings: list[str]


def mine(
    paths: Sequence[Path],
    contents: Contents,
    parameters: LoopParameters,
    out: Path,
    *,
    count: int,
    cluster: Cluster | None = None,
    overwrite: bool = False,
) -> Mined:
    fingerprint = load_model(parameters).fingerprint
    files = file_states(map(Path, filter(None, [parameters.ignore_mask])))
    shared = [parameters.model_dump(exclude={"model"}), contents.model_dump(), fingerprint, files, count, __version__]
    jobs, shards = [], []
    for number, path in enumerate({path.resolve(): path for path in paths}.values()):
        shards.append(shard := out / "shards" / f"{digest(shared, file_states([path.resolve()]))}.npz")
        checkpoint = None if cluster else shard.with_suffix(".part.npz")
        jobs.append(MiningJob(str(path), path.absolute(), Path(), contents, number, count, checkpoint))
    workers, problems = Workers(Miner, parameters, fingerprint, cluster), {}
    with new_files(out, FILES, overwrite=overwrite) as folder:
        (out / "shards").mkdir(exist_ok=True)
        earlier = (stored(shards[job.number]) or stored(job.checkpoint) for job in jobs)
        resumed = sum(found[1]["frames"] for found in earlier if found)
        pending = [job for job in jobs if not stored(shards[job.number])]
        with closing(workers.run(pending, scratch := folder / "shard.npz")) as outcomes:
            for index, problem in outcomes:
                if problem:
                    problems[pending[index].number] = f"{pending[index].name} was not mined. {problem}"
                else:
                    scratch.replace(shards[pending[index].number])
        if len(problems) == len(jobs):
            raise InputError(problems[0])

        pool, frames, warnings = Pool(count), 0, list(problems.values())
        for job in (job for job in jobs if job.number not in problems):
            candidates, facts = read_candidates(shards[job.number])
            for candidate in candidates:
                pool.offer(dataclasses.replace(candidate, input=job.number))
            frames, warnings = frames + facts["frames"], warnings + facts["warnings"]
            if facts["unusable"]:
                warnings.append(f"{job.name}: {facts['unusable']} of its frames were left out. {facts['cause']}")
        picked = pool.picked()
        write_picked(picked, jobs, workers.local.loop, parameters.model, folder)
        for path in set((out / "shards").iterdir()) - set(shards):
            if _SHARD.fullmatch(path.name):
                path.unlink()
    if len(picked) < count:
        warnings.append(f"There are only {len(picked)} different scenes, so fewer than {count} frames were picked.")
    return Mined(len(picked), frames, resumed, warnings)
