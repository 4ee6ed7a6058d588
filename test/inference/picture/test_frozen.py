import av
import cv2
import numpy as np
import pytest

from bnn_perception.inference.picture import GRID, Cells, FreezeDetector, blank_part
from bnn_perception.sources import open_source
from support.commands import ROOT
from support.street import ACROSS, DOWN, HEIGHT, WIDTH, as_jpeg, painted, street

DRIVE = [street(position) for position in range(20)]
STANDSTILL = [street(0, seed=seed) for seed in range(20)]
COUNTED = np.ones(GRID, bool)


def verdicts(pictures, stamps=None, counted=COUNTED):
    detector = FreezeDetector()
    stamps = stamps or [index * 10**8 for index in range(len(pictures))]
    return [detector.update(stamp, Cells.of(rgb, counted)) for stamp, rgb in zip(stamps, pictures, strict=True)]


def with_clock(pictures, *, row=14, every=1):
    return [
        cv2.putText(rgb.copy(), f"12:00:{index // every * 37:04}", (6, row), 0, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
        for index, rgb in enumerate(pictures)
    ]


def as_video(pictures, path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "23", "threads": "1"})
        stream.width, stream.height = WIDTH, HEIGHT
        for rgb in (*pictures, None):
            container.mux(stream.encode(None if rgb is None else av.VideoFrame.from_ndarray(rgb, format="rgb24")))
    with open_source(path) as source:
        return [frame.decode() for frame in source.frames(source.camera())]


@pytest.mark.parametrize("buffers", [2, 3, 8])
@pytest.mark.parametrize("overlay", [list, with_clock])
def test_a_camera_that_cycles_through_its_buffers_is_frozen_until_it_recovers(buffers, overlay):
    found = verdicts(overlay([DRIVE[index % buffers] for index in range(19)] + DRIVE[-1:]))
    assert not any(found[: buffers + 3])
    assert set(found[buffers + 3 : -1]) == {"The camera repeats a few old pictures."}
    assert found[-1] == ""


def test_old_buffers_may_keep_their_old_stamps():
    assert all(verdicts(DRIVE[:3] * 4, [10**8, 2 * 10**8, 3 * 10**8] * 4)[6:])


def test_a_recording_that_loops_is_not_frozen():
    assert not any(verdicts(DRIVE * 2, [index * 10**8 for index in range(20)] * 2))
    assert not any(verdicts(DRIVE * 2, [index * 10**9 for index in range(40)]))


@pytest.mark.parametrize(("row", "every"), [(14, 1), (HEIGHT - 5, 1), (14, 7)])
@pytest.mark.parametrize("transport", [np.asarray, as_jpeg])
def test_a_running_clock_does_not_hide_a_frozen_picture(row, every, transport):
    found = verdicts([transport(rgb) for rgb in with_clock(DRIVE[:4] + DRIVE[4:5] * 16, row=row, every=every)])
    assert [bool(text) for text in found] == [False] * 8 + [True] * 12
    assert "but for a clock" in found[-1]


@pytest.mark.parametrize("where", [DOWN == 0, (DOWN > 0.95) & (ACROSS > 0.95)], ids=["first row", "corner"])
def test_nor_does_a_frame_counter_in_its_pixels(where):
    assert all(verdicts([painted(DRIVE[0], where, index) for index in range(8)])[4:])


PARTS = {
    "top": DOWN < 0.5,
    "bottom": DOWN >= 0.5,
    "lowest third": DOWN >= 0.66,
    "left": ACROSS < 0.5,
    "quarter": (DOWN >= 0.45) & (ACROSS >= 0.5),
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("live", [DRIVE, STANDSTILL], ids=["driving", "standing"])
def test_a_part_that_stops_changing_is_frozen(part, live):
    pictures = live[:2] + [painted(rgb, PARTS[part], live[2]) for rgb in live[2:9]] + live[9:10]
    for transport in (np.asarray, as_jpeg):
        found = verdicts([transport(rgb) for rgb in pictures])
        assert ["% of the picture has stopped" in text for text in found] == [False] * 6 + [True] * 3 + [False]


def test_a_part_under_the_ignore_mask_may_stay_the_same():
    counted = COUNTED.copy()
    counted[7:] = False
    pictures = [painted(rgb, DOWN > 0.55, DRIVE[0]) for rgb in DRIVE[:6]]
    assert verdicts(pictures)[-1]
    assert not any(verdicts(pictures, counted=counted))


def passing(width, height, behind=STANDSTILL):
    """Something crosses in front of a standing vehicle."""
    return [
        painted(
            rgb, (abs(ACROSS - 0.02 * index - 0.1) < width / 2) & (abs(DOWN - 0.55) < height / 2), DRIVE[-1 - index]
        )
        for index, rgb in enumerate(behind)
    ]


SOUND = {
    "standstill": lambda: STANDSTILL,
    "standstill under a clock": lambda: with_clock(STANDSTILL),
    "pedestrian": lambda: passing(0.06, 0.3),
    "pedestrian, with no noise": lambda: passing(0.06, 0.3, STANDSTILL[:1] * 20),
    "lorry": lambda: passing(0.5, 0.6),
    "bonnet": lambda: [painted(rgb, DOWN > 0.75, DRIVE[0]) for rgb in DRIVE],
    "rendered sky": lambda: [painted(rgb, DOWN < 0.42, DRIVE[0]) for rgb in DRIVE],
    "blown-out sky": lambda: [painted(rgb, DOWN < 0.55, 255) for rgb in DRIVE],
    "black borders": lambda: [painted(rgb, abs(ACROSS - 0.5) > 0.16, 0) for rgb in DRIVE],
    "each picture three times": lambda: [DRIVE[index // 3] for index in range(20)],
}


@pytest.mark.parametrize("name", SOUND)
def test_what_a_sound_camera_can_show_is_not_frozen(name, tmp_path):
    pictures = SOUND[name]()
    assert not any(verdicts(pictures))
    assert not any(verdicts([as_jpeg(rgb) for rgb in pictures]))
    assert not any(verdicts(as_video(pictures, tmp_path / "video.mp4")))


def test_a_standstill_at_night_is_not_frozen():
    assert not any(verdicts([street(0, seed=seed, light=0.05, noise=0.5) for seed in range(8)]))


def faults_in(path):
    with open_source(path) as source:
        detector, frames = FreezeDetector(), source.frames(source.camera())
        pictures = [(frame.stamp_ns, Cells.of(frame.decode(), COUNTED)) for frame in frames]
    assert len(pictures) > 100
    return {detector.update(stamp, cells) + blank_part(cells) for stamp, cells in pictures} - {""}


def test_the_simulated_drive_has_no_fault():
    assert faults_in(ROOT / "bnn_perception/drives/highway_then_dirt") == set()


@pytest.mark.parametrize("drive", ["udacity_20s", "kitti_0001", "highway_clip.mp4"])
def test_real_drives_have_no_fault(data, drive):
    assert faults_in(data / "drives" / drive) == set()
