"""`bundle.json`: everything about a bundle except its tensors. Nothing in it names code to run."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field, StrictInt, field_validator

from bnn_perception.posterior.networks import MAX_SAMPLES
from bnn_perception.schema import Schema

FORMAT_VERSION = 1

Method = Literal["mc_dropout", "ensemble", "variational", "hmc"]
Noise = Literal["learned", "fixed"]
Byte = Annotated[StrictInt, Field(ge=0, le=255)]
Colour = tuple[Byte, Byte, Byte]
Width = Annotated[StrictInt, Field(ge=2, le=2048)]
DropoutRate = Annotated[float, Field(gt=0, lt=1, strict=True)]
SkipTop = Annotated[float, Field(ge=0, le=0.9, strict=True)]
FalseAlarmRate = Annotated[float, Field(gt=0, le=0.5, strict=True)]


class TrunkChoice(Schema):
    name: str = "facebook/dinov2-small"
    layers: list[Annotated[StrictInt, Field(ge=0)]] = Field(default=[3, 6, 9, 12], min_length=1)
    pixels: Annotated[StrictInt, Field(ge=32 * 32, le=2048 * 1024)] = 476 * 364

    @field_validator("layers")
    @classmethod
    def _ascending(cls, layers: list[int]) -> list[int]:
        if layers != sorted(set(layers)):
            raise ValueError("list each layer once, in ascending order")
        return layers


class TrunkSpec(TrunkChoice):
    sha256: str
    channels: list[Annotated[int, Field(ge=1, le=16384)]]


class SemanticClass(Schema):
    name: Annotated[str, Field(min_length=1, max_length=64)]
    colour: Colour
    drivable: bool = False


Classes = Annotated[list[SemanticClass], Field(min_length=2, max_length=128)]


class SegmentationTask(Schema):
    classes: Classes


class SteeringTask(Schema):
    wheelbase: Annotated[float, Field(gt=0)]


class HeadSpec(Schema):
    method: Method = "mc_dropout"
    width: Width
    dropout: DropoutRate
    networks: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = MAX_SAMPLES
    """How many different ones it can give: an ensemble's members, or the stored draws of HMC."""
    last_layer: bool = False
    """Whether those differ in the last layer alone."""


class SegmentationSpec(SegmentationTask, HeadSpec):
    pass


class SteeringSpec(SteeringTask, HeadSpec):
    channels: Annotated[int, Field(ge=1, le=65536)]
    skip_top: SkipTop
    linear_spread: bool
    noise: Noise = "learned"


class NoveltySpec(Schema):
    centres: Annotated[int, Field(ge=1, le=65536)]
    calibration_frames: Annotated[int, Field(ge=1, le=10**7)]
    false_alarm_rate: FalseAlarmRate
    display_range: tuple[float, float]
    """The fixed ends of the novelty overlay's scale."""
    calibrated_on: str = ""
    """What `bnn calibrate` refitted it to. Empty if it is still that of the training data."""

    @property
    def limit(self) -> float:
        """Familiar footage hardly ever reaches this novelty."""
        return self.display_range[1]


class Description(Schema):
    """What topics, overlays and reports need to know of a model, be it a bundle or the user's own network."""

    name: str
    licence: str
    trained_on: str
    segmentation: SegmentationTask | None
    steering: SteeringTask | None
    novelty: NoveltySpec | None

    def checksum(self) -> str:
        """Of a whole bundle, since its manifest holds the checksums of the tensors and the trunk."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


class Manifest(Description):
    format_version: Literal[1] = 1
    trunk: TrunkSpec
    segmentation: SegmentationSpec | None
    steering: SteeringSpec | None
    novelty: NoveltySpec
    training: dict[str, float] = Field(default_factory=dict)
    """Figures from validation and cross-validation, for people to read."""
    sha256: dict[str, str] = Field(default_factory=dict)
    """The checksum of each tensor file."""
