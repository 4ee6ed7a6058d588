import time

import pytest

from bnn_perception.ros.pace import Pace


def test_a_slow_model_is_no_hang_and_one_hang_or_error_does_not_move_the_limit(monkeypatch):
    pace, now = Pace(), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for seconds in (1, 1, 60):
        with pace.timing():
            now[0] += seconds
    for _ in range(5):
        with pytest.raises(ZeroDivisionError), pace.timing():
            _ = 1 / 0
    assert (pace.limit(2), pace.limit(30), pace.busy_for(), pace.ends_within(5)) == (10, 30, 0, False)
    with pace.timing():
        now[0] += 0.75
        assert (pace.busy_for(), pace.ends_within(0.2), pace.ends_within(0.3)) == (0.75, False, True)
