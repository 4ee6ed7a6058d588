import pytest

from bnn_perception.datasets.steering import read_steering_log
from bnn_perception.errors import InputError

CLEAN = "frame_id,steering_angle\n1479425481189582228,-0.125\n7,0.000079\n"


def read(folder, text, encoding="utf-8"):
    (folder / "log.csv").write_bytes(text.encode(encoding))
    return read_steering_log(folder / "log.csv", frame_column="frame_id", angle_column="steering_angle")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n,\n"),
        "Drive of 3 May, morning\n\n" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("0.000079", "7.9E-05"),
        CLEAN.replace("-0.125", '"-0,125"'),
        CLEAN.replace("frame_id,steering_angle", "Frame ID,STEERING_ANGLE"),
        CLEAN.replace("\n7,", "\nC:\\drive\\center\\7.JPG,"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("angle", "angle,note").replace("125", '125,"wet,\nthen dry"'),
        CLEAN.replace("angle", "angle,note").replace("125", "125,wet\u2028then dry"),
    ],
)
def test_a_log_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert read(tmp_path, text) == {"1479425481189582228": -0.125, "7": 0.000079}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(".", ","), "line 2 has more fields.*decimal commas"),
        ("frame_id,steering_angle,speed\n1,-0,125\n2,0,5,3\n", "line 3 has more fields"),
        (CLEAN + "8,nan\n", "line 4 needs.*'nan'"),
        (CLEAN + "8,0_5\n", "line 4 needs.*'0_5'"),
        ('frame_id,steering_angle,note\n1,0,\n2,0,"wet\n3,0,\n', "line 3 opens a quote"),
        ('frame_id,steering_angle,note\n1,0,"wet\nroad"\n2,,\n', "line 4 needs"),
        (CLEAN + "8\n", "line 4 needs"),
        (CLEAN + "7,0.5\n", "line 4 gives 7 a second"),
        (CLEAN.replace("steering_angle", "speed"), "no header with"),
        ("frame_id,steering_angle\n", "no rows"),
    ],
)
def test_an_ambiguous_log_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_by_name(tmp_path, encoding):
    with pytest.raises(InputError, match=r"log\.csv is not UTF-8.*Save it as CSV UTF-8"):
        read(tmp_path, "Día 1\n" + CLEAN, encoding)
