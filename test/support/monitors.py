"""Bags that hold a camera and their node's answers, and bundles that listen to such a topic."""

import cv2
import numpy as np
import yaml

from bnn_perception import Detection
from support import bags
from support.commands import here
from support.scenes import CLASSES, HEIGHT, WIDTH, scene

TOPIC = "/their/answer"
MAKE = {"mask": bags.mask, "detections": bags.detections, "steering": bags.steering}


def answered(kind, seed):
    """Give a drawn frame, a sound node's answer for it, and its labels. A detector's frame has one red car."""
    rgb, labels = scene(angle := 0.1 * np.sin(0.9 * seed), seed)
    if kind == "steering":
        return rgb, float(angle), labels
    if kind == "mask":
        return rgb, cv2.resize(labels, (WIDTH // 2, HEIGHT // 2), interpolation=cv2.INTER_NEAREST_EXACT), labels
    x, y = np.random.default_rng(seed).integers((0, 28), (WIDTH - 32, HEIGHT - 24)).tolist()
    labels = np.zeros_like(labels)
    rgb[y : y + 24, x : x + 32], labels[y : y + 24, x : x + 32] = (220, 30, 30), 1
    return rgb, [Detection("car", 0.9, x, y, 32, 24)], labels


def write_answered_drive(path, kind, count, *, seed=0, change=lambda index, answer: answer, make=None, **options):
    """`change` may spoil each answer, or give None for one that never comes."""
    images, answers, _ = zip(*(answered(kind, seed + index) for index in range(count)), strict=True)
    answers = [change(index, answer) for index, answer in enumerate(answers)]
    return bags.write_answered_bag(path, images, answers, make or MAKE[kind], TOPIC, **options)


def monitor(folder, backbone, kind, *, network=(), bag=None, **keys):
    """Adopt a sound node of this kind from a bag, and give the bundle's folder. `backbone` is the tiny one's folder."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "name": "theirs",
        "network": {f"{kind}_topic": TOPIC} | ({"field": "vector.z"} if kind == "steering" else {}) | dict(network),
        "classes": {"mask": CLASSES, "detections": ["car"]}.get(kind),
        "trunk": {"name": str(backbone), "layers": [1, 2], "pixels": HEIGHT * WIDTH},
        "familiar": [str(bag or write_answered_drive(folder / "familiar", kind, 40))],
    } | keys
    (folder / "adopt.yaml").write_text(yaml.safe_dump({key: v for key, v in config.items() if v is not None}))
    assert here("adopt", folder / "adopt.yaml", "--cache", folder / "cache", "--out", folder / "bundle") == 0
    return folder / "bundle"
