import queue
import threading

import pytest

from bnn_perception.ros.perception.threads import Mailbox


def test_only_the_newest_waiting_item_is_handled():
    handled, release = queue.Queue(), threading.Event()
    mailbox = Mailbox("test", lambda item: (handled.put(item), release.wait(10)))
    assert not mailbox.put(1)
    assert handled.get(timeout=10) == 1
    assert [mailbox.put(item) for item in (2, 3, 4)] == [False, True, True]
    release.set()
    assert handled.get(timeout=10) == 4
    assert not mailbox.close()


def test_a_rest_holds_items_back_but_not_closing():
    handled = queue.Queue()
    mailbox = Mailbox("test", handled.put, rest=lambda: 3600)
    mailbox.put(1)
    assert handled.get(timeout=10) == 1
    mailbox.put(2)
    with pytest.raises(queue.Empty):
        handled.get(timeout=0.3)
    assert mailbox.close()
