"""The real node beside a node of theirs, which the test plays."""

import sys

from bnn_perception.inference.prediction import State
from bnn_perception.messages import standard
from bnn_perception.ros.common.convert import to_message
from support.commands import ROOT
from support.launch import launch_commands
from support.monitors import answered
from support.probe import IMAGE, NODE, STAND_INS, image, stamp_of

DETECTIONS = "vision_msgs/msg/Detection2DArray"
STATUS = {"status": "bnn_msgs/msg/Status"}


def mask(labels, stamp):
    return to_message(IMAGE, standard.image(standard.header(stamp, "lens"), labels))


def test_it_pairs_late_answers_by_stamp_and_says_why_none_come(probe, monitors):
    arguments = {"model": monitors("mask"), "answer_topic": "/mask"}
    probe.spawn(*launch_commands(ROOT / "launch/perception.launch.xml", **arguments))
    probe.connect(STATUS | {"segmentation/mask": IMAGE, "risk": "bnn_msgs/msg/Risk"})
    camera, stamps, statuses = probe.camera(), iter(range(10**8, 10**12, 10**8)), probe.heard[f"{NODE}/status"]

    def play_until(text, answer=lambda stamp: None):
        def step():
            camera.publish(image(answered("mask", 1)[0], stamp := next(stamps)))
            answer(stamp)
            probe.wait(0.1)
            return statuses and text in statuses[-1].detail

        probe.until(step)
        assert (statuses[-1].state, statuses[-1].alarm) == (State.NO_INPUT, True)

    play_until("Nothing publishes /mask")
    theirs, frames = probe.camera("/mask"), [(next(stamps), *answered("mask", seed)[:2]) for seed in (2, 5, 9)]
    for stamp, rgb, _ in frames:
        camera.publish(image(rgb, stamp))
        probe.wait(0.05)
    stamp, _, answer = frames[1]
    theirs.publish(mask(answer, stamp))
    assert bytes(probe.output("segmentation/mask", stamp).data) == answer.repeat(2, 0).repeat(2, 1).tobytes()
    assert not probe.output("risk", stamp).flagged
    assert [stamp_of(each) for each in statuses if each.state == State.OK] == [stamp]

    play_until("No answer has come on /mask")
    play_until("do not match", lambda stamp: theirs.publish(mask(answer, stamp + 5)))


def test_a_missed_object_is_published_and_raises_the_alarm(probe, monitors, monkeypatch, request):
    monkeypatch.syspath_prepend(STAND_INS["PYTHONPATH"])
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("vision_msgs", "vision_msgs.msg")])
    probe.start(model=monitors("detections"), environment=STAND_INS)
    probe.connect(STATUS | {"objects": DETECTIONS})
    camera, (rgb, (car,), _) = probe.camera(), answered("detections", 500)
    theirs = probe.camera("/their/answer", DETECTIONS)
    camera.publish(image(rgb, 7))
    status = probe.ask(theirs, to_message(DETECTIONS, {"header": standard.header(7, "lens")}))
    assert (stamp_of(status), status.state, status.alarm, status.ood_flagged) == (7, State.OK, True, False)
    (missed,) = probe.output("objects", 7).detections
    assert (missed.id, missed.results[0].hypothesis.class_id) == ("missed", "car")
    assert abs(missed.bbox.center.position.x - (car.x + 16)) < 5
    probe.diagnosed("missing objects")
