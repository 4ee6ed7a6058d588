"""Fitting the novelty reference, and scoring familiar frames that it was not fitted to."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import InputError
from bnn_perception.heads.segmentation import to_map
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.novelty import NoveltyDetector, NoveltyReference, NoveltySpec, cell_novelty
from bnn_perception.posterior.distance import directions_of, distances
from bnn_perception.progress import track

CENTRES = 512
"""For a model that does not say how many it wants."""
_LABELLED_CENTRES, _LABELLED_FOLDS = 256, 4
_LIKE_LABELLED = 0.97
"""This share of the labelled footage's own frames gets the error bound."""
_CELLS = 120_000
_ITERATIONS = 12
_CHUNK = 1024
_LEARNED_SHARE = 0.9
"""The distance term is zero for this share of the cells of familiar frames."""


def check_enough_frames(frames: int, rate: float) -> None:
    if 1 / (frames + 1) >= rate:
        raise InputError(
            f"A false-alarm rate of {rate:g} needs at least {int(1 / rate)} frames, but there are {frames}: "
            "the alarm could never rise. Add footage, or raise the rate."
        )


def fit_novelty(
    features: Callable[[int], Tensor],
    folds: NDArray[np.int64],
    *,
    centres: int,
    false_alarm_rate: float,
    ignore: IgnoreMask | None = None,
    known: NoveltyDetector | None = None,
    share: float = 1.0,
) -> NoveltyDetector:
    """`features` gives a frame's, `channels x rows x columns`. Each is scored against centres fitted without its fold.

    The reference that ships is fitted to every fold, so familiar frames score a little lower against it than
    the calibration scores did, and the alarm errs towards quiet. What is familiar to a `known` detector stays so.
    Novelty takes its `share` of the false-alarm rate, or the least that so few frames can resolve.
    """
    ignore = ignore or IgnoreMask()
    cells = _cells_of_frames(features, len(folds))

    def centres_of(chosen: list[Tensor]) -> Tensor:
        fitted = _centres(torch.cat(chosen), centres)
        return joined_centres(known.reference.centres, fitted) if known else fitted

    scores = np.zeros(len(folds), np.float32)
    levels = []
    for fold in track(np.unique(folds).tolist(), "novelty folds", unit="fold"):
        fitted = centres_of([cells[index] for index in np.flatnonzero(folds != fold)])
        for index in np.flatnonzero(folds == fold).tolist():
            novelty = cell_novelty(features(index)[None], fitted)
            published = to_map(novelty)[0, 0].numpy()
            scores[index] = published[ignore.counted(published.shape)].mean(dtype=np.float64)
            levels.append(novelty.flatten().numpy())
    fitted = centres_of(cells)
    if known:
        scores = _higher_of_each_rank(known.reference.calibration.numpy(), scores)
    usual, rare = np.quantile(np.concatenate(levels), [0.5, 0.999]).tolist()
    threshold = round(max(1.2 * rare, usual + 0.05, known.spec.obstacle_threshold if known else 0), 2)
    spec = NoveltySpec(
        centres=len(fitted),
        calibration_frames=len(scores),
        false_alarm_rate=false_alarm_rate,
        share=min(1.0, max(share, round(1.5 / (len(scores) + 1) / false_alarm_rate, 3))),
        frame_score="mean",
        obstacle_threshold=threshold,
        display_range=(round(usual, 2), threshold),
    )
    reference = NoveltyReference(spec, fitted.shape[1])
    reference.centres.copy_(fitted.half())
    reference.calibration.copy_(torch.from_numpy(np.sort(scores)))
    return NoveltyDetector(spec, reference)


def with_labelled_footage(
    detector: NoveltyDetector,
    features: Callable[[int], Tensor],
    blocks: NDArray[np.int64],
    ignore: IgnoreMask | None = None,
) -> NoveltyDetector:
    """Let the detector tell whether a frame is like those that set the error bound. `blocks` numbers their blocks."""
    folds = blocks * _LABELLED_FOLDS // (blocks.max() + 1)
    rate = detector.spec.false_alarm_rate
    own = fit_novelty(features, folds, centres=_LABELLED_CENTRES, false_alarm_rate=rate, ignore=ignore).reference
    return detector.with_labelled(own.centres, float(own.calibration.quantile(_LIKE_LABELLED)))


def fit_centres(features: Callable[[int], Tensor], frames: int, count: int) -> Tensor:
    """Give up to `count` centres of the frames' features, at unit length and rounded to half precision."""
    return _centres(torch.cat(_cells_of_frames(features, frames)), count).half().float()


def joined_centres(old: Tensor, new: Tensor) -> Tensor:
    """Give the old centres, and those of the new that lie further from them than they usually do from each other."""
    usual = (old @ old.T).fill_diagonal_(-1).amax(dim=1).median() if len(old) > 1 else 1
    return torch.cat([old, new[(new @ old.T).amax(dim=1) < usual]])


def _higher_of_each_rank(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give calibration scores under which neither kind of footage is flagged more often than the nominal rate."""
    ranks = np.linspace(0, 1, max(len(first), len(second)))
    return np.asarray(np.maximum(np.quantile(first, ranks), np.quantile(second, ranks)), np.float32)


def usual_distance(frames: Iterable[Tensor], centres: Tensor) -> float:
    """Give the distance term's floor, from the features of familiar frames that the centres were not fitted to."""
    usual = [distances(directions_of(features[None], centres.shape[1]), centres) for features in frames]
    return min(0.9, max(0.0, round(float(np.quantile(torch.cat(usual).numpy(), _LEARNED_SHARE)), 4)))


def _cells_of_frames(features: Callable[[int], Tensor], frames: int) -> list[Tensor]:
    return [_some_cells(features(index), -(-_CELLS // frames)) for index in range(frames)]


def _some_cells(features: Tensor, count: int) -> Tensor:
    cells = features.flatten(1).T
    return functional.normalize(cells[torch.randperm(len(cells))[:count]], dim=1)


def _centres(cells: Tensor, count: int) -> Tensor:
    """Spherical k-means of `N x channels` unit vectors."""
    centres = cells[torch.randperm(len(cells))[:count]]
    for _ in range(_ITERATIONS):
        # NumPy's argmax is several times as fast as torch's.
        nearest = torch.cat(
            [torch.from_numpy((chunk @ centres.T).numpy().argmax(axis=1)) for chunk in cells.split(_CHUNK)]
        )
        # The small share of the old centre keeps one that no cell chose.
        centres = functional.normalize((1e-3 * centres).index_add_(0, nearest, cells), dim=1)
    return centres
