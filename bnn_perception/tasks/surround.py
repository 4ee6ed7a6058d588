"""What is sampled round an adopted network: the distance term, and the head of the second opinion."""

import torch
from torch import Tensor, nn

from bnn_perception.posterior.distance import DistanceTerm
from bnn_perception.posterior.networks import Networks, Posterior
from bnn_perception.tasks.second_opinion import SegmentationOpinion, SteeringOpinion
from bnn_perception.tasks.segmentation import SampledLogits, SegmentationHead, to_map


class Correction(nn.Module):
    """In a bundle of format 2, logits = gain * the network's logits + the head's."""

    def __init__(self, head: SegmentationHead) -> None:
        super().__init__()
        self.head = head
        self.gain = nn.Parameter(torch.tensor(0.25))


class Surround(nn.Module):
    def __init__(
        self,
        distance_term: DistanceTerm,
        correction: Correction | None = None,
        opinion: SegmentationOpinion | SteeringOpinion | None = None,
    ) -> None:
        super().__init__()
        self.distance_term, self.correction, self.opinion = distance_term, correction, opinion

    def posteriors(self) -> list[Posterior]:
        head = self.correction.head if self.correction else self.opinion
        return [self.distance_term, *(head.posteriors() if head else [])]

    def sample(self, features: Tensor, images: Tensor, logits: Tensor, networks: list[Networks]) -> SampledLogits:
        """Sample a bundle of format 2, which has no second opinion.

        `logits` are the network's at the size of the maps: `batch x 1 x classes x h x w`, or T in place of 1.
        """
        term = self.distance_term(features, networks[0])
        cells, fine = torch.zeros_like(term), logits
        if self.correction:
            cells, detail, *_ = self.correction.head.sample(features, images, networks[1:])
            assert detail is not None
            fine = self.correction.gain * logits + detail[:, None]
        if logits.shape[1] == 1:
            return SampledLogits(cells, fine[:, 0], term)
        cells, term = (to_map(each.flatten(0, 1)).unflatten(0, each.shape[:2]) for each in (cells, term))
        return SampledLogits(cells + fine, None, term)
