"""The candidates for labelling. However many frames are offered, only a bounded number is kept."""

import io
import json
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.inference.loop import Result
from bnn_perception.sources.images import Rgb

_THUMBNAIL = (32, 24)
_SAME_LEVELS, _SAME_SHARE = 5, 0.9
"""Two frames show one scene if this share of their thumbnails is within so many grey levels."""
_SPARE, _LEAST_KEPT = 4, 200
"""This many candidates are kept for each frame that is wanted, since a later frame may change which are best."""


@dataclass(frozen=True)
class Candidate:
    input: int
    number: int
    """The frame's place in its input."""
    score: float
    thumbnail: NDArray[np.int16]
    embedding: NDArray[np.float32]
    """At unit length."""

    @classmethod
    def of(cls, result: Result, input_number: int, number: int) -> "Candidate":
        """The score is the frame's uncertainty, times its distance from the familiar features if that is known."""
        prediction, thumbnail = result.prediction, _thumbnail(result.rgb)
        if prediction.segmentation and prediction.means:
            score = prediction.means.entropy
        else:
            score = prediction.steering.epistemic_variance**0.5 if prediction.steering else 1.0
        embedding = thumbnail - thumbnail.mean() if prediction.embedding is None else prediction.embedding
        score *= 1.0 if prediction.novelty is None else prediction.ood.score
        unit = (embedding / max(1e-9, float(np.linalg.norm(embedding)))).astype(np.float32)
        return cls(input_number, number, score, thumbnail, unit)


class Pool:
    def __init__(self, wanted: int) -> None:
        self._wanted, self._kept = wanted, max(_LEAST_KEPT, _SPARE * wanted)
        self.candidates: list[Candidate] = []
        self._thumbnails = np.zeros((2 * self._kept, _THUMBNAIL[0] * _THUMBNAIL[1]), np.int16)

    def offer(self, candidate: Candidate) -> None:
        """Of frames that show one scene, as at a standstill, only the one with the highest score stays."""
        near = np.abs(self._thumbnails[: len(self.candidates)] - candidate.thumbnail) <= _SAME_LEVELS
        if len(same := np.flatnonzero(near.sum(axis=1, dtype=np.int16) >= _SAME_SHARE * near.shape[1])):
            if all(self.candidates[place].score < candidate.score for place in same):
                self._hold([each for place, each in enumerate(self.candidates) if place not in same] + [candidate])
            return
        self._thumbnails[len(self.candidates)] = candidate.thumbnail
        self.candidates.append(candidate)
        if len(self.candidates) == len(self._thumbnails):
            self._hold(self._best(self._kept))

    def picked(self) -> list[Candidate]:
        """Give the frames to label, the most worthwhile first."""
        return self._best(self._wanted)

    def _best(self, count: int) -> list[Candidate]:
        """Each in turn has the highest product of its score and its distance from those before it."""
        if not self.candidates:
            return []
        embeddings = np.stack([each.embedding for each in self.candidates])
        scores = np.array([each.score for each in self.candidates]) + 1e-12
        distances, order = np.full(len(scores), 2.0), []
        for _ in range(min(count, len(scores))):
            order.append(best := int((scores * distances).argmax()))
            distances = np.minimum(distances, np.sqrt(np.maximum(0, 2 - 2 * embeddings @ embeddings[best])))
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
        candidates = [Candidate(int(a), int(b), float(score), *arrays) for a, b, score, *arrays in rows]
        return candidates, json.loads(str(stored["facts"]))


def _thumbnail(rgb: Rgb) -> NDArray[np.int16]:
    step = max(1, len(rgb) // (8 * _THUMBNAIL[1]))
    grey = cv2.cvtColor(np.ascontiguousarray(rgb[::step, ::step]), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel().astype(np.int16)
