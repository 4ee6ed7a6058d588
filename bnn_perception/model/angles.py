"""What the numbers of a user's steering network mean."""

import itertools
import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from bnn_perception.errors import ConfigError
from bnn_perception.schema import NonZero, Schema


class AngleOutput(Schema):
    unit: Literal["radians", "degrees"] | None = None
    """For steering, whose network gives an angle, or an angle and the logarithm of its noise variance."""
    ratio: NonZero = 1.0
    """The network's angle for each such unit at the front wheels. Negative if right is positive."""
    bins: list[float] = Field(default=[])
    """The ascending centres of the angles, if the network gives a logit for each instead."""
    noise_variance: Annotated[float, Field(ge=0)] = 0.0
    """In the network's unit squared, if it gives an angle alone."""
    wheelbase: Annotated[float, Field(gt=0)] = 2.7

    @field_validator("bins")
    @classmethod
    def _ascending(cls, bins: list[float]) -> list[float]:
        if len(bins) == 1 or any(low >= high for low, high in itertools.pairwise(bins)):
            raise ValueError("`bins` must be two angles or more, in ascending order")
        return bins

    @property
    def radians(self) -> float:
        """Return the radians of the front wheels, to the left, for each unit of the network's angle."""
        return (math.radians(1) if self.unit == "degrees" else 1) / self.ratio

    def in_radians(self, values: Tensor) -> Tensor:
        """Convert the network's `batch x T x numbers` to means and variances, as `batch x 2 x T`."""
        if int(values.shape[2]) not in ([len(self.bins)] if self.bins else [1, 2]):
            wanted = f"{len(self.bins)} logits" if self.bins else "an angle, and perhaps its log variance"
            raise ConfigError(f"The network must give {wanted}, but gave {values.shape[2]} numbers.")
        if self.bins:
            centres, shares = torch.tensor(self.bins, device=values.device), values.softmax(dim=2)
            means, within = shares @ centres, values.new_tensor(np.gradient(self.bins) ** 2 / 12)
            variances = (shares * ((centres - means[..., None]) ** 2 + within)).sum(dim=2)
        else:
            means = values[..., 0]
            variances = values[..., 1].exp() if values.shape[2] == 2 else torch.full_like(means, self.noise_variance)
        return torch.stack([self.radians * means, self.radians**2 * variances], dim=1)
