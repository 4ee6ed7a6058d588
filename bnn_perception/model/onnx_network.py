"""Running an adopted network: the part before its dropout once, and the rest for each sample."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.errors import BnnError, BundleError, one_line
from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.runtime import Providers, new_session
from bnn_perception.posterior.networks import sample_generator

SHARED, SAMPLED = "network.onnx", "sampled.onnx"
Masks = dict[str, NDArray[Any]]
"""One sample's factors, by the name of each dropout site."""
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
        self._no_dropout = {site.name: np.ones(site.shape, np.float32) for site in sites}

    def draw(self, seed: int, samples: int) -> list[Masks]:
        """Each sample's mask is another stretch of one long mask, since T whole ones could take gigabytes."""
        drawn: list[Masks] = [{} for _ in range(samples if self._sites else 0)]
        for number, site in enumerate(self._sites):
            random, size = sample_generator(seed, _STREAM, number), math.prod(site.shape)
            pool = (random.random(size + _OFFSETS, np.float32) >= site.rate) / np.float32(1 - site.rate)
            for masks, start in zip(drawn, random.permutation(_OFFSETS), strict=False):
                masks[site.name] = pool[start : start + size].reshape(site.shape)
        return drawn

    def __call__(self, inputs: Tensor, drawn: Sequence[Masks] = ()) -> Iterator[Tensor]:
        """Yield the float32 output for a batch of one: first the network's own, and then that of each sample."""
        values = self._shared.run(None, {self._shared.get_inputs()[0].name: inputs.cpu().numpy()})
        if self._sampled is None:
            yield torch.from_numpy(values[0]).to(inputs.device, torch.float32)
            return
        shared = {output.name: value for output, value in zip(self._shared.get_outputs(), values, strict=True)}
        for masks in (self._no_dropout, *drawn):
            yield torch.from_numpy(self._sampled.run(None, shared | masks)[0]).to(inputs.device, torch.float32)
