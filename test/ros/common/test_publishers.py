from bnn_perception.ros.common.publishers import Publishers


def test_only_subscribed_messages_are_built_and_one_failure_stops_no_other(probe):
    outputs = Publishers(probe.node, dict.fromkeys(("unheard", "broken", "heard"), "std_msgs/msg/String"))
    for topic in ("broken", "heard"):
        probe.listen(f"/probe/{topic}", "std_msgs/msg/String")
    probe.until(lambda: outputs.subscribed() == ["broken", "heard"])
    built = []
    outputs.publish([("unheard", lambda: built.append(1)), ("broken", lambda: 1 / 0), ("heard", lambda: {"data": "x"})])
    assert probe.until(lambda: probe.heard["/probe/heard"])[0].data == "x"
    assert (built, outputs.failures) == ([], 1)
