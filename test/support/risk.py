import torch

from bnn_perception.ood.risk import pixel_doubts


def assess(spec, probabilities, drivable):
    """Give the risk of `classes x ...` probabilities, with no pixel ignored."""
    shares = torch.from_numpy(probabilities).float().reshape(1, len(probabilities), 1, -1)
    frame, on_road = pixel_doubts(shares, drivable, torch.ones_like(shares[:, 0]))
    measures = spec.measures(frame, on_road if any(drivable) else None)
    return spec.result({name: value[0] for name, value in measures.items()})
