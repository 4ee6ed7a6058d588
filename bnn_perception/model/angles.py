"""What the numbers of a user's steering network mean."""

import itertools
import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from bnn_perception.errors import ConfigError
from bnn_perception.schema import NonZero, Schema
from bnn_perception.uncertainty.tensors import constant

Number = Literal["angle", "log_variance", "throttle", "brake", "speed", "other"]


class AngleOutput(Schema):
    unit: Literal["radians", "degrees", "normalised"] | None = None
    """For steering. A `normalised` angle goes from -1 to 1."""
    lock: Annotated[float, Field(gt=0)] | None = None
    """The degrees for which a `normalised` angle of 1 stands."""
    gives: list[Number] = Field(default=[])
    """What each of the network's numbers is. Only the angle and the logarithm of its noise variance are used."""
    ratio: NonZero = 1.0
    """The network's angle for each such unit at the front wheels. Negative if right is positive."""
    bins: list[float] = Field(default=[])
    """The ascending centres of the angles, if the network gives a logit for each instead."""
    noise_variance: Annotated[float, Field(ge=0)] = 0.0
    """In the network's unit squared, unless it gives a log variance."""
    wheelbase: Annotated[float, Field(gt=0)] = 2.7

    @field_validator("bins")
    @classmethod
    def _ascending(cls, bins: list[float]) -> list[float]:
        if len(bins) == 1 or any(low >= high for low, high in itertools.pairwise(bins)):
            raise ValueError("`bins` must be two angles or more, in ascending order")
        return bins

    @model_validator(mode="after")
    def _describes_one_angle(self) -> "AngleOutput":
        if (self.unit == "normalised") != (self.lock is not None):
            raise ValueError("the unit `normalised` goes with `lock`, the degrees for which an angle of 1 stands")
        if self.gives and (self.bins or self.gives.count("angle") != 1 or self.gives.count("log_variance") > 1):
            raise ValueError("`gives` must list one `angle` and at most one `log_variance`, and takes no `bins`")
        return self

    @property
    def radians(self) -> float:
        """Return the radians of the front wheels, to the left, for each unit of the network's angle."""
        return (math.radians(self.lock or 1) if self.unit in ("degrees", "normalised") else 1) / self.ratio

    def meanings(self, count: int) -> list[Number]:
        """Say what the network's numbers are, if it has no bins. A second one is its noise, unless that is stated."""
        if self.gives or count == 1:
            return self.gives or ["angle"]
        return ["angle", "other" if self.noise_variance else "log_variance"]

    def in_radians(self, values: Tensor) -> Tensor:
        """Convert the network's `batch x T x numbers` to means and variances, as `batch x 2 x T`."""
        meanings = self.meanings(count := int(values.shape[2]))
        if self.bins and count != len(self.bins):
            raise ConfigError(f"The network must give {len(self.bins)} logits, but gave {count} numbers.")
        if not self.bins and count != len(meanings):
            raise ConfigError(
                f"The network must give an angle, and perhaps its log variance, but gave {count} numbers. Say what "
                "each is, as in `gives: [angle, throttle, brake]`, or give the `bins` that they are logits for."
            )
        if self.bins:
            centres, shares = constant(tuple(self.bins), values.device), values.softmax(dim=2)
            means, within = shares @ centres, constant(tuple(np.gradient(self.bins) ** 2 / 12), values.device)
            variances = (shares * ((centres - means[..., None]) ** 2 + within)).sum(dim=2)
        else:
            means = values[..., meanings.index("angle")]
            if "log_variance" in meanings:
                variances = values[..., meanings.index("log_variance")].exp()
            else:
                variances = torch.full_like(means, self.noise_variance)
        return torch.stack([self.radians * means, self.radians**2 * variances], dim=1)
