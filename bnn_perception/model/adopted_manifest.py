"""`bundle.json` of an adopted network."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from bnn_perception.classes import MAX_CLASSES
from bnn_perception.heads.reduction import labels_of
from bnn_perception.model.angles import AngleOutput, Number
from bnn_perception.model.framing import InputSpec, Layout
from bnn_perception.model.manifest import BundleManifest, DistanceTermSpec, DropoutRate, Width
from bnn_perception.model.resizing import Enlarge, enlarged, top_classes
from bnn_perception.schema import Schema

Holds = Literal["logits", "probabilities", "sigmoid"]
ArgmaxAt = Literal["frame", "input"]
_LEAST_PROBABILITY = 1e-7
_TASKS = "segmentation", "steering", "detection"


class OutputSpec(Schema):
    name: str
    holds: Holds = "logits"
    """`probabilities` sum to 1 over the channels, and `sigmoid` is a probability in each channel by itself."""
    layout: Layout = "nchw"
    enlarge: Enlarge | None = None
    """How the output is brought to the mask's size. Bundles that do not say have their mask from `labels_of`."""
    argmax_at: ArgmaxAt = "frame"
    """The size at which the top class is taken. From the input's, the labels are copied to the frame's pixels."""

    def logits(self, values: Tensor) -> Tensor:
        """Give the network's output as logits, on the second axis."""
        if self.holds == "logits":
            return values
        log_yes = values.clamp_min(_LEAST_PROBABILITY).log()
        return log_yes if self.holds == "probabilities" else log_yes - (1 - values).clamp_min(_LEAST_PROBABILITY).log()

    def class_logits(self, values: Tensor) -> Tensor:
        """Give a segmentation's output as `N x classes x h x w` logits. One channel stands for the second of two."""
        if values.ndim == 3:
            values = values[:, None]
        elif self.layout == "nhwc":
            values = values.permute(0, 3, 1, 2)
        logits = self.logits(values)
        return functional.pad(logits, (0, 0, 0, 0, 1, 0)) if logits.shape[1] == 1 else logits

    def scores(self, logits: Tensor) -> Tensor:
        """Undo `logits`, since a team's own code interpolates what the network gives."""
        return logits if self.holds == "logits" else logits.exp() if self.holds == "probabilities" else logits.sigmoid()


class StoredAngles(AngleOutput):
    def meanings(self, count: int) -> list[Number]:
        """In a bundle without `gives`, a second number is always the log variance."""
        return self.gives or (["angle"] if count == 1 else ["angle", "log_variance"])


class DropoutSite(Schema):
    """This is one of the network's own dropout layers, whose mask is an input of `sampled.onnx`."""

    name: str
    shape: list[Annotated[int, Field(ge=1)]]
    rate: DropoutRate


class CorrectionSpec(Schema):
    width: Width = 64
    dropout: DropoutRate = 0.3


class OpinionSpec(Schema):
    width: Width
    dropout: DropoutRate
    map_scale: Annotated[int, Field(ge=1, le=16)]
    """Map pixels along one side of a backbone cell."""
    replaces_mask: bool = False


class ListeningSpec(Schema):
    """This says how to read the answers of a network that the bundle does not run."""

    values: dict[str, Annotated[int, Field(ge=0, lt=MAX_CLASSES)]] = Field(default={})
    """The class for which each of a mask's values, or each of a detector's class names, stands."""
    has_colours: bool = False
    """Whether the mask shows each class in its colour."""
    min_score: float = 0.0
    has_input_pixels: bool = False
    """Whether boxes are in the pixels of the network's input, and not the camera's."""
    can_repeat: bool = False
    """Whether it gave the same answer to different familiar pictures, so that this does not show that it is stuck."""


class NetworkSpec(Schema):
    input: InputSpec
    output: OutputSpec
    dropout: list[DropoutSite] = Field(default=[])
    angles: StoredAngles | None = None

    def seen_logits(self, values: Tensor, camera: tuple[int, int]) -> Tensor:
        """Give a segmentation's output as the `N x classes x h x w` logits of what it saw of a frame of this size."""
        logits, output = self.output.class_logits(values), self.output
        is_coarse = logits.shape[2:] != self.input.shape
        if output.enlarge and is_coarse and (self.input.letterbox or output.argmax_at == "input"):
            logits = output.logits(enlarged(output.scores(logits), self.input.shape, output.enlarge))
        return self.input.without_letterbox(logits, camera)

    def mask(self, logits: Tensor, size: tuple[int, int]) -> Tensor:
        """Give the uint8 labels of `seen_logits`, as `N x height x width`."""
        if self.output.enlarge is None:
            return labels_of(logits, *size)
        way = self.output.enlarge if self.output.argmax_at == "frame" else "nearest"
        return top_classes(self.output.scores(logits), size, way)


class AdoptedManifest(BundleManifest):
    network: NetworkSpec
    listening: ListeningSpec | None = None
    distance_term: DistanceTermSpec
    second_opinion: OpinionSpec | None = None
    correction: CorrectionSpec | None = None
    """Only a bundle of format 2 has this, and it has no second opinion."""

    @property
    def task(self) -> str:
        return next(name for name in _TASKS if getattr(self, name))

    @property
    def has_own_mask(self) -> bool:
        return not (self.correction or (self.second_opinion and self.second_opinion.replaces_mask))

    @model_validator(mode="after")
    def _has_one_task(self) -> "AdoptedManifest":
        if sum(bool(getattr(self, name)) for name in _TASKS) != 1 or bool(self.steering) != bool(self.network.angles):
            raise ValueError("an adopted network either segments, detects, or steers and has `angles`")
        if bool(self.answers) != bool(self.listening) or (
            self.detection and not (self.answers and self.second_opinion)
        ):
            raise ValueError("`answers` goes with `listening`, and a detector needs both and a `second_opinion`")
        if self.correction and self.second_opinion:
            raise ValueError("an adopted network has either a `correction` or a `second_opinion`")
        return self
