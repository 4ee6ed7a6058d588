import csv
import json
import os
import shutil
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import PIL.Image
import pytest

from bnn_perception import Perception
from bnn_perception.datasets.label_studio import decode_brush
from bnn_perception.errors import BnnError, OutputError
from bnn_perception.evaluation.mining import candidates
from bnn_perception.evaluation.mining.candidates import Candidate, Pool, SceneClock
from support.bags import PERIOD, START, raw, write_bag
from support.browser import opened
from support.commands import here, succeed
from support.damage import contents, damage
from support.scenes import CLASSES, road, save, strange


def standing(index):
    noise = np.random.default_rng(index).integers(-6, 7, strange().shape)
    return np.clip(strange(77) + noise, 0, 255).astype(np.uint8)


def read_picked(out):
    return list(csv.DictReader((out / "picked.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def mined(tmp_path_factory, tiny):
    """A bag with a long standstill before something strange, and a folder with five strange frames among roads."""
    folder = tmp_path_factory.mktemp("fleet")
    pictures = [*map(road, range(10)), *map(standing, range(30))]
    write_bag(folder / "bag", [("/cam", raw(rgb, START + index * PERIOD)) for index, rgb in enumerate(pictures)])
    for index in range(20):
        save(folder / "stills" / f"={index}.png", road(index) if index % 4 else strange(index))
    (folder / "stills/=20.png").write_bytes(b"broken")
    arguments = ["mine", folder / "bag", folder / "stills", "--model", tiny, "--count", 6]
    assert here(*arguments, "--out", folder / "out") == 0
    return folder / "out", arguments


def test_it_picks_failures_first_and_a_standstill_once(mined, perception):
    out, rows = mined[0], read_picked(mined[0])
    assert {row["file"] for row in rows[:4]} <= {"", *(f"'={index}.png" for index in range(0, 20, 4))}
    (row,) = [row for row in rows if int(row["stamp_ns"]) >= START + 10 * PERIOD]
    rgb = np.asarray(PIL.Image.open(out / row["image"]))
    np.testing.assert_array_equal(rgb, standing((int(row["stamp_ns"]) - START) // PERIOD - 10))
    mask = PIL.Image.open(out / row["image"].replace("images", "model_labelled"))
    np.testing.assert_array_equal(mask, perception(rgb).segmentation.labels)
    assert float(row["score"]) == pytest.approx(perception(rgb).risk.expected_error)
    assert mask.text["Comment"] == "model-labelled by tiny"
    assert "Unlike the familiar frames" in row["reason"]
    assert np.asarray(PIL.Image.open(out / "contact_sheet.jpg"))[:170, -200:].std() > 20


def test_the_page_gives_each_frames_source_time_map_and_reason(mined):
    rows = read_picked(mined[0])
    with opened(mined[0] / "contact_sheet.html") as page:
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        for row, article in zip(rows, page.locator("article").all(), strict=True):
            seconds = (int(row["stamp_ns"]) - START) / 1e9
            where = row["file"].lstrip("'") or f"at {seconds:.1f} s"
            assert f"{row['input']} {where}" in article.locator("h3").inner_text()
            assert row["reason"] in article.inner_text()
            assert [each.get_attribute("alt") for each in article.locator("img").all()] == [
                "frame",
                "error probability",
            ]
            assert (mined[0] / article.locator("a").get_attribute("href")).is_file()
    scores = [float(row["score"]) for row in rows]
    for place, row in enumerate(rows):
        assert "highest score" not in row["reason"] or scores[place] == max(scores[place:])


def test_the_pool_is_bounded_and_prefers_a_different_frame_to_a_second_of_one_kind():
    pool, random = Pool(2), np.random.default_rng(0)
    for number in range(1500):
        embedding = np.eye(2, dtype=np.float32)[int(number == 700)]
        score, thumbnail = {3: 2, 700: 0.5}.get(number, 1), random.integers(0, 256, 768, np.int16)
        pool.offer(Candidate(0, number, number, score, thumbnail, embedding))
        assert len(pool.candidates) < 400
    first, second = pool.picked()
    assert [first.candidate.number, second.candidate.number] == [3, 700]
    assert first.passed_over == 0
    assert second.passed_over == len(pool.candidates) - 2


def offered(scores, wanted, *, kinship=0.0, contrast=50, has_true_times=False):
    """Pick from frames at 10 Hz that all differ in their features. Neighbours' thumbnails correlate by `kinship`."""
    pool, clock, random = Pool(wanted), SceneClock(has_true_times), np.random.default_rng(0)
    common = random.normal(size=768)
    for number, score in enumerate(scores):
        pattern = kinship**0.5 * common + (1 - kinship) ** 0.5 * random.normal(size=768)
        seconds = clock.advance(number * PERIOD, pattern / np.linalg.norm(pattern))
        thumbnail, embedding = (128 + contrast * pattern).astype(np.int16), np.eye(len(scores))[number]
        pool.offer(Candidate(0, number, seconds, score, thumbnail, embedding))
    return sorted(each.candidate.number for each in pool.picked())


def test_a_bad_stretch_of_a_drive_does_not_take_most_picks_but_as_many_bad_stills_do():
    scores = [0.2] * 100 + [0.5] * 40 + [0.2] * 160
    of_drive = offered(scores, 12, kinship=0.95)
    assert 2 <= sum(100 <= number < 140 for number in of_drive) <= 5
    assert min(np.diff(of_drive)) >= 5
    assert offered(scores, 12, has_true_times=True) == of_drive
    assert all(100 <= number < 140 for number in offered(scores, 12))


def test_different_scenes_in_the_dark_are_not_taken_for_a_standstill():
    assert len(offered([1] * 5, 5, contrast=2)) == 5


def test_an_interrupted_run_resumes_inside_an_input(mined, tmp_path, monkeypatch, capsys):
    seen, offer = [], Pool.offer

    def interrupting(pool, candidate):
        seen.append(None)
        if len(seen) == 47:
            raise KeyboardInterrupt
        offer(pool, candidate)

    monkeypatch.setattr(candidates, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Pool, "offer", interrupting)
    assert here(*mined[1], "--out", tmp_path) != 0
    assert here(*mined[1], "--out", tmp_path) == 0
    assert "Resumed: 46 frames" in capsys.readouterr().out
    assert read_picked(tmp_path) == read_picked(mined[0])


def test_damaged_progress_is_mined_again(mined, tmp_path, capsys):
    out = shutil.copytree(mined[0], tmp_path / "out")
    damage((out / "shards").iterdir())
    assert here(*mined[1], "--out", out, "--overwrite") == 0
    assert "Resumed" not in capsys.readouterr().out
    assert read_picked(out) == read_picked(mined[0])


@pytest.mark.parametrize("given", ["set/images", "links", "elsewhere"])
def test_the_users_originals_and_export_are_kept(tiny, tmp_path, given):
    for folder in ("set/images", "set/cvat", "elsewhere"):
        save(tmp_path / folder / "0.png", road())
    (tmp_path / "links").mkdir()
    (tmp_path / "links/0.png").symlink_to(tmp_path / "set/images/0.png")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="is not known" if given == "elsewhere" else "is an input"):
        here("mine", tmp_path / given, "--model", tiny, "--count", 1, "--out", tmp_path / "set", "--overwrite")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("work", [None, "export", "mask", "config"])
def test_a_folder_with_no_record_is_replaced_unless_it_holds_somebodys_work(mined, tmp_path, work):
    out = shutil.copytree(mined[0], tmp_path / "out", ignore=shutil.ignore_patterns(".*"))
    if work is None:
        assert here(*mined[1], "--out", out, "--overwrite") == 0
        return
    path = {"export": out / "cvat/export.zip", "mask": min(out.glob("model_labelled/*"))}.get(work, out / "train.yaml")
    save(path, road()) if work == "mask" else path.write_text("theirs")
    if work != "config":
        os.utime(path, (0, 0))  # Its time does not give it away.
    with pytest.raises(OutputError, match=path.name):
        here(*mined[1], "--out", out, "--overwrite")


def test_ray_picks_the_same(mined, tmp_path):
    succeed(*mined[1], "--out", tmp_path, "--ray", "local", "--ray-cpus", 1)
    assert [row["image"] for row in read_picked(tmp_path)] == [row["image"] for row in read_picked(mined[0])]


def test_the_pre_labels_are_laid_out_as_the_tools_document_them(mined):
    out, names = mined[0], [row["image"][7:-4] for row in read_picked(mined[0])]
    mask = np.asarray(PIL.Image.open(out / f"model_labelled/{names[0]}.png"))
    with ZipFile(out / "cvat/model_labelled.zip") as archive:
        assert archive.read("ImageSets/Segmentation/default.txt").decode().split() == names
        assert archive.read("labelmap.txt").decode().splitlines()[1:3] == ["background:0,0,0::", "sky:70,130,180::"]
        colours = np.asarray(PIL.Image.open(archive.open(f"SegmentationClass/{names[0]}.png")))
    np.testing.assert_array_equal(colours, np.array([entry["colour"] for entry in CLASSES])[mask])
    assert {label["type"] for label in json.loads((out / "cvat/labels.json").read_text())} == {"any"}
    (task,) = [t for t in json.loads((out / "label_studio/tasks.json").read_text()) if names[0] in t["data"]["image"]]
    brush = ElementTree.parse(out / "label_studio/labeling_config.xml").find("BrushLabels")
    for region in task["predictions"][0]["result"]:
        assert (region["from_name"], region["to_name"]) == (brush.get("name"), brush.get("toName"))
        index = [label.get("value") for label in brush].index(region["value"]["brushlabels"][0])
        np.testing.assert_array_equal(decode_brush(region["value"]["rle"], *mask.shape), mask == index)


@pytest.mark.parametrize("tool", ["cvat", "label_studio"])
def test_what_a_tool_exports_goes_into_training_unchanged(mined, tmp_path, tool):
    out = shutil.copytree(mined[0], tmp_path / "out")
    shutil.copy(out / "cvat/model_labelled.zip", out / "export.zip")
    config = (out / "train.yaml").read_text() + "  steps: 10\n"
    if tool == "label_studio":
        config = config.replace("labels: export.zip", "labels: export.json")
        (out / "train.yaml").write_text(config)
        tasks = json.loads(shutil.copy(out / "label_studio/tasks.json", out / "export.json").read_text())
        with pytest.raises(BnnError, match="no annotated task"):
            here("train", out / "train.yaml", "--out", tmp_path / "new")
        (out / "export.json").write_text(
            json.dumps([task | {"annotations": task["predictions"]} for task in tasks[1:]])
        )
    (out / "train.yaml").write_text(config)
    assert here("train", out / "train.yaml", "--out", tmp_path / "new", "--cache", tmp_path / "cache") == 0
    assert Perception.load(tmp_path / "new").manifest.training["before_new_footage_miou"] > 0.9
