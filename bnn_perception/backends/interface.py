"""The interface of a backend, which computes every measure of a batch of frames from a model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor


class Measures(NamedTuple):
    """This holds everything that is computed for a batch of frames. What the model does not have is `None`."""

    novelty: Tensor | None = None
    """`batch x h x w`."""
    maps: Tensor | None = None
    """`batch x (classes + 3) x h x w`, as a `Reduction` gives them."""
    labels: Tensor | None = None
    """uint8 `batch x H x W`, at the camera's size."""
    steering: Tensor | None = None
    """`batch x 2 x T`: the means, and then the noise variances."""
    point_probabilities: Tensor | None = None
    """`batch x classes x h x w`, from one deterministic pass, if that was asked for."""
    point_steering: Tensor | None = None
    """`batch x 2 x 1`, from that pass too."""
    bin_measures: Tensor | None = None
    """`batch x 3`: entropy, mutual information and variation ratio, if the steering angle is classified."""
    embedding: Tensor | None = None
    """`batch x channels`: the mean direction of the features, each cell weighted by its novelty."""
    features: Tensor | None = None
    """`batch x channels x rows x columns`, in place of `novelty` and `embedding`, from a backend that is shared."""
    opinion: Tensor | None = None
    """`batch x classes x h x w`: the probabilities of a second opinion, which judges `labels`."""
    labelled_novelty: Tensor | None = None
    """`batch x h x w`: novelty against the labelled footage that the error bound was fitted on."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Measures":
        return Measures._make(None if tensor is None else change(tensor) for tensor in self)


class Backend(Protocol):
    """Frames are uint8 RGB, `batch x H x W x 3`, on the host."""

    @property
    def name(self) -> str: ...

    @property
    def fallbacks(self) -> list[str]:
        """Why each faster way of running was given up."""
        ...

    @property
    def batch_size(self) -> int:
        """Return the most frames that are worth giving it at once."""
        ...

    def resample(self, seed: int, samples: int) -> None: ...

    def __call__(self, frames: Tensor) -> Measures:
        """The measures are on the host, and the caller owns them."""
        ...

    def time_stages(self, frames: Tensor) -> dict[str, float]:
        """Give the seconds that each stage takes."""
        ...
