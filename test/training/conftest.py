import copy

import pytest

from bnn_perception.training.config import TrainingConfig
from bnn_perception.training.train import train_bundle


@pytest.fixture
def train(tiny_data, tmp_path):
    """Train on the drawn scenes, with a change to their config."""
    folder, config = tiny_data

    def train(change, out="bundle", cache=folder / "cache"):
        fields = copy.deepcopy(config)
        change(fields)
        checked = TrainingConfig.model_validate(fields, context={"data": folder})
        train_bundle(checked, tmp_path / out, cache=cache, device="cpu")
        return tmp_path / out

    return train
