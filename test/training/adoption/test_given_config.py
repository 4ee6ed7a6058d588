import json
from pathlib import Path

import yaml

from bnn_perception.training.adoption.config import read_adoption, recorded


def test_a_recorded_config_means_the_same_in_another_folder(tmp_path, monkeypatch):
    for name in ("drives/a[1]", "drives/b", "frames", "masks"):
        (tmp_path / "then" / name).mkdir(parents=True)
    (tmp_path / "then/net.onnx").touch()
    labels = [
        {"images": "frames", "labels": "masks", "classes": {"road": [[1, 2, 3]]}},
        {"path": "frames", "labels": {"folder": "masks"}},
        {"path": "frames", "labels": {"folder": "{input}/masks", "void": [0]}},
        {"bags": "drives/b*", "labels_topic": "/labels"},
    ]
    typed = {"name": "ours", "network": {"onnx": "net.onnx"}, "classes": ["other", "road"], "correct": True}
    typed |= {
        "input": {"mean": 1e-5, "letterbox": True},
        "familiar": {"path": "drives/*", "every": 2},
        "labels": labels,
    }
    (tmp_path / "then/adopt.yaml").write_text(yaml.safe_dump(typed))
    monkeypatch.chdir(tmp_path)
    then = read_adoption(Path("then/adopt.yaml"))
    (tmp_path / "now.yaml").write_text(json.dumps(recorded(then)))
    monkeypatch.chdir(tmp_path / "then/masks")
    now = read_adoption(tmp_path / "now.yaml")

    root = tmp_path / "then"
    assert Path(now.network.onnx) == root / "net.onnx"
    assert [(entry.path, entry.every) for entry in now.familiar] == [([root / "drives" / n], 2) for n in ("a[1]", "b")]
    inputs = [entry.inputs()[0] for entry in now.labels]
    assert [each.truth_paths() for each in inputs] == [[root / "masks"], [root / "masks"], [root / "frames/masks"], []]
    assert [each.contents.labels.is_void_stated for each in inputs] == [False, False, True, False]
    assert now.labels[0].classes == then.labels[0].classes
    assert (now.input, now.classes, now.correct) == (then.input, then.classes, then.correct)
