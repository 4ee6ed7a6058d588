"""Running an adopted network: the part before its dropout once, and the rest for each sample."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from bnn_perception.errors import BnnError, BundleError, one_line
from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.sessions import Providers, new_session
from bnn_perception.posterior.networks import sample_generator
from bnn_perception.uncertainty.tensors import Tensors

SHARED, SAMPLED = "network.onnx", "sampled.onnx"
_STREAM = 100
_OFFSETS = 1 << 16


class OnnxNetwork:
    def __init__(
        self, graphs: Mapping[str, bytes], sites: Sequence[DropoutSite], providers: Providers | None = None
    ) -> None:
        try:
            self._shared = new_session(graphs[SHARED], providers)
            self._sampled = new_session(graphs[SAMPLED], providers) if sites else None
        except BnnError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise BundleError(f"ONNX Runtime cannot load the network: {one_line(error)}.") from error
        self._sites = sites
        self._no_dropout = {site.name: torch.ones(site.shape, device=self._shared.device) for site in sites}

    def draw(self, seed: int, samples: int) -> list[Tensors]:
        """Give each sample's factors, by the name of each dropout site.

        Each is another stretch of one long mask, since T whole ones could take gigabytes.
        """
        drawn: list[Tensors] = [{} for _ in range(samples if self._sites else 0)]
        for number, site in enumerate(self._sites):
            random, size = sample_generator(seed, _STREAM, number), math.prod(site.shape)
            kept = random.random(size + _OFFSETS, np.float32) >= site.rate
            pool = torch.from_numpy(kept / np.float32(1 - site.rate)).to(self._shared.device)
            for masks, start in zip(drawn, random.permutation(_OFFSETS), strict=False):
                masks[site.name] = pool[start : start + size].reshape(site.shape)
        return drawn

    def __call__(self, inputs: Tensor, drawn: Sequence[Tensors] = ()) -> Iterator[Tensor]:
        """Yield the float32 output for a batch of one: first the network's own, and then that of each sample."""
        shared = self._shared({self._shared.inputs[0]: inputs})
        for masks in (self._no_dropout, *drawn):
            (output,) = (self._sampled(shared | masks) if self._sampled else shared).values()
            yield output.to(inputs.device, torch.float32)
