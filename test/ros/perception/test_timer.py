import time

import pytest

from bnn_perception.ros.perception.threads import InferenceTimer


def test_a_slow_model_is_no_hang_and_one_hang_or_error_does_not_move_the_limit(monkeypatch):
    timer, now = InferenceTimer(), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for seconds in (1, 1, 60):
        with timer.timing():
            now[0] += seconds
    for _ in range(5):
        with pytest.raises(ZeroDivisionError), timer.timing():
            _ = 1 / 0
    assert (timer.limit(2), timer.limit(30), timer.busy_for(), timer.ends_within(5)) == (10, 30, 0, False)
    with timer.timing():
        now[0] += 0.75
        assert (timer.busy_for(), timer.ends_within(0.2), timer.ends_within(0.3)) == (0.75, False, True)
