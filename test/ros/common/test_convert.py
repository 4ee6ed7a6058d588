import pytest

from bnn_perception.errors import RosError
from bnn_perception.ros.common.convert import message_class


def test_messages_that_were_built_before_an_upgrade_are_named(monkeypatch):
    message_class.cache_clear()
    monkeypatch.delattr("bnn_msgs.msg.Risk")
    with pytest.raises(RosError, match="bnn_msgs is out of date: it has no Risk"):
        message_class("bnn_msgs/msg/Risk")
