"""Drawn road scenes with known labels and steering, so that most tests need no real data."""

import cv2
import numpy as np

from bnn_perception.sources import Frame

HEIGHT, WIDTH = 96, 128
CLASSES = [
    {"name": "sky", "colour": [70, 130, 180]},
    {"name": "grass", "colour": [60, 160, 60]},
    {"name": "road", "colour": [128, 64, 128], "drivable": True},
]
_PAINT = np.array([[130, 180, 240], [50, 140, 50], [90, 90, 95]])


def scene(angle, seed=0, height=HEIGHT, width=WIDTH):
    """RGB and labels of a road that runs off to the left for a positive angle."""
    labels = np.ones((height, width), np.uint8)
    labels[: height // 3] = 0
    tip = width * (0.5 - 3 * angle)
    corners = [
        (tip - width / 16, height // 3),
        (tip + width / 16, height // 3),
        (width * 0.9, height),
        (width * 0.1, height),
    ]
    cv2.fillPoly(labels, [np.array(corners, np.int32)], 2)
    noise = np.random.default_rng(seed).normal(0, 6, (height, width, 3))
    return np.clip(_PAINT[labels] + noise, 0, 255).astype(np.uint8), labels


def road(seed=0, **size):
    return scene(0.08 * np.sin(seed), 1000 + seed, **size)[0]


def strange(seed=0):
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return cv2.resize(blotches, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)


def save(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), rgb[:, :, ::-1] if rgb.ndim == 3 else rgb)[1].tobytes())


def training_config(folder, backbone):
    """Write a small data set into `folder`, and return the config that fits both heads to it."""
    rows = ["frame_id,steering_angle"]
    for split, seeds in (("train", range(80)), ("val", range(80, 100))):
        for seed in seeds:
            angle = 0.1 * np.sin(0.9 * seed)
            rgb, labels = scene(angle, seed)
            save(folder / split / f"{seed}.png", rgb)
            save(folder / f"{split}_labels" / f"{seed}.png", labels)
            rows.append(f"{seed},{10 * angle}")
    (folder / "steering.csv").write_text("\n".join(rows))
    return {
        "name": "tiny",
        "folds": 3,
        "block_seconds": 2,
        "trunk": {"name": str(backbone), "layers": [1, 2], "pixels": HEIGHT * WIDTH},
        "segmentation": {
            "classes": CLASSES,
            "train": [{"images": "train", "labels": "train_labels"}],
            "val": [{"images": "val", "labels": "val_labels"}],
            "width": 32,
            "steps": 80,
            "batch": 4,
            "learning_rate": 0.01,
        },
        "steering": {
            "drives": [{"images": "train", "log": "steering.csv", "ratio": 10}],
            "wheelbase": 2.5,
            "width": 32,
            "steps": 120,
            "batch": 16,
        },
        "novelty": {"centres": 64},
    }


def frame_of(rgb, stamp_ns=0, frame_id=""):
    return Frame(stamp_ns, stamp_ns, lambda: rgb, frame_id=frame_id)
