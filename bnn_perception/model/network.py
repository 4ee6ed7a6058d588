"""The user's own network, as a factory describes it."""

import importlib
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from bnn_perception.classes import MAX_CLASSES, SemanticClass, coloured
from bnn_perception.errors import BnnError, ConfigError, one_line
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.manifest import AngleSpec, Description, MaskSpec
from bnn_perception.ood.novelty import FalseAlarmRate, NoveltySpec
from bnn_perception.schema import explain


class Network(AngleOutput):
    """This is a torch module with dropout, and what its numbers mean."""

    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    module: nn.Module
    task: Literal["segmentation", "steering"]
    preprocess: Callable[[Any], Tensor]
    """From a uint8 RGB array, `H x W x 3`, to the module's input: a batch of one, on the CPU."""
    name: str = ""
    trained_on: str = "Not stated."
    licence: str = "Not stated."

    classes: Annotated[list[str | SemanticClass], Field(max_length=MAX_CLASSES)] = Field(default=[])
    """For segmentation, whose module gives `1 x classes x h x w` logits that cover the whole frame."""

    output: str | int | None = None
    """The key or the place of the output to use, if the module gives several. By default it is the main one."""

    feature_layer: str | None = None
    """A submodule before the first dropout, on whose output novelty is measured."""
    familiar: list[np.ndarray] = Field(default=[])
    """RGB frames like the training data, in the order of time, for novelty to be measured from."""
    false_alarm_rate: FalseAlarmRate = 0.05

    @model_validator(mode="after")
    def _complete(self) -> "Network":
        if self.task == "segmentation" and (len(self.classes) < 2 or self.unit or self.bins):
            raise ValueError("segmentation needs two `classes` or more, and takes no `unit` or `bins`")
        if self.task == "steering" and (not self.unit or self.classes):
            raise ValueError("steering needs a `unit`, radians, degrees or normalised, and takes no `classes`")
        if (self.feature_layer is None) != (not self.familiar):
            raise ValueError("novelty needs both a `feature_layer` and `familiar` frames to measure from")
        if self.feature_layer is not None and self.feature_layer not in dict(self.module.named_modules()):
            raise ValueError(f"the module has no layer {self.feature_layer!r}; see its named_modules()")
        return self

    @field_validator("classes", mode="before")
    @classmethod
    def _with_colours(cls, classes: Any) -> Any:
        """A bare name stays one."""
        if not isinstance(classes, list):
            return classes
        return [old if isinstance(old, str) else new for old, new in zip(classes, coloured(classes), strict=True)]

    def describe(self, novelty: NoveltySpec | None) -> Description:
        return Description(
            name=self.name or type(self.module).__name__,
            licence=self.licence,
            trained_on=self.trained_on,
            segmentation=MaskSpec(classes=coloured(self.classes)) if self.classes else None,
            steering=AngleSpec(wheelbase=self.wheelbase) if self.task == "steering" else None,
            novelty=novelty,
        )


def call_factory(factory: str) -> object:
    """Import and call `package.module:factory`."""
    module, _, function = factory.partition(":")
    try:
        return getattr(importlib.import_module(module), function)()
    except BnnError:
        raise
    except pydantic.ValidationError as error:
        raise ConfigError(f"The network of {factory}: {explain(error)}.") from error
    except Exception as error:  # It is the user's code.
        remedy = " Install it, or add its folder to PYTHONPATH." if isinstance(error, ModuleNotFoundError) else ""
        raise ConfigError(f"{factory} failed with {type(error).__name__}: {one_line(error)}.{remedy}") from error


def load_network(factory: str) -> Network:
    if not isinstance(network := call_factory(factory), Network):
        raise ConfigError(
            f"{factory} must return a bnn_perception.Network, which holds the module with its preprocessing, task, "
            f"classes and units, but returned {type(network).__name__}."
        )
    return network
