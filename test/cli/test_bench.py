import json
import os

import pytest

from bnn_perception.errors import ConfigError
from support.commands import here, succeed


def test_it_runs_on_random_weights_with_no_cache_and_no_network(tmp_path):
    offline = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    run = succeed("bench", "--model", "sim", "--random-weights", "--frames", 3, "--samples", 4, "--json", env=offline)
    cost = json.loads(run.stdout)
    assert (cost["model"], cost["samples"], cost["width"], cost["random_weights"]) == ("sim", 4, 1920, True)
    assert 0 < cost["median_ms"] <= cost["p99_ms"]
    assert list(cost["stages_ms"]) == ["resize", "trunk", "samples", "labels"]
    assert min(cost["stages_ms"].values()) > 0
    assert cost["peak_resident_mb"] > 88  # The backbone's weights alone.


def test_it_prints_a_table_and_takes_a_network_of_your_own(tiny, capsys):
    for model, stages in ((tiny, True), ("bnn_perception.examples.segnet:network", False)):
        assert here("bench", "--model", model, "--frames", 2, "--width", 64, "--height", 48, "--samples", 2) == 0
        text = capsys.readouterr().out
        assert ("99th percentile" in text, "MB resident" in text, "  trunk " in text) == (True, True, stages)
    with pytest.raises(ConfigError, match="Random weights can stand in for facebook/dinov2-small"):
        here("bench", "--model", tiny, "--random-weights")
