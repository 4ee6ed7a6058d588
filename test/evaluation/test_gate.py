import shutil

import pytest

from bnn_perception.errors import ConfigError, OutputError
from bnn_perception.model.bundle import load_bundle, write_bundle
from support.commands import here
from support.scenes import save, scene
from support.suites import TRUTH, evaluated, write_drive, write_suite

INPUTS = [{"path": "familiar*", "distribution": "in", **TRUTH}, {"path": "strange", "distribution": "out"}]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("gate")
    write_drive(folder / "familiar", 8)
    write_drive(folder / "strange", 0, 6)
    assert evaluated(write_suite(folder, *INPUTS), tiny)["verdict"] == "measured"
    return folder


@pytest.fixture
def folder(earlier, tmp_path):
    """The same drives, in another place."""
    return shutil.copytree(earlier, tmp_path / "copy", ignore=shutil.ignore_patterns("out"))


def failures(summary):
    assert summary["verdict"] == "failed"
    return [check["text"] for check in summary["checks"] if not check["passed"]]


def test_a_limit_fails_if_it_is_broken_or_cannot_be_computed(folder, tiny):
    limits = [
        {"score": "segmentation.miou", "min": 0.5},
        {"score": "steering.rmse", "max": 1e-9, "input": "familiar"},
        {"score": "ood.pixel.novelty.ap", "min": 0},
        {"score": "mean.novelty", "max": 9, "tag": "night"},
    ]
    broken, no_truth, no_group = failures(evaluated(write_suite(folder, *INPUTS, limits=limits), tiny, status=1))
    assert broken.startswith("RMSE of steering (familiar) is")
    assert "cannot be computed" in no_truth
    assert "it has no frames" in no_group


def test_an_unreadable_bag_fails_the_gate_but_loses_nothing_else(folder, tiny):
    (folder / "familiar2.mcap").write_bytes(b"not a bag")
    summary = evaluated(folder / "suite.yaml", tiny)
    assert (summary["verdict"], list(summary["unreadable"]), summary["frames"]) == (
        "incomplete",
        ["familiar2.mcap"],
        14,
    )
    suite = write_suite(folder, *INPUTS, limits=[{"score": "segmentation.miou", "min": 0}])
    (failure,) = failures(evaluated(suite, tiny, status=1))
    assert failure.startswith("familiar2.mcap was not evaluated.")


def test_the_same_bundle_passes_against_its_baseline_from_elsewhere(folder, earlier, tiny):
    assert evaluated(folder / "suite.yaml", tiny, "--baseline", earlier / "out/summary.json")["verdict"] == "passed"
    assert here("evaluate", folder / "suite.yaml", "--model", tiny, "--check", "--baseline", earlier / "out") == 0


def test_the_baseline_is_not_replaced_by_the_run_that_it_judges(folder, earlier, tiny):
    out = shutil.copytree(earlier / "out", folder / "out")
    with pytest.raises(OutputError, match=r"summary\.json is an input"):
        evaluated(folder / "suite.yaml", tiny, "--baseline", out)
    (out / ".bnn-evaluate.json").unlink()
    assert evaluated(folder / "suite.yaml", tiny, "--baseline", earlier / "out")["verdict"] == "passed"


def test_an_overconfident_bundle_fails_against_the_baseline(folder, earlier, tiny):
    bundle = load_bundle(tiny)
    bundle.steering.noise *= 1e-3
    bundle.steering.spread.root *= 0
    (folder / "bold").mkdir()
    write_bundle(bundle, folder / "bold")
    found = failures(evaluated(folder / "suite.yaml", folder / "bold", "--baseline", earlier / "out", status=1))
    assert any(text.startswith("Log predictive probability of steering was") for text in found)
    assert not any("segmentation" in text for text in found)


@pytest.mark.parametrize("change", ["frames", "ranges"])
def test_a_baseline_from_another_suite_fails(folder, earlier, tiny, change):
    if change == "frames":
        shutil.rmtree(folder / "strange")
        write_drive(folder / "strange", 0, 6, seed=1)
    else:
        write_suite(folder, INPUTS[0], INPUTS[1] | {"ranges": [{"end": 0.2, "distribution": "in"}]})
    (failure,) = failures(evaluated(folder / "suite.yaml", tiny, "--baseline", earlier / "out", status=1))
    assert "from another suite" in failure
    assert here("evaluate", folder / "suite.yaml", "--model", tiny, "--check", "--baseline", earlier / "out") == 2


def test_a_file_that_is_no_summary_is_refused_before_any_work(folder, tiny):
    with pytest.raises(ConfigError, match="is not a summary"):
        evaluated(folder / "suite.yaml", tiny, "--baseline", tiny / "bundle.json")
    assert not (folder / "out").exists()


@pytest.mark.parametrize(("spoilt", "words"), [("frames", "could be decoded"), ("labels", "have labels")])
def test_the_gate_does_not_pass_on_one_frame_of_forty(tmp_path, tiny, spoilt, words):
    for index in range(40):
        for name, pixels in zip(("frames", "labels"), scene(0.0, index), strict=True):
            save(tmp_path / name / f"{index}.png", pixels)
        if index and spoilt == "frames":
            (tmp_path / f"frames/{index}.png").write_bytes(b"broken")
        elif index:
            (tmp_path / f"labels/{index}.png").unlink()
    entry = {"path": "frames", "distribution": "in", "labels": {"folder": "labels"}}
    limits = [{"score": "segmentation.miou", "min": 0.5}]
    (failure,) = failures(evaluated(write_suite(tmp_path, entry, limits=limits), tiny, status=1))
    assert f"1 of the 40 frames of frames (2.5%) {words}" in failure
    assert evaluated(write_suite(tmp_path, entry | {"min_usable": 0.025}, limits=limits), tiny)["verdict"] == "passed"


@pytest.mark.parametrize("flags", [["--check"], []])
@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        ({}, {"tolerances": {"segmentation.iou.raod": 0.1}}, r"the nearest is segmentation\.iou\.road"),
        ({"classes": {"sky": [0], "grass": [0]}}, {}, "0 is listed under both"),
    ],
)
def test_a_suite_that_would_check_less_than_it_seems_to_is_refused(folder, tiny, labels, keys, message, flags):
    suite = write_suite(folder, INPUTS[0] | {"labels": TRUTH["labels"] | labels}, **keys)
    with pytest.raises(ConfigError, match=message):
        evaluated(suite, tiny, *flags)
