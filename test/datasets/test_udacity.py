import math

import pytest

from bnn_perception.datasets.steering import read_driving_log
from bnn_perception.errors import InputError

MOMENTS = "2016_12_01_13_30_59_987", "2016_12_01_13_31_00_087"
HEADER = "center,left,right,steering,throttle,brake,speed\n"


def read(folder, numbers, *, place="IMG/", between=",", before="", after="\n"):
    (folder / "IMG").mkdir()
    rows = []
    for moment, ending in zip(MOMENTS, numbers, strict=True):
        (folder / f"IMG/center_{moment}.jpg").touch()
        rows.append(between.join(f"{place}{camera}_{moment}.jpg" for camera in ("center", "left", "right")) + ending)
    (folder / "driving_log.csv").write_bytes((before + after.join(rows) + after).encode())
    return read_driving_log(folder)


@pytest.mark.parametrize(
    ("numbers", "form"),
    [
        ((",-0.125,0.5,0,12.25", ",1,0,0,7.9E-05"), {}),
        ((", -0.125, 0.5, 0, 12.25", ", 1, 0, 0, 0"), {"between": ", ", "before": "\ufeff" + HEADER}),
        ((",-0.125,0.5,0,12.25", ",1,0,0,0"), {"place": "C:\\Users\\Doe, J\\my data\\IMG\\", "after": "\r\n\r\n"}),
        ((",-1.25E-01,0.5,0,12.25,,", ",1,0,0,0,,"), {"place": "/home/j/IMG/", "before": "Lap 2\n" + HEADER}),
        ((", -0,125, 0,5, 0, 12,25", ", 1, 0, 0, 0"), {"between": ", "}),
        ((";-0,125;0,5;0;12,25", ";1;0;0;0"), {"between": ";"}),
        ((',"-0,125","0,5",0,"12,25"', ",1,0,0,0"), {"place": ""}),
    ],
)
def test_a_log_as_people_have_it(tmp_path, numbers, form):
    first, second = read(tmp_path, numbers, **form)
    assert (first.angle, second.angle) == pytest.approx((math.radians(3.125), -math.radians(25)))
    assert second.seconds - first.seconds == pytest.approx(0.1, abs=1e-4)
    assert first.image == tmp_path / f"IMG/center_{MOMENTS[0]}.jpg"


@pytest.mark.parametrize(
    ("second", "form", "message"),
    [
        (",-0,125,0,5,0,12,25", {}, "line 2 must end in four numbers.*Decimal commas"),
        (",0.1,0", {}, "four numbers"),
        (",,1,0,0", {}, "four numbers"),
        (",12,0,0,0", {}, "from -1 to 1"),
        (",0,0,0,0\nIMG/center_2016_1", {}, "line 3 is cut short"),
        (",0,0,0,0\nIMG/gone.jpg,,,0,0,0,0", {}, r"gone\.jpg, which is not in"),
        pytest.param(f",0,0,0,0\n{'x' * 300}.jpg,,,0,0,0,0", {}, "which is not in", id="long name"),
        pytest.param(",0,0,0," + "x" * 140_000, {}, "four numbers", id="long cell"),
        (",0,0,0,0", {"before": "center,left,right,throttle,steering,brake,speed\n"}, "not the fourth"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, second, form, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, (",0,0,0,0", second), **form)
