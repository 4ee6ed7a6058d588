"""Noticing, with no labels, that a network is given its pixels in the wrong way.

A network that is fed rightly gives a mirrored picture nearly the mirrored mask, however rare its classes are. With too
little contrast it gives every picture the same answer, and with too much it is certain of noise.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bnn_perception.errors import ConfigError
from bnn_perception.model.adopted_manifest import NetworkSpec
from bnn_perception.model.framing import InputSpec
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.sources.images import Rgb

_FRAMES, _MOST_ROWS = 6, 128
_STEADY, _CLEARLY_STEADIER, _NOISE = 0.75, 0.25, 0.5
"""Values of Cohen's kappa between masks and those of the mirrored pictures."""
_CERTAIN = 15.0
"""A lead in logits that probabilities in float32 can still show."""
_LEAST_RESPONSE, _LEAST_CHANGED = 1.0, 0.1
"""On a quite different picture, some logit must move by this much, or this share of the labels must change."""
_LEAST_RANGE, _LEAST_TURN, _CLEARLY_WIDER = 0.01, 0.005, 20
"""Angles that span less, both in the network's unit and in radians at the wheels, are all the same angle."""
_USUAL_INPUTS: list[dict[str, Any]] = [
    {"scale": 1 / 255, "mean": [0], "std": [1]},
    {"scale": 1, "mean": [0], "std": [1]},
    {"scale": 1 / 255, "mean": [0.5], "std": [0.5]},
    {"scale": 1 / 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    {"scale": 1, "mean": [103.939, 116.779, 123.68], "std": [1]},
]
_OVERRIDE = "If `input` is right, set `check_mask: false`."


class _Behaviour(NamedTuple):
    steadiness: float
    commonest: float
    """The share of the commonest class."""
    lead: float
    """The median by which the top logit leads the next."""
    is_blind: bool


def check_mask(network: OnnxNetwork, spec: NetworkSpec, frames: Sequence[Rgb]) -> None:
    """Raise if the masks of these familiar frames are absurd, and name a better `input` if a usual one is."""
    frames, given = frames[:: -(-len(frames) // _FRAMES)], spec.input
    pictures = [(_framed(given, rgb), rgb.shape[:2]) for rgb in frames]

    def behaviour(changes: dict[str, Any]) -> _Behaviour:
        return _behaviour(network, spec.model_copy(update={"input": given.model_copy(update=changes)}), pictures)

    own = behaviour({})
    if own.steadiness >= _STEADY and not own.is_blind:
        return
    others = [(changes, behaviour(changes)) for changes in _other_inputs(given, [framed for framed, _ in pictures])]
    least = _STEADY if own.is_blind else max(_STEADY, own.steadiness + _CLEARLY_STEADIER)
    better = [
        (other.steadiness, changes)
        for changes, other in others
        if other.steadiness >= least and other.commonest < 0.998 and not other.is_blind
    ]
    if own.is_blind:
        fault, cause = "gives every picture the same mask", "Its pixels are probably too small"
    elif own.steadiness < _NOISE and own.lead > _CERTAIN and own.commonest < 0.95:
        fault, cause = "is certain of a mask that is noise", "Its pixels are probably too large"
    elif better:
        fault = "gives nearly every pixel one class" if own.commonest > 0.995 else "gives a mirrored frame another mask"
        cause = "It is probably given its pixels wrongly"
    else:
        return
    remedy = "check input.scale, mean, std and order"
    if better:
        remedy += f". Its masks are steady with {_as_yaml(max(better, key=lambda pair: pair[0])[1])}"
    raise ConfigError(f"On the familiar frames, the network {fault}. {cause}, so {remedy}. {_OVERRIDE}")


def check_angles(network: OnnxNetwork, spec: NetworkSpec, frames: Sequence[Rgb]) -> None:
    """Raise if the network gives every picture the same angle, and would not with a usual `input`."""
    angles, given = spec.angles, spec.input
    assert angles
    pictures = [_framed(given, rgb) for rgb in frames[:: -(-len(frames) // _FRAMES)]]
    pictures += [pictures[0].flip(3), 255 - pictures[0]]

    def span(changes: dict[str, Any]) -> float:
        """In radians. Angles that no car can steer count as none."""
        other = given.model_copy(update=changes)
        values = torch.stack([next(network(other.normalised(picture))).flatten() for picture in pictures])
        means = angles.in_radians(spec.output.logits(values)[None])[0, 0]
        return float(means.max() - means.min()) if means.abs().max() < math.pi / 2 else 0

    if (own := span({})) >= (least := min(_LEAST_TURN, _LEAST_RANGE * abs(angles.radians))):
        return
    for changes in _other_inputs(given, pictures):
        if span(changes) >= max(least, _CLEARLY_WIDER * own):
            raise ConfigError(
                "The network gives every picture the same angle. It is probably given its pixels wrongly, so check "
                f"input.scale, mean, std and order. Its angle varies with {_as_yaml(changes)}. {_OVERRIDE}"
            )


def _framed(given: InputSpec, rgb: Rgb) -> Tensor:
    return given.framed(torch.from_numpy(rgb.copy()).permute(2, 0, 1)[None])


def _behaviour(network: OnnxNetwork, spec: NetworkSpec, pictures: Sequence[tuple[Tensor, Any]]) -> _Behaviour:
    def logits(framed: Tensor, camera: tuple[int, int], *, mirror: bool = False) -> Tensor:
        """Give `classes x pixels`."""
        found = spec.output.class_logits(next(network(spec.input.normalised(framed.flip(3) if mirror else framed))))
        found = spec.input.without_letterbox(found.flip(3) if mirror else found, camera)[0]
        step = -(-found.shape[1] // _MOST_ROWS)
        return found[:, ::step, ::step].flatten(1)

    each = [logits(*picture) for picture in pictures]
    top = torch.cat(each, dim=1).topk(2, dim=0)
    labels, mirrored = top.indices[0], torch.cat([logits(*picture, mirror=True).max(0).indices for picture in pictures])
    shares, mirrored_shares = (
        mask.bincount(minlength=len(each[0])).double() / len(mask) for mask in (labels, mirrored)
    )
    chance = float(shares @ mirrored_shares)
    kappa = (float((labels == mirrored).double().mean()) - chance) / (1 - chance) if chance < 1 else 0

    framed, camera = pictures[0]
    negative = logits(255 - framed.flip(2), camera)
    response = (negative.log_softmax(0) - each[0].log_softmax(0)).abs().max()
    changed = (negative.max(0).indices != each[0].max(0).indices).float().mean()
    is_blind = bool(response < _LEAST_RESPONSE and changed < _LEAST_CHANGED)
    return _Behaviour(kappa, float(shares.max()), float((top.values[0] - top.values[1]).median()), is_blind)


def _other_inputs(given: InputSpec, pictures: list[Tensor]) -> Iterator[dict[str, Any]]:
    """Yield the changes that would undo the usual mistakes."""
    if given.order in ("rgb", "bgr"):
        yield from ({"order": order} for order in ("rgb", "bgr") if order != given.order)
    if given.type == "uint8":
        return
    tried = [(given.scale, given.mean, given.std)]
    centred = [] if any(given.mean) else [{"mean": [round(float(torch.cat(pictures).float().mean())) * given.scale]}]
    for changes in (*_USUAL_INPUTS, {"scale": 1}, {"scale": 1 / 255}, *centred):
        other = given.model_copy(update=changes)
        if (key := (other.scale, other.mean, other.std)) not in tried and (given.order != "grey" or len(key[1]) == 1):
            tried.append(key)
            yield changes


def _as_yaml(changes: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        return value if isinstance(value, str) else f"{value:.6g}"

    return "{" + ", ".join(f"{key}: {text(value)}" for key, value in changes.items()) + "}"
