import pytest
import yaml

from bnn_perception.errors import ConfigError
from bnn_perception.training.config import read_config


@pytest.fixture
def read(tiny_data, tmp_path):
    folder, config = tiny_data

    def read(old="", new="", prefix=""):
        text = yaml.safe_dump(config)
        assert old in text
        (tmp_path / "config.yaml").write_bytes((prefix + text.replace(old, new)).encode())
        return read_config(tmp_path / "config.yaml", folder)

    return read


def test_a_file_as_people_save_it_reads_the_same(read):
    assert read("\n", "\r\n", prefix="\ufeff") == read("0.01", "1e-2") == read()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wheelbase", "wheelbse", "steering.wheelbse: unknown key"),
        ("steps: 80", "steps: many", "segmentation.steps"),
        ("steps: 80", "steps: true", "segmentation.steps"),
        ("wheelbase: 2.5", "wheelbase: 2,5", "steering.wheelbase"),
        ("wheelbase: 2.5", "wheelbase: .nan", "steering.wheelbase"),
        ("name: tiny", "name: tiny\nname: other", 'duplicate key "name"'),
        ("images: val", "images: gone", r"segmentation\.val\.0\.images: .*gone does not exist"),
        ("images: val\n    labels", "bags: gone/*\n    labels_topic", r"val\.0\.bags: nothing matches .*gone"),
        ("name: tiny", "name: [", "cannot be read as YAML"),
        ("name: tiny", "name: " + "x" * 300_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(ConfigError, match=message):
        read(old, new)
