import pytest

from bnn_perception.errors import BnnError
from support.commands import ROOT, here
from support.suites import TRUTH, write_drive, write_suite

GOOD = {"path": "drive", "distribution": "in"}


@pytest.fixture
def check(tmp_path, tiny, capsys, monkeypatch):
    write_drive(tmp_path / "drive", 5)
    monkeypatch.setattr("bnn_perception.model.bundle.Bundle.backbone_folder", None)

    def run(*inputs, **keys):
        status = here("evaluate", write_suite(tmp_path, *inputs, **keys), "--check", "--model", tiny)
        return status, "".join(capsys.readouterr())

    return run


def test_a_good_suite_is_described_without_the_network(check):
    status, said = check(GOOD | TRUTH)
    assert status == 0
    assert "drive: 5 frames in distribution and 0 out, on /cam/image, with labels and steering." in said


@pytest.mark.parametrize(
    ("inputs", "keys", "message"),
    [
        ([GOOD | {"tag": ["a"]}], {}, "inputs.0.tag: unknown key"),
        ([GOOD | {"distribution": "ood"}], {}, "inputs.0.distribution"),
        ([{"path": "drive"}], {}, "give `distribution`"),
        ([GOOD | {"path": "gone/*"}], {}, "nothing matches"),
        ([GOOD, GOOD | {"path": "./dr*", "distribution": "out"}], {}, "listed twice"),
        ([GOOD | {"ranges": [{"end": 2, "distribution": "in"}, {"start": 1, "distribution": "out"}]}], {}, "overlap"),
        ([GOOD | {"shifts": {"kinds": ["rain"]}}], {}, "'fog'"),
        ([GOOD], {"limits": [{"score": "segmentation.mIoU", "min": 1}]}, "the nearest is segmentation.miou"),
        ([GOOD], {"limits": [{"score": "segmentation.miou"}]}, "give `min`"),
    ],
)
def test_a_mistyped_suite_is_refused(check, inputs, keys, message):
    with pytest.raises(BnnError, match=message):
        check(*inputs, **keys)


@pytest.mark.parametrize(
    ("entry", "limit", "message"),
    [
        ({"topic": "/rear"}, None, "no image topic /rear"),
        ({"ranges": [{"start": 60, "distribution": "out"}]}, None, "no frame in the range from 60 s"),
        ({"steering": TRUTH["steering"] | {"delay": 100}}, None, "No frame of drive matches its steering"),
        ({"labels": {"folder": "gone"}}, None, "is not a folder"),
        ({}, {"score": "segmentation.miou", "min": 0}, "none of its inputs has `labels`"),
        ({}, {"score": "mean.novelty", "max": 1, "tag": "night"}, "no frame belongs to that group"),
    ],
)
def test_check_finds_what_a_run_would_stumble_on(check, entry, limit, message):
    status, said = check(GOOD | entry, limits=[limit] if limit else [])
    assert status == 2
    assert message in said


def test_the_shipped_suite_is_valid(data):
    assert here("evaluate", ROOT / "config/suites/road.yaml", "--data", data, "--check") == 0
