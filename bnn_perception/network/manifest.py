"""`bundle.json`: everything about a bundle except its tensors. Nothing in it names code to run."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field, StrictInt, field_validator

from bnn_perception.schema import Schema

FORMAT_VERSION = 1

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


class SegmentationSpec(Schema):
    method: Literal["mc_dropout"] = "mc_dropout"
    classes: Classes
    width: Width
    dropout: DropoutRate


class SteeringSpec(Schema):
    method: Literal["mc_dropout"] = "mc_dropout"
    channels: Annotated[int, Field(ge=1, le=65536)]
    skip_top: SkipTop
    width: Width
    dropout: DropoutRate
    linear_spread: bool
    wheelbase: Annotated[float, Field(gt=0)]


class NoveltySpec(Schema):
    centres: Annotated[int, Field(ge=1, le=65536)]
    calibration_frames: Annotated[int, Field(ge=1, le=10**7)]
    false_alarm_rate: FalseAlarmRate
    display_range: tuple[float, float]
    """The fixed ends of the novelty overlay's scale."""
    calibrated_on: str = ""
    """What `bnn calibrate` refitted it to. Empty if it is still that of the training data."""


class Manifest(Schema):
    format_version: Literal[1] = 1
    name: str
    licence: str
    trained_on: str
    trunk: TrunkSpec
    segmentation: SegmentationSpec | None
    steering: SteeringSpec | None
    novelty: NoveltySpec
    training: dict[str, float] = Field(default_factory=dict)
    """Figures from validation and cross-validation, for people to read."""
    sha256: dict[str, str] = Field(default_factory=dict)
    """The checksum of each tensor file."""

    def checksum(self) -> str:
        """Of the whole bundle, since it holds the checksums of the tensors and the trunk."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
