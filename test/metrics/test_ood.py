from types import SimpleNamespace

import pytest

from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.ood import Stretch, alarm_scores
from bnn_perception.ood.alarm import Alarm

SOURCES = ("novelty", "expected_error")


def scores_of(flags, *, out, was_up=False):
    """A frame every tenth of a second, flagged by novelty where `flags` has an x, and by expected error at an e."""
    alarm, stretch, accumulators = Alarm(), Stretch(out=out, was_up=was_up, sources=SOURCES), []
    alarm.update(-(10**8), was_up)
    for index, flag in enumerate(flags):
        stamp = index * 10**8
        by = [source for source, mark in zip(SOURCES, "xe", strict=True) if flag == mark]
        result = SimpleNamespace(flagged=bool(by), flagged_by=by, alarm=alarm.update(stamp, bool(by)))
        accumulators.append(stretch.accumulate(result, time=index / 10, period=0.1))
    return alarm_scores(merged([*accumulators, stretch.end()]))


def test_false_alarms_are_rising_edges_of_the_debounced_alarm():
    flags = ("..x..." + "xxxxxx" + "." * 18) * 2
    scores = scores_of(flags, out=False)
    assert scores["false_per_hour"] == pytest.approx(2 * 3600 / 6)
    assert scores["flagged"] == pytest.approx(14 / 60)


def test_each_source_has_its_own_share():
    scores = scores_of("x.eee...", out=False)
    assert (scores["flagged"], scores["by_novelty"], scores["by_expected_error"]) == (4 / 8, 1 / 8, 3 / 8)


def test_an_alarm_left_over_from_a_real_cause_is_not_false():
    assert scores_of("xx" + "." * 20, out=False, was_up=True)["false_per_hour"] == 0


@pytest.mark.parametrize(("was_up", "delay"), [(False, 0.5), (True, 0.2)])
def test_the_delay_lasts_until_the_alarm_is_up_on_a_flagged_frame(was_up, delay):
    scores = scores_of("..xxxxxx", out=True, was_up=was_up)
    assert (scores["delay"], scores["missed"]) == pytest.approx((delay, 0))


def test_an_onset_that_never_raises_it_is_missed_and_has_no_delay():
    scores = scores_of("..x..x..", out=True)
    assert scores["missed"] == 1
    assert "delay" not in scores
