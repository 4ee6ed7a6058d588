"""Ways to get from a frame in host memory to results in host memory, on the same backbone and the same heads.

The peers need dropout as modules, so they get the heads rebuilt from the same weights. They are spared the distance
term and the Bayesian linear layer, which have no dropout. They share our code for the measures, labels and novelty.
"""

import copy
import dataclasses
import itertools

import torch
from baal.bayesian.caching_utils import LRUCacheModule, MCCachingModule
from baal.bayesian.dropout import MCDropoutModule
from torch import nn
from torch_uncertainty.methods.mc_dropout import mc_dropout

from bnn_perception.heads.reduction import labels_of
from bnn_perception.heads.segmentation import to_map
from bnn_perception.model.sessions import new_session
from bnn_perception.model.stored import TrainedModel
from bnn_perception.runtime.cuda import Graphed
from bnn_perception.runtime.onnx import simplified, trace
from bnn_perception.uncertainty.classification import class_measures
from bnn_perception.uncertainty.regression import regression_measures
from bnn_perception.uncertainty.tensors import resize


def without_distance_term(bundle):
    head = copy.deepcopy(bundle.segmentation)
    head.distance_term = None
    return dataclasses.replace(bundle, segmentation=head)


def fastest_on_cpu(bundle):
    return bundle.onnx_backbone(int8=bundle.manifest.trunk.precision == "int8")


def one_pass(backbone, bundle, device):
    """Dropout off, to labels and an angle: no measures and no novelty."""

    model, sessions = TrainedModel(without_distance_term(bundle)), {}
    model.to(device)
    point = [part.point() for head in (model.bundle.segmentation, bundle.steering) for part in head.posteriors()]

    def heads(inputs):
        samples = model.sample(inputs, point)
        logits = to_map(samples["segmentation"].learned[:, 0]) + samples["segmentation"].detail
        return {"logits": logits, "angle": samples["steering"].means}

    def heads_on_onnx(inputs):
        if (shape := inputs["images"].shape) not in sessions:
            sessions[shape] = new_session(simplified(trace(lambda: heads(inputs), inputs)))
        return sessions[shape](inputs)

    # The ordinary pass has the runtime that ours has.
    encode, predict = backbone, heads
    if device.type == "cuda":
        encode, predict = Graphed(copy.deepcopy(backbone).half()), Graphed(heads)
    elif not isinstance(backbone, Recalled):
        encode, predict = fastest_on_cpu(bundle), heads_on_onnx if model.is_light else heads

    @torch.no_grad()
    def run(rgb):
        inputs = model.images(torch.from_numpy(rgb)[None].to(device))
        found = predict(inputs | {"features": encode(inputs["images"])})
        return labels_of(found["logits"], *rgb.shape[:2]).cpu(), found["angle"].cpu()

    return run


class Recalled(nn.Module):
    """A backbone that costs nothing. It gives two frames' features in turn, so that no cache outlasts a frame."""

    def __init__(self, backbone, frames, pixels):
        super().__init__()
        self.input_size = backbone.input_size
        images = torch.stack([torch.from_numpy(rgb) for rgb in frames]).permute(0, 3, 1, 2).to(backbone.mean.device)
        self.register_buffer(
            "features", backbone(resize(images, backbone.input_size(*images.shape[2:], pixels))).clone()
        )
        # A CUDA graph holds one frame's, and is checked against the plain path, so there the two are kept alike.
        self.turns = itertools.cycle([0] if images.is_cuda else range(len(frames)))

    def forward(self, images):
        return self.features[next(self.turns)][None].float().clone()


def with_dropout_modules(perceptron):
    layers = []
    for depth, layer in enumerate(perceptron.layers):
        twin = nn.Conv2d(layer.in_channels, layer.out_channels, 1)
        twin.load_state_dict({"weight": layer.weight[..., None], "bias": layer.bias})
        layers += [nn.ReLU()] * (depth > 0) + [nn.Dropout2d(perceptron.rate), twin]
    return nn.Sequential(*layers)


class Heads(nn.Module):
    """Each wrapper passes one tensor in and one out, so the image goes round it and both tasks come out in a row."""

    def __init__(self, bundle, backbone=None):
        super().__init__()
        self.trunk = copy.deepcopy(backbone)
        self.segmentation, self.steering = copy.deepcopy((bundle.segmentation, bundle.steering))
        self.classifier = with_dropout_modules(self.segmentation.classifier)
        self.regressor = with_dropout_modules(self.steering.regressor)
        self.image = self.features = None

    def forward(self, given):
        self.features = self.trunk(given) if self.trunk else given
        hidden, detail = self.segmentation.shared(self.features.to(self.regressor[-1].weight), self.image)
        encoded = self.steering.encode(self.steering.pool(self.features).to(hidden.dtype))
        logits = to_map(self.classifier(hidden)) + detail
        return torch.cat([logits.flatten(1), self.regressor(encoded[:, :, None, None]).flatten(1)], dim=1)


def naive(heads, samples):
    for layer in heads.modules():
        if isinstance(layer, nn.Dropout2d):
            layer.train()
    return lambda given: torch.cat([heads(given) for _ in range(samples)])


def baal(heads, samples):
    """Its `predict_on_batch` runs this same loop, but stacks along the last axis, which is slower."""
    model = MCDropoutModule(MCCachingModule(heads)).eval()
    for cached in [layer for layer in model.modules() if isinstance(layer, LRUCacheModule)]:
        cached.weight = cached.module.weight  # The backbone reads its precision from there, and the cache hides it.
    return lambda given: torch.cat([model(given) for _ in range(samples)])


def torch_uncertainty(heads, samples):
    return mc_dropout(heads, samples, task="segmentation").eval()


def torch_uncertainty_looped(heads, samples):
    return mc_dropout(heads, samples, on_batch=False, task="segmentation").eval()


def peer(wrap, backbone, bundle, device, samples, *, whole):
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    backbone = copy.deepcopy(backbone).half() if device.type == "cuda" else backbone
    if device.type == "cpu" and not whole and not isinstance(backbone, Recalled):
        backbone = fastest_on_cpu(bundle)  # Run by hand, it can have the runtime that ours has.
    heads = Heads(bundle, backbone if whole else None).to(device, dtype).eval()
    sample, classes = wrap(heads, samples), len(bundle.manifest.segmentation.classes)

    @torch.no_grad()
    def run(rgb):
        frame = torch.from_numpy(rgb).to(device)[None].permute(0, 3, 1, 2)
        heads.image = resize(frame, backbone.input_size(*rgb.shape[:2], bundle.manifest.trunk.pixels))
        rows = sample(heads.image if whole else backbone(heads.image))
        novelty = to_map(bundle.novelty(heads.features[:1]))[0, 0]
        measures = class_measures(rows[:, :-2].unflatten(1, (classes, *novelty.shape)))
        steering = regression_measures(*bundle.steering._in_radians(rows[:, -2:].float()))
        labels = labels_of(measures.probabilities[None], *rgb.shape[:2])[0]
        return [tensor.cpu() for tensor in (*measures, labels, *steering, novelty)]

    return run
