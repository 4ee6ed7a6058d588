import json
import shutil

import numpy as np
import pytest

from bnn_perception import Perception
from bnn_perception.answers import SHIPPED
from bnn_perception.errors import BundleError, OutputError
from bnn_perception.model.bundle import load_bundle, pack_bundle
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.runtime.topics import Topics
from support.scenes import frame_of, road


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def edit(folder, change):
    manifest = json.loads((folder / "bundle.json").read_text())
    change(manifest)
    (folder / "bundle.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_shipped_bundles_load_and_are_small(folder):
    assert load_bundle(folder.name).manifest.name == folder.name
    files = [file for file in folder.rglob("*") if file.is_file()]
    for part in (folder, folder / "trunk"):
        assert sum(file.stat().st_size for file in files if file.parent == part) < 8_000_000
    assert {file.suffix for file in files} == {".json", ".safetensors"}


def test_a_packed_bundle_predicts_the_same(tiny, perception, tmp_path):
    pack_bundle(tiny, tmp_path / "packed")
    edit(tmp_path / "packed", lambda manifest: manifest["trunk"].update(name=str(tmp_path / "gone")))
    packed = Perception.load(tmp_path / "packed", device="cpu")(road())
    np.testing.assert_array_equal(packed.segmentation.entropy, perception(road()).segmentation.entropy)


def test_an_existing_bundle_is_never_replaced(tiny, copy):
    with pytest.raises(OutputError, match="already exists"):
        pack_bundle(tiny, copy)
    assert [path.name for path in copy.parent.iterdir()] == ["copy"]
    assert not (copy / "trunk").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=4), "format 4"),
        (lambda manifest: manifest["trunk"].update(sha256="0"), "checksum differs"),
        (lambda manifest: manifest["segmentation"].update(width=8), "cannot be loaded"),
        (lambda manifest: manifest.pop("novelty"), "novelty"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(copy, change, message):
    edit(copy, change)
    with pytest.raises(BundleError, match=message):
        Perception.load(copy, device="cpu")


@pytest.mark.parametrize("name", ["bundle.json", "steering.safetensors"])
def test_a_file_cut_short_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(BundleError, match=name):
        load_bundle(copy)


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(BundleError, match=r"raod is neither a shipped bundle \(road"):
        load_bundle("raod")


def test_the_obstacle_threshold_is_its_own_and_not_the_colour_scales(copy):
    edit(copy, lambda manifest: manifest["novelty"].update(obstacle_threshold=0.25, display_range=[0, 2]))
    perception = Perception.load(copy, device="cpu")
    messages = dict(Topics(perception.manifest).results(FrameLoop(perception).process(frame_of(road())), dict, None))
    assert messages["segmentation/distribution"]()["novelty_limit"] == 0.25
