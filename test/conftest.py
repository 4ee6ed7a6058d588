import atexit
import functools
import gc
import os
import re
from pathlib import Path

import pytest

from bnn_perception.ros.harness.isolation import stay_on_loopback

stay_on_loopback()
# Humble always checks the types of message fields. Later distributions do so only with this.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
_SLOW_FIXTURES = {"tiny_backbone", "probe", "data", "simulator"}
_SLOW_FILES = re.compile(
    r"test/(cli|doctor|installs|reports|sim)/|test_(live|package|kernel|limits|scenes|released)\.py"
)


def pytest_collection_modifyitems(items):
    """`make quick` leaves out the tests that train, start a process or a browser, or read real data."""
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames) or _SLOW_FILES.search(item.nodeid):
            item.add_marker("slow")


def pytest_collection_finish():
    """A search for garbage among all that the tests import would hold up a test that plays a camera."""
    gc.collect()
    gc.freeze()
    atexit.register(gc.unfreeze)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI only a GPU test may skip, and under `make test-gpu` none may."""
    report = yield
    if report.skipped and os.environ.get("BNN_REQUIRE_GPU" if item.get_closest_marker("gpu") else "CI"):
        report.outcome, report.longrepr = "failed", f"This test may not be skipped here: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("BNN_DATA")):
        pytest.skip("needs real data: set BNN_DATA to its folder (docs/development.md)")
    assert Path(folder).is_dir(), f"BNN_DATA is {folder}, which is not a folder"
    return Path(folder).resolve()


# These import late, so that `make test-gpu` needs only what inference does.


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    from support.networks import save_backbone

    return save_backbone(
        tmp_path_factory.mktemp("trunk"), hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=8
    )


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory, tiny_backbone):
    """A folder of drawn scenes, and the config that trains on it."""
    from support.scenes import training_config

    folder = tmp_path_factory.mktemp("scenes")
    return folder, training_config(folder, tiny_backbone)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, tiny_data):
    """A bundle that `bnn train` fitted to the drawn scenes."""
    import yaml

    from support.commands import succeed

    folder, config = tiny_data
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    out = tmp_path_factory.mktemp("bundles") / "tiny"
    succeed("train", folder / "config.yaml", "--out", out, "--cache", folder / "cache", "--device", "cpu")
    return out


@pytest.fixture(scope="session")
def monitors(tmp_path_factory, tiny_backbone):
    """A function from `mask`, `detections` or `steering` to a bundle that listens for those on /their/answer."""
    from support.monitors import monitor

    return functools.cache(lambda kind: monitor(tmp_path_factory.mktemp("monitor"), tiny_backbone, kind))


@pytest.fixture
def perception(tiny):
    from bnn_perception import Perception

    return Perception.load(tiny, device="cpu")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Conversions go here. Downloaded backbones stay where they are."""
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    return tmp_path / "empty"


@pytest.fixture
def probe(tmp_path):
    from support.probe import Probe

    with Probe(tmp_path) as probe:
        yield probe
