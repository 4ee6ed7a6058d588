"""Starting from an existing bundle."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from bnn_perception.errors import ConfigError
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.heads.steering import SteeringHead
from bnn_perception.model.bundle import Bundle, load_bundle
from bnn_perception.model.manifest import BackboneChoice, SegmentationSpec
from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.networks import SampledLayers
from bnn_perception.posterior.problem import Layout
from bnn_perception.training.config import TrainingConfig

BEFORE = "before_"
"""A figure with this prefix is that of the bundle that training started from."""
_FINE_TUNING = {"steps": 600, "learning_rate": 1e-3}


class Origin(NamedTuple):
    """This is the segmentation head that a new one starts from."""

    head: SegmentationHead
    spec: SegmentationSpec
    keep: float

    @classmethod
    def of(cls, start: Bundle, keep: float) -> "Origin | None":
        head, spec = start.segmentation, start.manifest.segmentation
        return cls(head, spec, keep) if head and spec else None


def load_start(model: str) -> Bundle:
    if not isinstance(bundle := load_bundle(model), Bundle):
        raise ConfigError(f"{model} is an adopted network, which has no heads to start from. Adopt it with `correct`.")
    return bundle


def inherit(config: TrainingConfig, start: Bundle) -> TrainingConfig:
    """Return the config with the shapes of `start`, and its terms. A key that says otherwise is refused."""
    old = start.manifest

    def adopt(name: str, section: Any, fixed: Mapping[str, object]) -> dict[str, Any]:
        for key, value in fixed.items():
            if key in section.model_fields_set and getattr(section, key) != value:
                raise ConfigError(f"{name}.{key} is {value} in the bundle under start_from. Leave it out.")
        gentler = _FINE_TUNING if config.keep and name != "trunk" else {}
        return {name: section.model_copy(update=fixed).unless_given(gentler)}

    changes = adopt("trunk", config.trunk, old.trunk.model_dump(include=set(BackboneChoice.model_fields)))
    if config.segmentation and old.segmentation:
        changes |= adopt("segmentation", config.segmentation, {"width": old.segmentation.width})
    if config.steering and old.steering:
        channels = old.trunk.channels
        layers = next(n for n in range(1, len(channels) + 1) if sum(channels[-n:]) == old.steering.channels)
        shape = old.steering.model_dump(include={"width", "skip_top"})
        changes |= adopt("steering", config.steering, shape | {"layers": layers})
    for task in ("segmentation", "steering"):
        if (section := getattr(config, task)) and not section.steps and not getattr(old, task):
            raise ConfigError(f"{task}.steps is 0, but the bundle under start_from has no {task} to keep.")
    changes["licence"] = f"{config.licence} It started from {old.name}: {old.licence}"
    changes["trained_on"] = f"{config.trained_on} It started from {old.name}: {old.trained_on}"
    return config.model_copy(update=changes)


@torch.no_grad()
def start_segmentation(head: SegmentationHead, origin: Origin, spec: SegmentationSpec) -> None:
    """A class that the origin knows by name keeps its weights, and the others keep their random ones."""
    old, (classes, known) = origin.head, ([entry.name for entry in task.classes] for task in (spec, origin.spec))
    _copy(head, old, but=("classifier.", "detail.", "distance_term."))
    new_rows = [index for index, name in enumerate(classes) if name in known]
    old_rows = [known.index(classes[index]) for index in new_rows]
    new, before = head.classifier.point(), old.classifier.point()  # The first are views of the head's weights.
    for mine, theirs in ((new.weights, before.weights), (new.biases, before.biases)):
        mine[0].copy_(theirs[0])
        mine[1][:, new_rows] = theirs[1][:, old_rows]
    head.detail.weight[new_rows] = old.detail.weight[old_rows]


def start_steering(head: SteeringHead, old: SteeringHead) -> None:
    _copy(head, old, but=("regressor.", "spread.", "noise"))
    _set_point(head.regressor, old.regressor)


def _set_point(layers: SampledLayers, old: SampledLayers) -> None:
    assert isinstance(layers, DropoutPerceptron)
    layers.set_point(Layout(old.widths).vectors(old.point())[0])


def _copy(head: nn.Module, old: nn.Module, *, but: tuple[str, ...]) -> None:
    head.load_state_dict({name: t for name, t in old.state_dict().items() if not name.startswith(but)}, strict=False)
