"""The sampled layers that each method leaves in a head."""

from collections.abc import Sequence

from bnn_perception.model.manifest import HeadSpec
from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.networks import SampledLayers
from bnn_perception.posterior.stored import StoredNetworks
from bnn_perception.posterior.variational import GaussianPerceptron


def new_sampled_layers(spec: HeadSpec, widths: Sequence[int], *, stream: int) -> SampledLayers:
    if spec.method == "mc_dropout":
        return DropoutPerceptron(widths, rate=spec.dropout, stream=stream)
    if spec.method == "variational":
        return GaussianPerceptron(widths, stream=stream)
    return StoredNetworks(widths, count=spec.networks, last_layer=spec.last_layer, stream=stream)
