import numpy as np
import pytest
import torch

from bnn_perception.ood.alarm import Alarm
from bnn_perception.ood.novelty import conformal_rank


def p_value(score, calibration):
    return int(conformal_rank(torch.tensor([score], dtype=torch.float32), torch.from_numpy(calibration))) / (
        len(calibration) + 1
    )


@pytest.mark.parametrize(("score", "expected"), [(0, 1), (2, 0.8), (2.5, 0.6), (9, 0.2)])
def test_p_value_counts_ties(score, expected):
    assert p_value(score, np.array([1, 2, 3, 4], np.float32)) == expected


def test_any_p_value_is_above_zero_at_most_one_and_falls_as_the_score_rises():
    draw = np.random.default_rng(0)
    for count in draw.integers(0, 200, 50):
        calibration = draw.gamma(2, size=count).round(1).astype(np.float32)
        values = [p_value(score, calibration) for score in [0, *np.sort(draw.gamma(2, size=20).round(1)), 1e30]]
        assert values == sorted(values, reverse=True)
        assert (values[0], values[-1]) == (1, 1 / (count + 1))


def follow(flags, period=0.1):
    alarm = Alarm(raise_after=0.3, clear_after=0.5)
    return "".join(str(int(alarm.update(round(i * period * 1e9), flag == "1"))) for i, flag in enumerate(flags))


def test_blips_are_ignored_both_ways():
    assert follow("0111000011110010000000") == "0000000000011111111100"


@pytest.mark.parametrize("rate", [1, 2, 5, 10, 30, 60])
@pytest.mark.parametrize("pattern", ["110", "1110", "111111110", "1101011"])
def test_it_rises_and_stays_up_on_mostly_flagged_frames(rate, pattern):
    alarm = Alarm()
    flags = "0" + pattern * 10 * rate
    up = [alarm.update(round(i * 1e9 / rate), flag == "1") for i, flag in enumerate(flags)]
    assert up.index(True) <= 2 * rate
    assert all(up[up.index(True) :])


@pytest.mark.parametrize("rate", [1, 2, 5, 10, 30, 60])
@pytest.mark.parametrize("pattern", ["10", "100", "1000000000"])
def test_it_stays_down_on_sparse_flags(rate, pattern):
    assert "1" not in follow("0" + pattern * 200, period=1 / rate)


@pytest.mark.parametrize("rate", [10, 30])
def test_it_hardly_ever_rises_on_chance_flags_at_the_false_alarm_rate(rate):
    flags = np.random.default_rng(0).random(20_000) < 0.05
    assert follow("0" + "".join(str(int(flag)) for flag in flags), period=1 / rate).count("01") <= 1


def test_once_it_has_cleared_an_earlier_run_counts_for_nothing():
    assert follow("0" + "1" * 50 + "0" * 6 + "110").endswith("10000")


def test_a_long_run_of_flags_does_not_make_it_slower_to_clear():
    assert follow("0" + "1110" * 50 + "1" + "0" * 8).endswith("111111000")


def test_the_delay_is_in_time_not_frames():
    assert follow("0111", period=1) == "0011"


def test_a_strange_first_frame_raises_it():
    assert follow("11") == "11"


@pytest.mark.parametrize("stamps", [(10, 11, 10), (0, 0, 0)])
def test_a_stamp_that_does_not_advance_resets_it(stamps):
    alarm = Alarm(clear_after=5)
    assert [alarm.update(s * 10**9, flag) for s, flag in zip(stamps, (True, True, False), strict=True)] == [1, 1, 0]
