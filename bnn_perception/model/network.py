"""The user's own network, as a factory describes it."""

import colorsys
import importlib
import itertools
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import Field, model_validator
from torch import Tensor, nn

from bnn_perception.errors import BnnError, ConfigError, one_line
from bnn_perception.model.manifest import (
    Description,
    SegmentationTask,
    SemanticClass,
    SteeringTask,
)
from bnn_perception.ood.novelty import FalseAlarmRate, NoveltySpec
from bnn_perception.schema import NonZero, Schema, explain


class Network(Schema):
    """This is a torch module with dropout, and what its numbers mean."""

    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    module: nn.Module
    task: Literal["segmentation", "steering"]
    preprocess: Callable[[Any], Tensor]
    """From a uint8 RGB array, `H x W x 3`, to the module's input: a batch of one, on the CPU."""
    name: str = ""
    trained_on: str = "Not stated."
    licence: str = "Not stated."

    classes: Annotated[list[str | SemanticClass], Field(max_length=128)] = Field(default=[])
    """For segmentation, whose module gives `1 x classes x h x w` logits that cover the whole frame."""

    unit: Literal["radians", "degrees"] | None = None
    """For steering, whose module gives an angle, or an angle and the logarithm of its noise variance."""
    ratio: NonZero = 1.0
    """The module's angle for each such unit at the front wheels. Negative if right is positive."""
    bins: list[float] = Field(default=[])
    """The ascending centres of the angles, if the module gives a logit for each instead."""
    noise_variance: Annotated[float, Field(ge=0)] = 0.0
    """In the module's unit squared, if it gives an angle alone."""
    wheelbase: Annotated[float, Field(gt=0)] = 2.7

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
            raise ValueError("steering needs a `unit`, radians or degrees, and takes no `classes`")
        if len(self.bins) == 1 or any(low >= high for low, high in itertools.pairwise(self.bins)):
            raise ValueError("`bins` must be two angles or more, in ascending order")
        if (self.feature_layer is None) != (not self.familiar):
            raise ValueError("novelty needs both a `feature_layer` and `familiar` frames to measure from")
        if self.feature_layer is not None and self.feature_layer not in dict(self.module.named_modules()):
            raise ValueError(f"the module has no layer {self.feature_layer!r}; see its named_modules()")
        return self

    @property
    def radians(self) -> float:
        """Return the radians of the front wheels, to the left, for each unit of the module's angle."""
        return (math.radians(1) if self.unit == "degrees" else 1) / self.ratio

    def describe(self, novelty: NoveltySpec | None) -> Description:
        classes = [_coloured(entry, index) for index, entry in enumerate(self.classes)]
        return Description(
            name=self.name or type(self.module).__name__,
            licence=self.licence,
            trained_on=self.trained_on,
            segmentation=SegmentationTask(classes=classes) if classes else None,
            steering=SteeringTask(wheelbase=self.wheelbase) if self.task == "steering" else None,
            novelty=novelty,
        )


def load_network(factory: str) -> Network:
    """Import and call `package.module:factory`."""
    module, _, function = factory.partition(":")
    try:
        network = getattr(importlib.import_module(module), function)()
    except BnnError:
        raise
    except pydantic.ValidationError as error:
        raise ConfigError(f"The network of {factory}: {explain(error)}.") from error
    except Exception as error:  # It is the user's code.
        remedy = " Install it, or add its folder to PYTHONPATH." if isinstance(error, ModuleNotFoundError) else ""
        raise ConfigError(f"{factory} failed with {type(error).__name__}: {one_line(error)}.{remedy}") from error
    if not isinstance(network, Network):
        raise ConfigError(
            f"{factory} must return a bnn_perception.Network, which holds the module with its preprocessing, task, "
            f"classes and units, but returned {type(network).__name__}."
        )
    return network


def _coloured(entry: str | SemanticClass, index: int) -> SemanticClass:
    if isinstance(entry, SemanticClass):
        return entry
    red, green, blue = colorsys.hsv_to_rgb(0.618 * index % 1, 0.75, 0.95)  # Golden steps keep neighbours apart.
    return SemanticClass(name=entry, colour=(round(255 * red), round(255 * green), round(255 * blue)))
