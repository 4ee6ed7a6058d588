"""The interface of a task: all that the node, a replay, an evaluation and mining know of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.datasets.description import Labels
from bnn_perception.datasets.labels import Truth
from bnn_perception.heads.reduction import Reduction
from bnn_perception.inference.parameters import LoopParameters, Parameters
from bnn_perception.inference.prediction import Map, Prediction, Result
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.overlays import Drawn
from bnn_perception.messages.standard import Message
from bnn_perception.metrics.histogram import Accumulator, Curves, Floats, Scores
from bnn_perception.metrics.table import Need
from bnn_perception.model.interface import Samples
from bnn_perception.model.manifest import Description
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.risk import Risk
from bnn_perception.uncertainty.tensors import Tensors

Outputs = Mapping[str, NDArray[Any]]
"""One frame's measures, on the host and without the batch axis."""
Columns = dict[str, float | None]
Draw = Callable[[Picture, Result], Drawn]
"""It is given the camera's picture, at the overlay's size."""
MEASURES = ("entropy", "mutual_information", "variation_ratio")
"""Those of a classifier whose means a frame has."""


@dataclass(frozen=True)
class Scene:
    """This is what a result needs of its frame, beside the measures."""

    camera: tuple[int, int]
    """Its height and width."""
    ignore: IgnoreMask
    boxes: Sequence[Detection]
    """Their detector's."""


class History(Protocol):
    """This is what is kept of a drive."""

    alarm_sources: Sequence[str]
    risk: Risk | None

    def series(self, column: str) -> Floats: ...


class Panel(NamedTuple):
    """This is one plot of a drive's timeline. Its arrays have a value for each frame."""

    title: str
    unit: str
    values: Floats
    colour: str = "#1f6fc4"
    limit: float = math.nan
    band: tuple[Floats, Floats] | None = None
    """The ends of a shaded interval, which are NaN where there is none."""
    beside: tuple[Floats, str] | None = None
    """A second line, with its colour."""
    bottom: float | None = 0
    is_logarithmic: bool = False


@dataclass(frozen=True)
class Case:
    """This is one frame of an evaluation."""

    result: Result
    truth: Truth
    is_out: bool
    """Whether the frame is out of distribution."""
    ignore: IgnoreMask
    large_error: float
    harmful_error: float


@dataclass
class FrameScores:
    """This is what is found on one frame. Each task adds its part."""

    accumulators: dict[str, Accumulator] = field(default_factory=dict)
    """By family."""
    measures: dict[str, float] = field(default_factory=dict)
    maps: dict[str, Map] = field(default_factory=dict)
    """The measures of each pixel."""
    flags: dict[str, bool] = field(default_factory=dict)
    faults: dict[str, float] = field(default_factory=dict)
    """By the gallery's section. Higher is worse."""
    pictures: dict[str, Callable[..., Picture]] = field(default_factory=dict)
    """Each draws the truth, at a `width`."""
    columns: Columns = field(default_factory=dict)


class Family(NamedTuple):
    """These are the scores that come from one accumulator."""

    scores: Callable[[Accumulator], Scores]
    curves: Callable[[Accumulator], Curves] = lambda _: {}
    notes: Callable[[Accumulator], dict[str, str]] = lambda _: {}
    """What a reader must be told beside a score."""


class Section(NamedTuple):
    """This is a section of the gallery."""

    title: str
    describe: Callable[[float], str]


@dataclass(frozen=True)
class Task(ABC):
    manifest: Description
    name: ClassVar[str]
    """Its key in a manifest, and among a model's samples."""

    # From samples to a prediction.

    def measures(self, samples: Samples, known: Tensors, reduce: Reduction, *, deterministic: bool) -> Tensors:
        """`known` holds the predictor's inputs, the novelty's measures, and `counted` for the size of the maps.

        With `deterministic`, the last of the networks is the ordinary pass, and no sample.
        """
        return {}

    @staticmethod
    @abstractmethod
    def tolerances(expected: Tensors) -> dict[str, float]:
        """Give the most by which each of its measures that is among these may differ on another runtime, on average."""

    @abstractmethod
    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction: ...

    # The alarm.

    flag: ClassVar[str] = ""
    """The name under which it flags frames, if it does."""
    cause: ClassVar[str] = ""
    """What an alarm that it raised means."""

    def can_flag(self, parameters: LoopParameters) -> bool:
        return bool(self.flag)

    def flags(self, prediction: Prediction) -> bool:
        return False

    # Messages and pictures.

    types: ClassVar[Mapping[str, str]] = {}
    """The message type of each of its topics."""
    urgent: ClassVar[Sequence[str]] = ()
    """The topics that go out even before the status."""
    ros_packages: ClassVar[Sequence[str]] = ()
    """Without these, the node cannot publish its result."""

    def messages(self, result: Result, parameters: Parameters) -> Iterator[Message]:
        return iter(())

    @abstractmethod
    def with_published(self, prediction: Prediction, messages: Mapping[str, Any], scene: Scene) -> Prediction:
        """Undo `messages`. Beside each topic's message there is `diagnostics`, with the node's latest values."""

    def image_sizes(self, prediction: Prediction) -> dict[str, tuple[int, ...]]:
        """Give the height and width of its images, by the namespace that has their `camera_info`."""
        return {}

    @abstractmethod
    def overlays(self) -> dict[str, Draw]: ...

    def key_lines(self, width: int) -> int:
        """Count the lines of the longest key of its overlays."""
        return 1

    # Replay and mining.

    peak: ClassVar[str]
    """The column whose peaks the timeline of a long drive must keep."""
    terms: ClassVar[str] = ""
    """Those in its panels that a report must explain."""
    has_pre_labels: ClassVar[bool] = False

    @abstractmethod
    def columns(self, prediction: Prediction) -> Columns:
        """Give its part of `frames.csv`."""

    @abstractmethod
    def panels(self, drive: History) -> Iterator[Panel]: ...

    @abstractmethod
    def worth(self, prediction: Prediction) -> float:
        """Score how much a label of this frame would teach."""

    @abstractmethod
    def reason(self, prediction: Prediction) -> str:
        """Say what made that score."""

    def pre_label(self, prediction: Prediction) -> NDArray[np.uint8] | None:
        """Give class indices for people to correct, if it `has_pre_labels`."""
        return None

    # Evaluation.

    truth: ClassVar[str]
    """The key of an input that has its ground truth."""
    truth_columns: ClassVar[Sequence[str]] = ()
    """Those that `score` adds to `frames.csv`."""
    sections: ClassVar[Mapping[str, Section]]

    def completed(self, labels: Labels) -> Labels:
        """Fill in what an input's `labels` may leave out."""
        return labels

    @abstractmethod
    def offers(self) -> set[Need]:
        """Give the needs of scores that it meets."""

    @abstractmethod
    def families(self) -> dict[str, Family]: ...

    @abstractmethod
    def score(self, case: Case, found: FrameScores) -> None: ...

    def _limit_words(self, drive: History, side: str) -> str:
        if self.flag in drive.alarm_sources:
            return f"flagged {side} (dashed)"
        return f"it would be flagged {side} (dashed), but alarm_on leaves it out"


def entropy_panels(drive: History, what: str) -> Iterator[Panel]:
    yield Panel(f"{what} entropy: total uncertainty", "nat", drive.series("entropy"))
    yield Panel(f"{what} mutual information: the epistemic part", "nat", drive.series("mutual_information"))


def times_novelty(doubt: float, prediction: Prediction) -> float:
    """With no expected error, a task's own doubt stands in for a frame's worth, times the novelty if that is known."""
    return doubt if prediction.novelty is None else doubt * prediction.ood.score
