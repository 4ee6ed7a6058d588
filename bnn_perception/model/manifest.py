"""`bundle.json`: everything about a bundle except its tensors. Nothing in it names code to run."""

import hashlib
import json
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, field_validator, model_validator

from bnn_perception.answers import AnswerTopic
from bnn_perception.classes import Classes, SemanticClass
from bnn_perception.ood.novelty import NoveltySpec
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.schema import MAX_SAMPLES, Schema

FORMAT_VERSION = 3

Method = Literal["mc_dropout", "ensemble", "variational", "hmc"]
Noise = Literal["learned", "fixed"]
Width = Annotated[StrictInt, Field(ge=2, le=2048)]
DropoutRate = Annotated[float, Field(gt=0, lt=1, strict=True)]
SkipTop = Annotated[float, Field(ge=0, le=0.9, strict=True)]


class BackboneChoice(Schema):
    name: str = "facebook/dinov2-small"
    layers: list[Annotated[StrictInt, Field(ge=0)]] = Field(default=[3, 6, 9, 12], min_length=1)
    pixels: Annotated[StrictInt, Field(ge=32 * 32, le=2048 * 1024)] = 476 * 364
    stride: Annotated[StrictInt, Field(ge=1, le=128)] | None = None
    """Pixels across one cell of the features. Training measures it, and a bundle of format 1 does not state it."""
    precision: Literal["float32", "int8"] = "float32"
    """The heads are fitted on such features, and it is what the precision `auto` means on a CPU."""

    @field_validator("layers")
    @classmethod
    def _ascending(cls, layers: list[int]) -> list[int]:
        if layers != sorted(set(layers)):
            raise ValueError("list each layer once, in ascending order")
        return layers


class BackboneSpec(BackboneChoice):
    sha256: str
    channels: list[Annotated[int, Field(ge=1, le=16384)]]

    @property
    def weights(self) -> str:
        """This identifies the weights as they are run, for the keys of caches."""
        return self.sha256 if self.precision == "float32" else f"{self.sha256} {self.precision}"


class MaskSpec(Schema):
    classes: Classes


class AngleSpec(Schema):
    wheelbase: Annotated[float, Field(gt=0)]


class DetectionSpec(Schema):
    classes: Classes
    """The first is the background."""
    recall: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The second opinion's mean probability of a box, within their boxes on held-out familiar frames."""
    limit: Annotated[float, Field(ge=0, le=1)] = 0.0
    """A frame is flagged if missed objects cover more than this share of it."""


class HeadSpec(Schema):
    method: Method = "mc_dropout"
    width: Width
    dropout: DropoutRate
    networks: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = MAX_SAMPLES
    """How many different ones it can give: an ensemble's members, or the stored draws of HMC."""
    last_layer: bool = False
    """Whether those differ in the last layer alone."""


class DistanceTermChoice(Schema):
    centres: Annotated[StrictInt, Field(ge=1, le=16384)] = 512
    deviation: Annotated[float, Field(gt=0, le=100, strict=True)] = 4.0
    """That of a logit whose feature is at right angles to every centre."""


class DistanceTermSpec(DistanceTermChoice):
    centres: Annotated[StrictInt, Field(ge=1, le=65536)] = 512
    floor: Annotated[float, Field(ge=0, lt=1)]
    """The distance from the centres within which a feature counts as learned."""


class SegmentationSpec(MaskSpec, HeadSpec):
    distance_term: DistanceTermSpec | None = None


class SteeringSpec(AngleSpec, HeadSpec):
    channels: Annotated[int, Field(ge=1, le=65536)]
    skip_top: SkipTop
    linear_spread: bool
    noise: Noise = "learned"


class Description(Schema):
    """This tells topics, overlays and reports about a model, be it a bundle or the user's own network."""

    name: str
    licence: str
    trained_on: str
    segmentation: MaskSpec | None
    steering: AngleSpec | None
    detection: DetectionSpec | None = None
    answers: AnswerTopic | None = None
    """Where their network's answers are heard, if the bundle does not run it."""
    novelty: NoveltySpec | None
    risk: RiskSpec | None = None
    trunk: BackboneSpec | None = None
    sha256: dict[str, str] = Field(default_factory=dict)
    """The checksum of each tensor file, or of a module's weights."""

    @model_validator(mode="after")
    def _risk_fits_the_classes(self) -> "Description":
        if self.risk and not (self.segmentation and self.risk.fits(len(self.drivable))):
            raise ValueError("`risk` was not made for these classes")
        return self

    @property
    def classes(self) -> list[SemanticClass]:
        """Return those of its mask or its boxes."""
        return task.classes if (task := self.segmentation or self.detection) else []

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    @property
    def drivable(self) -> list[bool]:
        """Say of each class whether it is drivable."""
        return [entry.drivable for entry in self.segmentation.classes] if self.segmentation else []

    @property
    def valid_risk(self) -> RiskSpec:
        """Return `risk`, without its bounds if nothing says any longer which footage they were fitted on."""
        risk, novelty = self.risk or RiskSpec(), self.novelty
        is_moved = novelty and novelty.calibrated_on and not (novelty.labelled or risk.calibrated_on)
        return risk.without_bounds() if is_moved else risk

    def checksum(self) -> str:
        """This identifies the whole model, since it covers the checksums of the tensors and the backbone."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


class BundleManifest(Description):
    format_version: Literal[3] = 3
    trunk: BackboneSpec
    novelty: NoveltySpec
    training: dict[str, float] = Field(default_factory=dict)
    """Figures from validation and cross-validation, for people to read."""


class Manifest(BundleManifest):
    """This is that of a bundle whose heads were trained."""

    segmentation: SegmentationSpec | None
    steering: SteeringSpec | None


def migrated(fields: Any) -> Any:
    """Bring the contents of a `bundle.json` up to this release's format, with the same meaning."""
    if not isinstance(fields, dict) or (version := fields.get("format_version", 1)) not in (1, 2):
        return fields
    if version == 1:
        # It took the top of the overlay's colour scale as the threshold, and always scored frames by their mean.
        with suppress(KeyError, IndexError, TypeError):  # Validation names what is missing.
            fields["novelty"] |= {"frame_score": "mean", "obstacle_threshold": fields["novelty"]["display_range"][1]}
    return fields | {"format_version": FORMAT_VERSION}  # Format 3 only adds fields.
