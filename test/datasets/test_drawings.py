"""Labels mean what the person drew."""

import io
import json
from zipfile import ZipFile

import numpy as np
import PIL.Image
import pytest

from bnn_perception.classes import SemanticClass
from bnn_perception.datasets import label_studio
from bnn_perception.datasets.clips import labelled_clips
from bnn_perception.datasets.entries import Described
from bnn_perception.datasets.label_studio import encode_brush
from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import InputError
from support.bags import ROS2, START, drive, header, write_bag
from support.scenes import save
from support.video import write_video

NAMES = ["road", "grass", "sky"]
CLASSES = [SemanticClass(name=name, colour=(50 + index, 0, 0)) for index, name in enumerate(NAMES)]
ROAD, GRASS, SKY, _ = 0, 1, 2, VOID


def write_cvat(path, offered, masks):
    """Each mask is one row of labels."""
    with ZipFile(path, "w") as archive:
        lines = [f"{name}:{1 + NAMES.index(name)},9,9::" for name in offered]
        archive.writestr("labelmap.txt", "\n".join(["background:0,0,0::", *lines]))
        for name, row in masks.items():
            colours = np.array([[(0, 0, 0) if label == VOID else (1 + label, 9, 9) for label in row]], np.uint8)
            PIL.Image.fromarray(colours).save(png := io.BytesIO(), "PNG")
            archive.writestr(f"SegmentationClass/{name}.png", png.getvalue())
    return path


@pytest.fixture
def read(tmp_path):
    """Give each labelled frame's first row, and the label of each class. A folder is made, of the frames a and b."""

    def read(export, path="frames", known=CLASSES, **keys):
        for name in () if (tmp_path / path).exists() else "ab":
            save(tmp_path / path / f"{name}.png", np.zeros((1, 4, 3), np.uint8))
        labels = {"folder": export and str(export), **keys}
        (clip,) = labelled_clips([Described(path=str(tmp_path / path), labels=labels)], known, None)
        return [truth()[0].tolist() for truth in clip.truths], list(clip.merged)

    return read


@pytest.mark.parametrize(
    ("offered", "drawn", "keys", "labels", "merged"),
    [
        (["road"], [ROAD, _, _], {}, [ROAD, GRASS, GRASS], [ROAD, GRASS, GRASS]),
        (NAMES, [ROAD, _, _], {}, [ROAD, GRASS, GRASS], [ROAD, GRASS, GRASS]),
        (["road"], [ROAD] * 19 + [_], {}, [ROAD] * 19 + [GRASS], [ROAD, GRASS, GRASS]),
        (["road", "grass"], [ROAD, GRASS, _], {}, [ROAD, GRASS, SKY], []),
        (["road", "grass"], [ROAD, GRASS] * 9 + [_], {}, [ROAD, GRASS] * 9 + [VOID], []),
        (NAMES, [ROAD, GRASS, _], {}, [ROAD, GRASS, VOID], []),
        (["road"], [ROAD, _, _], {"otherwise": "void"}, [ROAD, VOID, VOID], []),
        (NAMES, [ROAD, GRASS, _], {"otherwise": "sky"}, [ROAD, GRASS, SKY], []),
    ],
)
def test_bare_pixels_are_the_classes_that_nobody_drew_or_else_gaps(
    tmp_path, read, offered, drawn, keys, labels, merged
):
    export = write_cvat(tmp_path / "a.zip", offered, {"a": drawn, "b": [_] * len(drawn)})
    assert read(export, **keys) == ([labels, [VOID] * len(drawn)], merged)


@pytest.mark.parametrize(
    ("day", "night", "path"),
    [("day", "night", "day"), ("day/left", "night/left", "day/left"), ("2026/day", "2026/night", "day/images")],
)
def test_each_drive_gets_the_labels_of_its_own_folder(tmp_path, read, day, night, path):
    export = write_cvat(tmp_path / "a.zip", NAMES, {f"{day}/a": [ROAD], f"{night}/a": [SKY], f"{night}/b": [GRASS]})
    assert read(export, path)[0] == [[ROAD]]
    assert read(export, path.replace("day", "night"))[0] == [[SKY], [GRASS]]
    with pytest.raises(InputError, match=f"both {day}/a and {night}/a"):
        read(export, path.replace("day", "dusk"))


def test_a_name_that_cvat_numbered_apart_in_a_project_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="both a_1 and a"):
        read(write_cvat(tmp_path / "a.zip", NAMES, {"a": [ROAD], "a_1": [SKY]}))


def test_a_task_made_of_a_video_labels_its_frames_by_their_numbers(tmp_path):
    export = write_cvat(tmp_path / "a.zip", NAMES, {"frame_000000": [ROAD], "frame_000010": [SKY]})
    video = write_video(tmp_path / "drive.mp4")
    (clip,) = labelled_clips([Described(path=str(video), labels={"folder": str(export)})], CLASSES, None)
    assert [frame.key for frame in clip.frames()] == ["0", "10"]
    assert [truth().item() for truth in clip.truths] == [ROAD, SKY]


def corrected(tmp_path, edits, kept):
    """Give Label Studio's export after some classes' pre-labels were painted anew. `kept` says what it still holds."""
    with label_studio.writing(tmp_path / "tool", CLASSES, "a model") as write:
        write("a", np.array([[ROAD, GRASS, GRASS, SKY, SKY]], np.uint8))
    (task,) = json.loads((tmp_path / "tool/tasks.json").read_text())
    regions = json.loads(json.dumps(task["predictions"][0]["result"]))
    for index, region in enumerate(regions):
        region |= {"origin": "prediction-changed" if index in edits else "prediction"} if "origin" in kept else {}
        region["value"] |= {"rle": encode_brush(np.array([edits[index]], bool))} if index in edits else {}
    task["annotations"] = [{"result": regions, "prediction": task["predictions"][0] if "viewed" in kept else {}}]
    task |= {} if "predictions" in kept else {"predictions": [7]}
    (tmp_path / "a.json").write_text(json.dumps([task]))
    return tmp_path / "a.json"


@pytest.mark.parametrize("kept", ["origin", "predictions", "origin viewed"])
def test_paint_over_the_models_labels_wins_without_erasing_them(tmp_path, read, kept):
    assert read(corrected(tmp_path, {ROAD: [1, 1, 0, 1, 0]}, kept))[0] == [[ROAD, ROAD, GRASS, ROAD, SKY]]


@pytest.mark.parametrize(
    ("kept", "labels"),
    [("origin viewed", [ROAD, ROAD, GRASS, GRASS, SKY]), ("origin", [ROAD, VOID, GRASS, GRASS, SKY])],
)
def test_two_edited_regions_each_win_where_they_grew_or_are_void_if_that_is_unknown(tmp_path, read, kept, labels):
    assert read(corrected(tmp_path, {ROAD: [1, 1, 0, 0, 0], GRASS: [0, 1, 1, 1, 0]}, kept))[0] == [labels]


def test_label_studios_drives_and_bare_pixels_follow_the_same_rules(tmp_path, read):
    def task(address, row):
        value = {"rle": encode_brush(np.array([row], bool)), "brushlabels": ["road"]}
        region = {"value": value, "original_width": len(row), "original_height": 1}
        return {"data": {"image": address}, "annotations": [{"result": [region]}]}

    export = tmp_path / "a.json"
    export.write_text(json.dumps([task("/data/local-files/?d=day/a.png", [1, 0]), task("s3://x/night/a.png", [0, 1])]))
    assert read(export, "day", CLASSES[:2]) == ([[ROAD, GRASS]], [])
    export.write_text(json.dumps([task(f"/data/upload/1/{mark * 8}-a.png", [1, 0]) for mark in "12"]))
    with pytest.raises(InputError, match="Export each drive by itself"):
        read(export, "day")


@pytest.mark.parametrize(
    ("suffix", "options", "name"),
    [
        ("jpg", {}, "JPEG"),
        ("png", {"format": "JPEG"}, "JPEG"),
        ("tif", {"compression": "jpeg"}, "JPEG"),
        ("webp", {}, "WebP"),
    ],
)
def test_masks_in_a_lossy_format_are_refused_by_its_name(tmp_path, read, suffix, options, name):
    (masks := tmp_path / "masks").mkdir()
    for frame in "ab":
        PIL.Image.fromarray(np.array([[0, 255]], np.uint8)).save(masks / f"{frame}.{suffix}", **options)
    with pytest.raises(InputError, match=f"{name}.*as PNG"):
        read(masks, classes={"road": [255]}, otherwise="sky")


def test_labels_on_a_topic_are_refused_as_jpeg(tmp_path, read):
    PIL.Image.new("L", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    mask = ROS2.types["sensor_msgs/msg/CompressedImage"](
        header(START), "jpeg", np.frombuffer(jpeg.getvalue(), np.uint8)
    )
    write_bag(tmp_path / "bag", [*drive(1), ("/labels", mask)])
    with pytest.raises(InputError, match="labels as JPEG"):
        read(None, "bag", topic="/labels")


@pytest.mark.parametrize("given", ["coco/result.json", "coco", "coco.zip", "annotations.xml"])
def test_coco_and_other_formats_are_refused_by_name(tmp_path, read, given):
    text = json.dumps({"images": [], "annotations": [], "categories": []})
    (tmp_path / "coco").mkdir()
    (tmp_path / "coco/result.json").write_text(text)
    (tmp_path / "annotations.xml").write_text("<annotations/>")
    with ZipFile(tmp_path / "coco.zip", "w") as archive:
        archive.writestr("annotations/instances_default.json", text)
    with pytest.raises(
        InputError, match="is COCO JSON" if given.endswith("json") else "COCO JSON, LabelMe, CVAT's XML"
    ):
        read(tmp_path / given)
