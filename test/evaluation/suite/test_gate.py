import shutil

import pytest

from bnn_perception.errors import ConfigError
from bnn_perception.model.bundle import load_bundle, write_bundle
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
    assert broken.startswith("steering.rmse of input:familiar is")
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


def test_an_overconfident_bundle_fails_against_the_baseline(folder, earlier, tiny):
    bundle = load_bundle(tiny)
    bundle.steering.noise *= 1e-3
    bundle.steering.spread.root *= 0
    (folder / "bold").mkdir()
    write_bundle(bundle, folder / "bold")
    found = failures(evaluated(folder / "suite.yaml", folder / "bold", "--baseline", earlier / "out", status=1))
    assert any(text.startswith("steering.log_probability of all went from") for text in found)
    assert not any(text.startswith("segmentation") for text in found)


@pytest.mark.parametrize("change", ["frames", "ranges"])
def test_a_baseline_from_another_suite_fails(folder, earlier, tiny, change):
    if change == "frames":
        shutil.rmtree(folder / "strange")
        write_drive(folder / "strange", 0, 6, seed=1)
    else:
        write_suite(folder, INPUTS[0], INPUTS[1] | {"ranges": [{"end": 0.2, "distribution": "in"}]})
    (failure,) = failures(evaluated(folder / "suite.yaml", tiny, "--baseline", earlier / "out", status=1))
    assert "from another suite" in failure


def test_a_file_that_is_no_summary_is_refused_before_any_work(folder, tiny):
    with pytest.raises(ConfigError, match="is not a summary"):
        evaluated(folder / "suite.yaml", tiny, "--baseline", tiny / "bundle.json")
    assert not (folder / "out").exists()
