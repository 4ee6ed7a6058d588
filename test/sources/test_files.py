import cv2
import numpy as np
import pytest

from bnn_perception.errors import InputError
from bnn_perception.sources import open_source
from support.scenes import road, save


def frames(path, **options):
    with open_source(path) as source:
        return list(source.frames(source.camera(), **options))


def test_a_folder_gives_its_images_in_natural_order(tmp_path):
    folder = tmp_path / "día de prueba"
    for name in ("frame10.PNG", "frame2.png", "Frame3.JPG"):
        save(folder / name, road())
    for name in ("Thumbs.db", "._frame2.png", "notes.txt"):
        (folder / name).write_text("stray")
    found = frames(folder, rate=2)
    assert [frame.name for frame in found] == ["frame2.png", "Frame3.JPG", "frame10.PNG"]
    assert [frame.stamp_ns for frame in found] == [0, 500_000_000, 1_000_000_000]
    np.testing.assert_array_equal(found[0].decode(), road())


def test_times_in_seconds_are_ordered_as_numbers(tmp_path):
    names = ["1700000000.05.png", "1700000000.25.png", "1700000000.5.png", "1700000001.0.png"]
    for name in names:
        save(tmp_path / name, road())
    assert [frame.name for frame in frames(tmp_path)] == names


def test_images_with_metadata_of_their_own_are_no_bag(tmp_path):
    save(tmp_path / "1.png", road())
    (tmp_path / "metadata.yaml").write_text("camera: front")
    assert [frame.name for frame in frames(tmp_path)] == ["1.png"]


def test_names_that_are_stamps_are_kept(tmp_path):
    save(tmp_path / "1479425481189582228.jpg", road())
    assert frames(tmp_path)[0].stamp_ns == 1479425481189582228


@pytest.fixture
def video(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 20, (128, 96))
    for index in range(10):
        writer.write(road(index)[:, :, ::-1].copy())
    writer.release()
    return tmp_path / "clip.avi"


def test_a_video_keeps_its_times_and_colours(video):
    found = frames(video)
    assert [frame.stamp_ns for frame in found] == [index * 50_000_000 for index in range(10)]
    assert np.abs(found[4].decode().astype(int) - road(4)).mean() < 8


def test_a_video_cut_short_warns(video):
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    with open_source(video) as source:
        assert 0 < len(list(source.frames(source.camera()))) < 10
        assert "cut short" in source.warnings[0]


def test_a_folder_of_drives_points_inside(video):
    with pytest.raises(InputError, match=r"such as .*clip\.avi"):
        open_source(video.parent)
