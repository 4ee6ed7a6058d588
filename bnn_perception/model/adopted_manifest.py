"""`bundle.json` of an adopted network."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.framing import InputSpec, Layout
from bnn_perception.model.manifest import BundleManifest, DistanceTermSpec, DropoutRate, Width
from bnn_perception.schema import Schema

Holds = Literal["logits", "probabilities", "sigmoid"]
_LEAST_PROBABILITY = 1e-7


class OutputSpec(Schema):
    name: str
    holds: Holds = "logits"
    """`probabilities` sum to 1 over the channels, and `sigmoid` is a probability in each channel by itself."""
    layout: Layout = "nchw"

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


class DropoutSite(Schema):
    """This is one of the network's own dropout layers, whose mask is an input of `sampled.onnx`."""

    name: str
    shape: list[Annotated[int, Field(ge=1)]]
    rate: DropoutRate


class CorrectionSpec(Schema):
    width: Width = 64
    dropout: DropoutRate = 0.3


class NetworkSpec(Schema):
    input: InputSpec
    output: OutputSpec
    dropout: list[DropoutSite] = Field(default=[])
    angles: AngleOutput | None = None


class AdoptedManifest(BundleManifest):
    network: NetworkSpec
    distance_term: DistanceTermSpec
    correction: CorrectionSpec | None = None

    @model_validator(mode="after")
    def _has_one_task(self) -> "AdoptedManifest":
        if bool(self.segmentation) == bool(self.steering) or bool(self.steering) != bool(self.network.angles):
            raise ValueError("an adopted network either segments, or steers and has `angles`")
        return self
