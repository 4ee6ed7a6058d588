"""Ensembles (Lakshminarayanan, Pritzel and Blundell, Simple and Scalable Predictive Uncertainty Estimation, 2017).

Each member starts from its own random weights and descends to a mode of the posterior:
w = argmin of -log p(data | w) + l^2 |w|^2 / 2. They see the same batches, so that they can be fitted as one.
"""

from torch import Tensor

from bnn_perception.posterior.problem import Descent, Problem, Rows


def fit_ensemble(problem: Problem, descent: Descent, *, members: int) -> Tensor:
    """`members x size`."""
    return descend_to_modes(problem, descent, problem.layout.initial(members), label="ensemble")


def descend_to_modes(problem: Problem, descent: Descent, vectors: Tensor, *, label: str) -> Tensor:
    def objective(rows: Rows) -> Tensor:
        return problem.costs(vectors, rows).mean() + problem.prior_cost(vectors).mean() / len(problem)

    descent.minimise(objective, [vectors], rows=len(problem), label=label)
    return vectors
