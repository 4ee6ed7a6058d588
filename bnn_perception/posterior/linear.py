"""Bayesian linear regression (Bishop, Pattern Recognition and Machine Learning, sections 3.3 and 3.5.2).

With prior precision a and noise variance s, the weights have covariance S = (a I + X'X / s)^-1, and the prediction
at x has variance x'Sx: small along directions that the training data spans, and the prior's along all others.
"""

import numpy as np
import torch
from torch import Tensor, nn

from bnn_perception.posterior.networks import Networks, sample_generator


class LinearSpread(nn.Module):
    """This is the posterior's departure from its own mean. It adds spread to another model and moves no prediction."""

    centre: Tensor
    root: Tensor

    def __init__(self, inputs: int, *, stream: int) -> None:
        super().__init__()
        self.stream = stream
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("root", torch.zeros(inputs, inputs))

    def fit(self, features: Tensor, targets: Tensor, *, noise_variance: float) -> None:
        """Condition on `N x inputs` features and `N` targets, with the prior that maximises the evidence."""
        self.centre.copy_(features.mean(dim=0))
        centred = (features - self.centre).double()
        eigenvalues, axes = torch.linalg.eigh(centred.T @ centred / noise_variance)
        eigenvalues = eigenvalues.clamp_min(0)
        pull = axes.T @ centred.T @ (targets - targets.mean()).double() / noise_variance
        # Candidates run from a prior that the data swamps to one that swamps the data.
        priors = eigenvalues.max().clamp_min(1) * torch.logspace(-8, 1, 181, dtype=torch.float64)[:, None]
        evidence = (pull**2 / (priors + eigenvalues) - torch.log1p(eigenvalues / priors)).sum(dim=1)
        self.root.copy_(axes / (priors[evidence.argmax()] + eigenvalues).sqrt())

    def update(self, earlier: "LinearSpread", features: Tensor, *, noise_variance: float) -> None:
        """Condition on more features, with an earlier posterior as the prior."""
        self.centre.copy_(earlier.centre)
        root = earlier.root.double()
        whitened = (features - self.centre).double() @ root
        eigenvalues, axes = torch.linalg.eigh(whitened.T @ whitened / noise_variance)
        self.root.copy_(root @ axes / (1 + eigenvalues.clamp_min(0)).sqrt())

    def draw(self, seed: int, samples: int) -> Networks:
        noise = [sample_generator(seed, self.stream, t).standard_normal(len(self.root)) for t in range(samples)]
        weights = torch.from_numpy(np.stack(noise)).to(self.root) @ self.root.T
        return Networks([weights[:, None, :]], [-(weights @ self.centre)[:, None, None]])

    def point(self) -> Networks:
        return Networks([self.root.new_zeros(1, 1, len(self.root))], [self.root.new_zeros(1, 1, 1)])
