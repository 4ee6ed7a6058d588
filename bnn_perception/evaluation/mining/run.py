"""Mining from start to finish. Progress stays in `shards/`, so a second run does only the rest."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bnn_perception import __version__
from bnn_perception.cache import digest, remove_other_entries
from bnn_perception.datasets.description import Contents
from bnn_perception.errors import InputError, OutputError
from bnn_perception.evaluation.fleet import Cluster, Workers, file_states
from bnn_perception.evaluation.mining.candidates import POOL_FORMAT, Miner, MiningJob, Pool, stored
from bnn_perception.evaluation.mining.configs import NextConfig
from bnn_perception.evaluation.mining.picked import RenderPage, outputs_of, write_picked
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.model.bundle import portable_name
from bnn_perception.runtime.loop import load_model
from bnn_perception.sources.bag import ROS2_SUFFIXES
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files
from bnn_perception.staging import new_files


@dataclass(frozen=True)
class Mined:
    picked: int
    frames: int
    resumed: int
    """The frames that an earlier run had already been through."""
    warnings: list[str]
    config: NextConfig | None


def mine(
    paths: Sequence[Path],
    contents: Contents,
    parameters: LoopParameters,
    out: Path,
    *,
    count: int,
    cluster: Cluster | None = None,
    msg_path: Sequence[Path] = (),
    render: RenderPage | None = None,
    overwrite: bool = False,
) -> Mined:
    model, masks = load_model(parameters), [Path(parameters.ignore_mask)] if parameters.ignore_mask else []
    fingerprint, files = model.fingerprint, file_states([*masks, *msg_path])
    shared = [parameters.model_dump(exclude={"model"}), contents.model_dump(), fingerprint, files, count]
    shared += [__version__, POOL_FORMAT]
    config = NextConfig.of(model.description, portable_name(parameters.model))
    jobs, shards = [], []
    for number, path in enumerate({path.resolve(): path for path in paths}.values()):
        shards.append(shard := out / "shards" / f"{digest(shared, file_states([path.resolve()]))}.npz")
        checkpoint = None if cluster else shard.with_suffix(".part.npz")
        jobs.append(MiningJob(str(path), path.absolute(), Path(), contents, msg_path, number, count, checkpoint))
    workers = Workers(Miner, parameters, fingerprint, cluster)
    inputs = [*masks, *(file for path in paths for file in _with_files(path))]
    with new_files(out, outputs_of(config), inputs=inputs, overwrite=overwrite) as folder:
        (out / "shards").mkdir(exist_ok=True)
        earlier = (stored(shards[job.number]) or stored(job.checkpoint) for job in jobs)
        resumed = sum(found[1]["frames"] for found in earlier if found)
        failed = workers.finish(jobs, shards, folder / "shard.npz")
        problems = {number: f"{jobs[number].name} was not mined. {problem}" for number, problem in failed.items()}
        if len(problems) == len(jobs):
            raise InputError(problems[0])

        pool, frames, warnings = Pool(count), 0, list(problems.values())
        for job in (job for job in jobs if job.number not in problems):
            if (found := stored(shards[job.number])) is None:
                raise OutputError(f"{shards[job.number]} was changed or removed during this run. Run it again.")
            candidates, facts = found
            for candidate in candidates:
                pool.offer(dataclasses.replace(candidate, input=job.number))
            frames, warnings = frames + facts["frames"], warnings + facts["warnings"]
            if facts["unusable"]:
                warnings.append(f"{job.name}: {facts['unusable']} of its frames were left out. {facts['cause']}")
        picked = pool.picked()
        if config:
            (folder / config.name).write_text(config.text, encoding="utf-8", errors="backslashreplace")
        write_picked(picked, jobs, workers.local.loop, folder, render)
        for suffix in (".npz", ".part.npz"):
            remove_other_entries(out / "shards", suffix, keep=shards)
    if len(picked) < count:
        warnings.append(f"There are only {len(picked)} different scenes, so fewer than {count} frames were picked.")
    if config and config.missing:
        warnings.append(f"{out / config.name} is not complete, since the model was not adopted here. {config.missing}")
    return Mined(len(picked), frames, resumed, warnings, config)


def _with_files(path: Path) -> list[Path]:
    """A folder's files may be links that lead elsewhere. One that cannot be read is reported when it is mined."""
    with suppress(OSError):
        return [path, *list_files(path, (*IMAGE_SUFFIXES, *ROS2_SUFFIXES))]
    return [path]
