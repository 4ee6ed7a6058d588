"""What labelling tools export."""

import io
import json
from zipfile import ZipFile

import numpy as np
import PIL.Image
import pytest

from bnn_perception.datasets import cvat, label_studio
from bnn_perception.datasets.drawings import filled
from bnn_perception.datasets.label_studio import decode_brush, encode_brush
from bnn_perception.errors import InputError

CLASSES = {"sky": 0, "road": 1}
SIZE = {"original_width": 20, "original_height": 10}
HALF = {"value": {"points": [[0, 50], [100, 50], [100, 100], [0, 100]], "polygonlabels": ["road"]}, **SIZE}


def test_a_brush_mask_is_read_as_label_studios_own_encoder_wrote_it():
    mask = np.zeros((4, 6), bool)
    mask[1:3, 2:5] = True
    code = [0, 0, 0, 96, 57, 27, 254, 31, 0, 183, 255, 108, 2, 223, 254, 27, 0, 0]
    np.testing.assert_array_equal(decode_brush(code, 4, 6), mask)


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 1])
def test_a_brush_mask_survives_encoding(share):
    mask = np.random.default_rng(0).random((150, 200)) < share
    np.testing.assert_array_equal(decode_brush(encode_brush(mask), 150, 200), mask)


def exported(path, *annotations, encoding="utf-8", image="/data/upload/3/0a1b2c3d-frame%201.png"):
    path.write_text(json.dumps([{"data": {"image": image}, "annotations": annotations}]), encoding=encoding)
    (drawing,) = label_studio.read_export(path, CLASSES).drawings
    assert drawing.picture.name == "frame 1"
    return filled(drawing, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_label_studios_newest_annotation_counts(tmp_path, encoding):
    sky = {"value": {"rle": encode_brush(np.ones((10, 20), bool)), "brushlabels": ["sky"]}, **SIZE}
    old, skipped = (
        {"result": [sky], "updated_at": "2026-01"},
        {"result": [], "updated_at": "2026-03", "was_cancelled": True},
    )
    labels = exported(tmp_path / "a.json", old, {"result": [HALF], "updated_at": "2026-02"}, skipped, encoding=encoding)
    assert (labels[:4] == 255).all()
    assert (labels[5:] == 1).all()


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (HALF | {"value": HALF["value"] | {"polygonlabels": ["Road"]}}, "label 'Road'"),
        (HALF | {"value": {"rectanglelabels": ["road"]}}, "neither a brush mask nor a polygon"),
        (HALF | {"value": {"rle": [0, 0, 3, 32, 57], "brushlabels": ["road"]}}, "cut short"),
        (HALF | {"original_width": 10**6, "original_height": 10**6}, "megapixels"),
        ({"value": HALF["value"]}, "lacks 'original_height'"),
    ],
)
def test_a_region_that_cannot_be_used_is_named(tmp_path, region, message):
    with pytest.raises(InputError, match=message):
        exported(tmp_path / "a.json", {"result": [region]})


def cvat_zip(path, label_map, prefix=""):
    colours = np.array([[[0, 0, 0], [9, 8, 7], [50, 50, 50]]], np.uint8)
    PIL.Image.fromarray(colours).save(png := io.BytesIO(), "PNG")
    with ZipFile(path, "w") as archive:
        archive.writestr(f"{prefix}labelmap.txt", label_map)
        archive.writestr(f"{prefix}SegmentationClass/images/one.png", png.getvalue())
        archive.writestr(f"__MACOSX/{prefix}SegmentationClass/images/._one.png", b"junk")
        archive.extractall(path.with_suffix(""))
    return path


@pytest.mark.parametrize("prefix", ["", "task 7/"])
def test_cvats_colours_are_its_own(tmp_path, prefix):
    label_map = "\ufeff# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\nroad:9,8,7::\r\n\r\nsky:50,50,50::"
    path = cvat_zip(tmp_path / "export.zip", label_map, prefix)
    for given in (path, path.with_suffix("")):
        assert cvat.read_export(given, CLASSES).drawings[0].read().tolist() == [[255, 1, 0]]


@pytest.mark.parametrize(
    ("label_map", "message"),
    [("cone:1,2,3::", "label 'cone'"), ("road:9,8,7::\nsky:9,8,7::", "Two labels"), ("road", "not name:red")],
)
def test_a_label_map_that_cannot_be_used_is_named(tmp_path, label_map, message):
    with pytest.raises(InputError, match=message):
        cvat.read_export(cvat_zip(tmp_path / "export.zip", label_map), CLASSES)


def test_an_accent_is_the_same_however_it_is_encoded(tmp_path):
    classes, decomposed = {"sky": 0, "chauss\xe9e": 1}, "chausse\u0301e"
    archive = cvat_zip(tmp_path / "export.zip", f"background:0,0,0::\n{decomposed}:9,8,7::\nsky:50,50,50::")
    assert cvat.read_export(archive, classes).drawings[0].read().tolist() == [[255, 1, 0]]
    region = HALF | {"value": HALF["value"] | {"polygonlabels": [decomposed]}}
    (tmp_path / "a.json").write_text(
        json.dumps([{"data": {"image": "one.png"}, "annotations": [{"result": [region]}]}])
    )
    assert (label_studio.read_export(tmp_path / "a.json", classes).drawings[0].read()[5:] == 1).all()
