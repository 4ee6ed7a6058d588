"""One pass over one input, which leaves its candidates in a file."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnn_perception.cache import read_entry, write_entry
from bnn_perception.datasets.description import Input
from bnn_perception.errors import BnnError, InputError
from bnn_perception.evaluation.mining.pool import Candidate, Pool, SceneClock, pack_candidates, unpack_candidates
from bnn_perception.inference.loop import FrameLoop, State
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.progress import track
from bnn_perception.sources import Source
from bnn_perception.sources.folder import ImageFiles, has_stamps

CHECKPOINT_SECONDS = 20.0


@dataclass(frozen=True)
class MiningJob(Input):
    msg_path: Sequence[Path]
    number: int
    wanted: int
    checkpoint: Path | None
    """Where a pass in this process keeps its progress."""


def stored(path: Path | None) -> tuple[list[Candidate], dict[str, Any]] | None:
    contents = read_entry(path) if path else None
    return None if contents is None else unpack_candidates(contents)


def has_true_times(source: Source) -> bool:
    return not isinstance(source, ImageFiles) or has_stamps(source.files)


class Miner:
    def __init__(self, parameters: LoopParameters) -> None:
        self.loop = FrameLoop.load(parameters)

    def run(self, job: MiningJob, target: Path, *, quiet: bool = False) -> None:
        pool, saved = Pool(job.wanted), time.monotonic()
        candidates, facts = stored(job.checkpoint) or ([], {"frames": 0, "unusable": 0, "cause": ""})
        for candidate in candidates:
            pool.offer(candidate)
        self.loop.restart()
        with job.open(job.msg_path) as source:
            clock = SceneClock(**facts.get("clock", {"has_true_times": has_true_times(source)}))
            frames = itertools.islice(job.frames(source, self.loop.perception.manifest.answers), facts["frames"], None)
            for frame, result in self.loop.process_all(frames if quiet else track(frames, job.name)):
                if isinstance(result, BnnError) or result.state == State.BLANK:
                    facts["unusable"] += 1
                    facts["cause"] = str(result) if isinstance(result, BnnError) else result.detail
                else:
                    pool.offer(Candidate.of(result, job.number, facts["frames"], clock, frame.time_ns))
                facts["frames"] += 1
                if job.checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    write_entry(job.checkpoint, pack_candidates(pool.candidates, facts | {"clock": vars(clock)}))
                    saved = time.monotonic()
        if not pool.candidates:
            raise InputError(f"It has no usable frame. {facts['cause']}")
        target.write_bytes(pack_candidates(pool.candidates, facts | {"warnings": source.warnings}))
