"""The configuration of `bnn adopt`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    model_validator,
)

from bnn_perception.answers import AnswerTopic
from bnn_perception.classes import Colour, TypedClasses
from bnn_perception.datasets.entries import Described, Labelled, Unlabelled
from bnn_perception.model.adopted_manifest import ArgmaxAt, Holds
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.bundle import is_factory
from bnn_perception.model.framing import InputChoice, Layout
from bnn_perception.model.manifest import BackboneChoice, DropoutRate, Width
from bnn_perception.model.resizing import Enlarge
from bnn_perception.ood.novelty import FalseAlarmRate
from bnn_perception.ood.risk import HARMFUL_ERROR, Confidence, HarmfulError
from bnn_perception.schema import Positive, Schema, read_yaml
from bnn_perception.training.config import BundleName


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | dict) else value


def _nearby(text: str, info: ValidationInfo) -> str:
    """A network's file may lie under --data or beside the config."""
    context = info.context or {}
    places = [Path(context.get(root, ""), Path(text).expanduser()) for root in ("data", "beside")]
    return next((str(place) for place in places if place.exists()), text)


BACKGROUND = {"name": "background", "colour": [0, 0, 0]}
TopicName = Annotated[str, Field(min_length=1)]


class NetworkChoice(Schema):
    onnx: Annotated[str, AfterValidator(_nearby)] | None = None
    factory: str | None = None
    transformers: Annotated[str, AfterValidator(_nearby)] | None = None
    mask_topic: TopicName | None = None
    detections_topic: TopicName | None = None
    steering_topic: TopicName | None = None
    field: str | None = None
    """The path to the angle in a message of `steering_topic`."""
    values: dict[str, Annotated[list[StrictInt | str], BeforeValidator(_as_list)]] = Field(default={})
    """The mask's values, or the detector's class names, for which each of the `classes` stands."""
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.0

    @property
    def answers(self) -> AnswerTopic | None:
        for kind in ("mask", "detections", "steering"):
            if topic := getattr(self, f"{kind}_topic"):
                return AnswerTopic(kind=kind, topic=f"/{topic.lstrip('/')}", field=self.field)
        return None

    @model_validator(mode="after")
    def _one_source(self) -> "NetworkChoice":
        if len(self.model_dump(exclude_none=True, exclude={"field", "values", "min_score"})) != 1:
            raise ValueError(
                "give one of `onnx`, `factory` and `transformers`, or of `mask_topic`, `detections_topic` and "
                "`steering_topic`"
            )
        if bool(self.field) != bool(self.steering_topic):
            raise ValueError("`steering_topic` goes with `field`, the path to the angle in its messages")
        if (self.values and not (self.mask_topic or self.detections_topic)) or (
            self.min_score and not self.detections_topic
        ):
            raise ValueError("`values` goes with a topic of masks or detections, and `min_score` with the latter")
        if self.onnx is not None and not Path(self.onnx).is_file():
            raise ValueError(f"{self.onnx} is not a file under --data or beside the config")
        if self.factory is not None and not is_factory(self.factory):
            raise ValueError("write the factory as package.module:function")
        return self


class OutputChoice(Schema):
    """What is `None` is read from the network."""

    name: str | StrictInt | None = None
    holds: Holds | None = None
    layout: Layout | None = None
    enlarge: Enlarge = "linear"
    argmax_at: ArgmaxAt = "frame"


class WatchingBackbone(BackboneChoice):
    """A second opinion needs few pixels: these make about 210 cells."""

    layers: list[Annotated[StrictInt, Field(ge=0)]] = Field(default=[9, 12], min_length=1)
    pixels: Annotated[StrictInt, Field(ge=32 * 32, le=2048 * 1024)] = 210 * 14 * 14


class HeadChoice(Schema):
    width: Width = 128
    dropout: DropoutRate = 0.3
    steps: Annotated[StrictInt, Field(ge=10, le=10**5)] | None = None
    """By default they follow the number of frames."""


class AdoptionConfig(Schema):
    name: str
    licence: str | None = None
    trained_on: str | None = None
    network: NetworkChoice
    input: InputChoice = InputChoice()
    output: Annotated[
        OutputChoice, BeforeValidator(lambda value: {"name": value} if isinstance(value, str | int) else value)
    ] = OutputChoice()
    classes: TypedClasses | None = None
    drivable: Annotated[list[str], BeforeValidator(_as_list)] = Field(default=[])
    """Names of classes, for when the classes are read from the network."""
    steering: AngleOutput | None = None
    sample_dropout: StrictBool = True
    check_mask: StrictBool = True
    """Whether to refuse a network whose masks of the familiar frames are absurd."""

    familiar: Annotated[list[Unlabelled], BeforeValidator(_as_list), Field(min_length=1)]
    frames: Annotated[StrictInt, Field(ge=2, le=20000)] = 400
    """About the most familiar frames to use, evenly spaced."""
    false_alarm_rate: FalseAlarmRate = 0.05
    harmful_error: HarmfulError = HARMFUL_ERROR
    """The highest limit that may be fitted for the expected error."""
    trunk: BundleName | WatchingBackbone = WatchingBackbone()
    """The watching backbone, or the name of a bundle to take it from."""
    deviation: Positive | None = None
    """That of the distance term. By default it is 4 logits, or follows the spread of the network's angles."""

    labels: Annotated[list[Labelled], BeforeValidator(_as_list)] = Field(default=[])
    void: list[StrictInt | Colour] | None = None
    confidence: Confidence = 0.9
    correct: Annotated[HeadChoice | None, BeforeValidator(lambda on: {} if on is True else on or None)] = None
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 0

    @model_validator(mode="before")
    @classmethod
    def _with_background(cls, fields: Any) -> Any:
        """A detector's classes follow one for the background."""
        network = fields.get("network") if isinstance(fields, dict) else None
        if isinstance(network, dict) and network.get("detections_topic") and isinstance(fields.get("classes"), list):
            return (
                fields | {"classes": [BACKGROUND, *fields["classes"]]}
                if fields["classes"][:1] != [BACKGROUND]
                else fields
            )
        return fields

    @model_validator(mode="after")
    def _suits_a_topic(self) -> "AdoptionConfig":
        if not (answers := self.network.answers):
            return self
        if "output" in self.model_fields_set or self.input.model_fields_set - {"size", "crop", "letterbox"}:
            raise ValueError("a topic takes no `output`, and of `input` only `size`, `crop` and `letterbox`")
        if answers.kind == "mask" and not self.classes:
            raise ValueError("`mask_topic` needs the `classes`, in the order of the mask's values")
        if (answers.kind == "steering" and (self.classes or self.labels)) or (
            answers.kind != "steering" and self.steering
        ):
            raise ValueError("`steering` goes with `steering_topic`, and `classes` and `labels` with the other topics")
        if answers.kind == "detections" and (
            self.labels or self.drivable or (self.input.model_fields_set and not self.input.size)
        ):
            raise ValueError(
                "a detector takes no `labels` or `drivable`, and its `input` needs the `size` that its boxes are in"
            )
        if unknown := set(self.network.values) - {entry.name for entry in self.classes or ()}:
            raise ValueError(f"network.values has {min(unknown)!r}, which is not among the `classes`")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> "AdoptionConfig":
        if self.steering and (self.classes or self.drivable or self.labels):
            raise ValueError("a network that steers takes no `classes`, `drivable` or `labels`")
        if self.steering and not self.steering.unit:
            raise ValueError("`steering` needs a `unit`, radians, degrees or normalised")
        if self.correct and not self.labels:
            raise ValueError("`correct` needs `labels` to learn from")
        return self


def read_adoption(path: Path, data: Path | None = None) -> AdoptionConfig:
    return read_yaml(path, AdoptionConfig, {"data": data or path.parent, "beside": path.parent})


def recorded(config: AdoptionConfig) -> dict[str, Any]:
    """Give the keys that were typed, with paths that hold in any folder. The bundle itself names the backbone."""
    fields: dict[str, Any] = _typed(config)
    fields.pop("trunk", None)
    for source, text in fields["network"].items():
        if text and source in ("onnx", "transformers") and Path(text).exists():
            fields["network"][source] = str(Path(text).absolute())
    for key in {"familiar", "labels"} & set(fields):
        fields[key] = [each for entry in getattr(config, key) for each in _entries(entry)]
    return fields


def _entries(entry: BaseModel) -> list[dict[str, Any]]:
    """Give an entry for each path that its pattern matched, so that footage which is added later is not trusted."""
    fields = _typed(entry)
    if isinstance(entry, Described):
        root = entry.inputs()[0].root.absolute()
        for truth, key in (("labels", "folder"), ("anomalies", "folder"), ("steering", "log")):
            if (text := (fields.get(truth) or {}).get(key)) and not text.startswith("{input}"):
                fields[truth][key] = str(root / Path(text).expanduser())
    pattern = next((key for key in ("path", "bags") if key in fields), None)
    return [fields | {pattern: path} for path in fields[pattern]] if pattern else [fields]


def _typed(value: Any) -> Any:
    if isinstance(value, BaseModel):
        # `correct: true` sets no field, and an empty mapping would switch it off.
        names = value.model_fields_set or type(value).model_fields
        return {name: _typed(field) for name, field in value if name in names}
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(each) for each in value]
    return str(value.absolute()) if isinstance(value, Path) else value
