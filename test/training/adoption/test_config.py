from pathlib import Path

import pytest
import yaml

from bnn_perception.training.adoption.config import read_adoption

EXAMPLES = Path(__file__).parents[3] / "config/adoption"


@pytest.mark.parametrize("name", ["espnet", "pilotnet", "twinlitenet"])
def test_an_example_is_taken_and_finds_its_network_under_the_data_folder(tmp_path, name):
    typed = yaml.safe_load((path := EXAMPLES / f"{name}.yaml").read_text())
    for entry in ("networks", *typed["familiar"]):
        (tmp_path / (entry if isinstance(entry, str) else entry["path"])).mkdir(parents=True)
    (network := tmp_path / typed["network"]["onnx"]).touch()
    assert read_adoption(path, tmp_path).network.onnx == str(network)
