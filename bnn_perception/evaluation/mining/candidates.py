"""Finding the candidates for labelling. However many frames are offered, only a bounded number is kept."""

import io
import itertools
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.cache import read_entry, write_entry
from bnn_perception.datasets.description import Input
from bnn_perception.errors import BnnError, InputError
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.inference.prediction import Result, State
from bnn_perception.progress import track
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.sources import Source
from bnn_perception.sources.folder import ImageFiles, has_stamps
from bnn_perception.sources.images import Rgb

POOL_FORMAT = 2
"""It is part of the key of stored candidates, so that those of another format or score are made again."""
_THUMBNAIL = (32, 24)
_SAME_LEVELS, _SAME_SHARE = 5, 0.9
"""Two frames show one scene if this share of their thumbnails is within so many grey levels."""
_SAME_CONTRAST = 0.1
"""In darkness or fog all scenes are that close, so the levels are at most this share of the thumbnail's deviation."""
_APART = 10.0
"""Seconds after which a drive shows another place."""
_CUT = 0.85
"""Neighbours whose thumbnails correlate less than this are unrelated. At 10 Hz, those of a drive are above 0.9."""
_SPARE, _LEAST_KEPT = 4, 200
"""This many candidates are kept for each frame that is wanted, since a later frame may change which are best."""
CHECKPOINT_SECONDS = 20.0


@dataclass(frozen=True)
class Candidate:
    input: int
    number: int
    """The frame's place in its input."""
    seconds: float
    """Its time by the `SceneClock` of its input."""
    score: float
    thumbnail: NDArray[np.int16]
    embedding: NDArray[np.float32]
    """At unit length."""

    @classmethod
    def of(
        cls, result: Result, score: float, input_number: int, number: int, clock: "SceneClock", time_ns: int
    ) -> "Candidate":
        prediction, thumbnail = result.prediction, _thumbnail(result.rgb)
        pattern = _unit(thumbnail - thumbnail.mean())
        embedding = pattern if prediction.embedding is None else _unit(prediction.embedding)
        return cls(input_number, number, clock.advance(time_ns, pattern), score, thumbnail, embedding)


@dataclass(frozen=True)
class Pick:
    candidate: Candidate
    rank: int
    passed_over: int
    """How many candidates with a higher score were still to be had."""


@dataclass
class SceneClock:
    """This counts the seconds of an input, so that frames which are near in time are known to show one place.

    Files that are not named by their stamps may be a drive or stills. There, a cut to an unrelated picture counts as a
    long time.
    """

    has_true_times: bool
    seconds: float = 0.0
    last_ns: int = 0
    last_pattern: list[float] | None = None

    def advance(self, time_ns: int, pattern: NDArray[np.float32]) -> float:
        """`pattern` is the frame's thumbnail, less its mean and at unit length."""
        if self.last_pattern is not None:
            is_cut = time_ns <= self.last_ns or (not self.has_true_times and pattern @ self.last_pattern < _CUT)
            self.seconds += _APART if is_cut else (time_ns - self.last_ns) / 1e9
        self.last_ns, self.last_pattern = time_ns, pattern.tolist()
        return self.seconds


class Pool:
    def __init__(self, wanted: int) -> None:
        self._wanted, self._kept = wanted, max(_LEAST_KEPT, _SPARE * wanted)
        self.candidates: list[Candidate] = []
        self._thumbnails = np.zeros((2 * self._kept, _THUMBNAIL[0] * _THUMBNAIL[1]), np.int16)

    def offer(self, candidate: Candidate) -> None:
        """Of frames that show one scene, as at a standstill, only the one with the highest score stays."""
        levels = int(np.clip(_SAME_CONTRAST * candidate.thumbnail.std(), 1, _SAME_LEVELS))
        near = np.abs(self._thumbnails[: len(self.candidates)] - candidate.thumbnail) <= levels
        if len(same := np.flatnonzero(near.sum(axis=1, dtype=np.int16) >= _SAME_SHARE * near.shape[1])):
            if all(self.candidates[place].score < candidate.score for place in same):
                self._hold([each for place, each in enumerate(self.candidates) if place not in same] + [candidate])
            return
        self._thumbnails[len(self.candidates)] = candidate.thumbnail
        self.candidates.append(candidate)
        if len(self.candidates) == len(self._thumbnails):
            self._hold(self._best(self._kept))

    def picked(self) -> list[Pick]:
        """Give the frames to label, the most worthwhile first."""
        scores, best = np.array([each.score for each in self.candidates]), self._best(self._wanted)
        picked = np.array([each.score for each in best])
        return [
            Pick(each, place + 1, int((scores > each.score).sum() - (picked[:place] > each.score).sum()))
            for place, each in enumerate(best)
        ]

    def _best(self, count: int) -> list[Candidate]:
        """Each in turn has the highest product of its score and its distance from the nearest of those before it.

        The distance is the root of that between their features, so that a likely failure comes before a frame that is
        only different. It shrinks with the time between them, since features tell neighbours in a drive too well apart.
        """
        if not self.candidates:
            return []
        embeddings = np.stack([each.embedding for each in self.candidates])
        scores = np.array([each.score for each in self.candidates]) + 1e-12
        inputs, seconds = np.array([(each.input, each.seconds) for each in self.candidates]).T
        distances, order = np.full(len(scores), 2.0), []
        for _ in range(min(count, len(scores))):
            order.append(best := int((scores * distances).argmax()))
            apart = np.where(inputs == inputs[best], np.minimum(1, np.abs(seconds - seconds[best]) / _APART), 1)
            distances = np.minimum(distances, apart * np.maximum(0, 2 - 2 * embeddings @ embeddings[best]) ** 0.25)
            distances[best] = -1
        return [self.candidates[place] for place in order]

    def _hold(self, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self._thumbnails[: len(candidates)] = [each.thumbnail for each in candidates]


def pack_candidates(candidates: list[Candidate], facts: dict[str, Any]) -> bytes:
    columns = {name: [getattr(each, name) for each in candidates] for name in Candidate.__dataclass_fields__}
    np.savez(file := io.BytesIO(), facts=json.dumps(facts), **columns)  # type: ignore[arg-type]
    return file.getvalue()


def unpack_candidates(contents: bytes) -> tuple[list[Candidate], dict[str, Any]]:
    with np.load(io.BytesIO(contents)) as stored:
        rows = zip(*(stored[name] for name in Candidate.__dataclass_fields__), strict=True)
        candidates = [Candidate(*(each if each.ndim else each.item() for each in row)) for row in rows]
        return candidates, json.loads(str(stored["facts"]))


def _unit(vector: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(vector / max(1e-9, float(np.linalg.norm(vector))), np.float32)


def _thumbnail(rgb: Rgb) -> NDArray[np.int16]:
    step = max(1, len(rgb) // (8 * _THUMBNAIL[1]))
    grey = cv2.cvtColor(np.ascontiguousarray(rgb[::step, ::step]), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel().astype(np.int16)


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
    """This makes one pass over each input, and leaves its candidates in a file."""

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
                    score = self.loop.tasks.shown[0].worth(result.prediction)
                    pool.offer(Candidate.of(result, score, job.number, facts["frames"], clock, frame.time_ns))
                facts["frames"] += 1
                if job.checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    write_entry(job.checkpoint, pack_candidates(pool.candidates, facts | {"clock": vars(clock)}))
                    saved = time.monotonic()
        if not pool.candidates:
            raise InputError(f"It has no usable frame. {facts['cause']}")
        target.write_bytes(pack_candidates(pool.candidates, facts | {"warnings": source.warnings}))
