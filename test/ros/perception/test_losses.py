import time

import pytest

from bnn_perception.ros.perception.health import Losses


@pytest.mark.parametrize(("lost", "received", "share"), [(30, 10, 0.75), (10, 0, 1), (2, 5, 0), (4, 150, 0)])
def test_a_loss_counts_if_it_is_large_and_recent(lost, received, share, monkeypatch):
    losses = Losses()
    assert losses.recent_share(1000) == 0
    losses.total += lost
    assert losses.recent_share(1000 + received) == share
    later = time.monotonic() + 6
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert losses.recent_share(1000 + received) == 0
