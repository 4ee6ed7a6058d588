"""Random networks and inputs. It imports only what inference does, so that the GPU tests can use it."""

import dataclasses
import io

import torch
import transformers

from bnn_perception.model.adopted_manifest import AdoptedManifest
from bnn_perception.model.backbone import backbone_checksum
from bnn_perception.model.bundle import AdoptedBundle, load_bundle, new_uncertainty_head
from bnn_perception.model.sessions import write_onnx


def save_backbone(folder, **shape):
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(folder)
    return folder


def reduction_cases():
    """(logits, detail) pairs: odd sizes, one sample, one cell, both precisions, two frames, and the largest halves."""
    torch.manual_seed(0)
    cases = []
    for samples, classes, rows, columns, dtype in [
        (32, 11, 3, 5, torch.float16),
        (1, 2, 1, 1, torch.float32),
        (5, 16, 2, 7, torch.float32),
        (3, 19, 4, 1, torch.float16),
    ]:
        logits, detail = 4 * torch.randn(samples, classes, rows, columns), torch.randn(classes, 4 * rows, 4 * columns)
        cases.append((logits.to(dtype)[None], detail.to(dtype)[None]))
    extreme = 60000 * torch.randn(4, 3, 1, 1).sign().expand(4, 3, 2, 2).half()
    return [
        *cases,
        (torch.randn(2, 3, 4, 2, 3), torch.randn(2, 4, 8, 12)),
        (4 * torch.randn(2, 5, 3, 6, 7), None),
        (extreme[None], torch.zeros(1, 3, 8, 8).half()),
    ]


def road_on(backbone):
    """Give the shipped heads on a random backbone of their shape."""
    bundle = load_bundle("road")
    spec = bundle.manifest.trunk.model_copy(update={"name": str(backbone), "sha256": backbone_checksum(backbone)})
    return dataclasses.replace(bundle, manifest=bundle.manifest.model_copy(update={"trunk": spec}), folder=None)


def random_adoption(donor, task, **changes):
    """Give a random network and a random second opinion, with the backbone and the novelty of another bundle."""
    torch.manual_seed(0)
    network = {"input": {"size": (64, 48)}, "output": {"name": "out", "enlarge": "linear"}}
    layers = [torch.nn.Conv2d(3, 3, 5, stride=2, padding=2)]
    fields = {"segmentation": {"classes": donor.manifest.model_dump()["segmentation"]["classes"][:3]}, "steering": None}
    if task == "detection":
        fields |= {"detection": fields["segmentation"], "segmentation": None}
    if task == "steering":
        layers += [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
        network["angles"] = {"unit": "radians", "bins": [-0.1, 0, 0.1]}
        fields = {"segmentation": None, "steering": {"wheelbase": 2.7}}
    write_onnx(torch.nn.Sequential(*layers), (torch.zeros(1, 3, 48, 64),), graph := io.BytesIO())
    fields |= donor.manifest.model_dump(include={"name", "licence", "trained_on", "trunk", "novelty"})
    fields |= {"network": network, "distance_term": {"centres": 8, "floor": 0.1}}
    manifest = AdoptedManifest(**fields | {"second_opinion": {"width": 16, "dropout": 0.3, "map_scale": 4}} | changes)
    uncertainty_head = new_uncertainty_head(manifest).eval().requires_grad_(False)
    graphs = {} if manifest.answers else {"network.onnx": graph.getvalue()}
    return AdoptedBundle(manifest, graphs, uncertainty_head, donor.novelty, donor.folder)
