"""The configuration of `bnn train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bnn_perception.classes import Colour, TypedClasses
from bnn_perception.datasets.entries import Labelled, Steered, Unlabelled
from bnn_perception.datasets.layouts import CITYSCAPES, COMMA10K
from bnn_perception.model.bundle import load_bundle
from bnn_perception.model.manifest import BackboneChoice, DistanceTermChoice, DropoutRate, Method, Noise, SkipTop, Width
from bnn_perception.ood.novelty import FalseAlarmRate
from bnn_perception.ood.risk import Confidence, HarmfulError
from bnn_perception.schema import Positive, Schema, read_yaml

Steps = Annotated[StrictInt, Field(ge=0, le=10**6)]
Batch = Annotated[StrictInt, Field(ge=2, le=1024)]
_DATASETS = {"cityscapes": CITYSCAPES, "comma10k": COMMA10K}


class PosteriorConfig(Schema):
    """These settings are for fitting the sampled layers by themselves."""

    length_scale: Annotated[float, Field(ge=1e-3, le=1e3, strict=True)] = 3.0
    """The prior on each weight is N(0, 1 / length_scale^2)."""
    steps: Annotated[StrictInt, Field(ge=10, le=10**6)] = 1500
    batch: Batch = 256
    learning_rate: Positive = 3e-3
    pixels: Annotated[StrictInt, Field(ge=100, le=10**6)] = 50_000
    """How many labelled pixels count as segmentation's independent observations."""
    members: Annotated[StrictInt, Field(ge=2, le=64)] = 8
    chains: Annotated[StrictInt, Field(ge=2, le=16)] = 2
    warm_up: Annotated[StrictInt, Field(ge=10, le=10**5)] = 100
    draws: Annotated[StrictInt, Field(ge=10, le=10**4)] = 250
    tree_depth: Annotated[StrictInt, Field(ge=1, le=12)] = 7
    last_layer: StrictBool | None = None


class HeadConfig(Schema):
    method: Method = "mc_dropout"
    posterior: PosteriorConfig = PosteriorConfig()
    mirror: StrictBool = True
    steps: Steps = 2000

    @property
    def refits(self) -> bool:
        """Tell whether the sampled layers are fitted again once the rest of the head is frozen."""
        return self.method != "mc_dropout" or not self.steps


class RiskConfig(Schema):
    confidence: Confidence = 0.9
    false_alarm_rate: FalseAlarmRate | None = None
    """The limit's part of `novelty.false_alarm_rate`. By default it is half."""
    harmful_error: HarmfulError | None = None
    """The highest limit that may be fitted. By default it is that of `start_from`, or 0.15."""
    folds: Annotated[StrictInt, Field(ge=2, le=20)] | None = None
    """Calibrate on the training frames, each judged by a head trained without its fold, instead of on `val`."""
    drivable_bound: StrictBool = True
    """Whether to claim a bound for the drivable area too. Switch it off if a test shows that it does not hold."""


class SegmentationConfig(HeadConfig):
    train: Annotated[list[Labelled], Field(min_length=1)]
    val: list[Labelled] = Field(default=[])
    old_val: list[Labelled] = Field(default=[])
    """With `start_from`, frames of the old domain, which both bundles are scored on and nothing is fitted to."""
    classes: TypedClasses
    void: list[StrictInt | Colour] | None = None
    """For entries that list none of their own. By default it is 255."""
    zooms: Annotated[StrictInt, Field(ge=0, le=64)] = 0
    """How many enlarged parts of each frame it learns from too. A backbone on few pixels sees too few cells without."""
    width: Width = 192
    dropout: DropoutRate = 0.3
    batch: Batch = 8
    learning_rate: Positive = 3e-3
    distance_term: DistanceTermChoice | None = DistanceTermChoice()
    risk: RiskConfig = RiskConfig()

    @field_validator("distance_term", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="before")
    @classmethod
    def _a_data_sets_own_classes(cls, fields: Any) -> Any:
        return cls.with_a_data_sets_classes(fields)

    @staticmethod
    def with_a_data_sets_classes(fields: Any) -> Any:
        if isinstance(fields, dict) and "classes" not in fields and isinstance(train := fields.get("train"), list):
            for key, dataset in _DATASETS.items():
                if all(isinstance(entry, dict) and key in entry for entry in train):
                    return fields | {"classes": list(dataset.classes.values())}
        return fields

    @model_validator(mode="after")
    def _every_class_is_labelled(self) -> "SegmentationConfig":
        datasets = [next((d for key, d in _DATASETS.items() if hasattr(entry, key)), None) for entry in self.train]
        offered = [entry.name for dataset in datasets if dataset for entry in dataset.classes.values()]
        if all(datasets) and (unknown := [entry.name for entry in self.classes if entry.name not in offered]):
            raise ValueError(f"the data set has no class {unknown[0]!r}, only {', '.join(dict.fromkeys(offered))}")
        return self


class SteeringConfig(HeadConfig):
    drives: Annotated[list[Steered], Field(min_length=1)]
    val: list[Steered] = Field(default=[])
    wheelbase: Positive
    linear_spread: StrictBool = True
    noise: Noise = "learned"
    l2: Annotated[float, Field(ge=1e-12, le=1e3, strict=True)] | None = None
    """With fixed noise, the multiplier of the L2 term in the loss. By default it is chosen on held-out frames."""
    layers: Annotated[StrictInt, Field(ge=1)] = 1
    """How many of the backbone's chosen layers it reads, counted from the last."""
    skip_top: SkipTop = 0.4
    """The share of the frame's height that it leaves out, so that it learns the road and not the skyline."""
    width: Width = 128
    dropout: DropoutRate = 0.1
    batch: Batch = 32
    learning_rate: Positive = 2e-3

    @property
    def refits(self) -> bool:
        return super().refits or self.noise == "fixed"

    @model_validator(mode="after")
    def _l2_is_used(self) -> "SteeringConfig":
        if self.l2 is not None and self.noise != "fixed":
            raise ValueError("`l2` goes with `noise: fixed`")
        return self


class NoveltyConfig(Schema):
    centres: Annotated[StrictInt, Field(ge=1, le=16384)] = 2048
    false_alarm_rate: FalseAlarmRate = 0.05


def _bundle(model: str, info: ValidationInfo) -> str:
    beside = Path((info.context or {}).get("data", ""), model)
    return str(beside) if (beside / "bundle.json").is_file() else model


BundleName = Annotated[str, Field(min_length=1), AfterValidator(_bundle)]


class DistilConfig(Schema):
    teacher: BundleName
    frames: Annotated[list[Unlabelled], Field(min_length=1)]
    """Each entry has an equal share of the views."""
    views: Annotated[StrictInt, Field(ge=8, le=10**6)] = 4000
    """How many altered views of those frames the teacher is run on."""
    steps: Annotated[StrictInt, Field(ge=10, le=10**6)] = 6000
    batch: Batch = 8
    learning_rate: Positive = 3e-3


class TrainingConfig(Schema):
    name: str
    licence: str = "Not stated."
    trained_on: str = "Not stated."
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 0
    start_from: BundleName | None = None
    keep: Annotated[float, Field(ge=0, lt=1)] = 0.65
    """With `start_from`, the share of the old weights in the new. With 0, the old bundle is only a starting point."""
    distil: DistilConfig | None = None
    split: Literal["time", "drive"] = "time"
    folds: Annotated[StrictInt, Field(ge=2, le=20)] = 5
    block_seconds: Positive = 10.0
    trunk: BackboneChoice = BackboneChoice()
    segmentation: SegmentationConfig | None = None
    steering: SteeringConfig | None = None
    novelty: NoveltyConfig = NoveltyConfig()

    @model_validator(mode="before")
    @classmethod
    def _inherited(cls, fields: Any, info: ValidationInfo) -> Any:
        """The classes and the wheelbase need not be typed again. A class is known by its name."""
        if not isinstance(fields, dict):
            return fields
        teacher = distil.get("teacher") if isinstance(distil := fields.get("distil"), dict) else None
        if not isinstance(model := fields.get("start_from") or teacher, str):
            return fields
        old = load_bundle(_bundle(model, info)).manifest
        if old.segmentation and isinstance(task := fields.get("segmentation"), dict):
            known = {entry.name: entry.model_dump() for entry in old.segmentation.classes}
            task = SegmentationConfig.with_a_data_sets_classes(task)
            if isinstance(typed := task.get("classes", list(known)), list):
                named = [{"name": entry} if isinstance(entry, str) else entry for entry in typed]
                classes = [known.get(str(e.get("name")), {}) | e if isinstance(e, dict) else e for e in named]
                fields = fields | {"segmentation": task | {"classes": classes}}
        if old.steering and isinstance(task := fields.get("steering"), dict):
            fields = fields | {"steering": {"wheelbase": old.steering.wheelbase} | task}
        return fields

    @model_validator(mode="after")
    def _has_a_task(self) -> "TrainingConfig":
        if not self.segmentation and not self.steering and not self.distil:
            raise ValueError("give `segmentation`, `steering` or both")
        if self.distil and self.start_from:
            raise ValueError("give `distil` or `start_from`, but not both")
        if not self.start_from and (
            "keep" in self.model_fields_set or (self.segmentation and self.segmentation.old_val)
        ):
            raise ValueError("`keep` and `segmentation.old_val` go with `start_from`")
        for head in filter(None, (self.segmentation, self.steering)):
            if head.steps < 10 and (head.steps or not self.start_from):
                raise ValueError("`steps` must be 10 or more, or else 0 with `start_from`")
        return self


def read_config(path: Path, data: Path | None = None) -> TrainingConfig:
    """Relative paths start at `data`, or else at the file's own folder."""
    return read_yaml(path, TrainingConfig, {"data": data or path.parent})
