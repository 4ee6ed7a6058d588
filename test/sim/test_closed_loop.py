import json

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from bnn_perception import Perception
from bnn_perception.decision.planner import Action
from bnn_perception.ros.common.convert import message_class, to_message
from sim.bag import drive_messages
from sim.closed_loop.driver import BASELINE, MOUNTING, PLANNERS, SETTINGS
from sim.closed_loop.episodes import Episode, drive_planners
from sim.closed_loop.report import plot, tables
from sim.closed_loop.scores import lead_time, summarise, warning
from sim.protocol import Command, Shift, Start
from support.commands import ROOT
from support.launch import launch_commands
from support.probe import stamp_of


def episode(condition, seed, planner, end="time", stop="", steps=100):
    values = np.random.default_rng(seed).random(steps) + (end != "time") * np.linspace(0, 1, steps)
    return Episode(condition, seed, planner, 20, end, steps, 0.8 * steps, stop, {"novelty": values.tolist()})


def test_pairs_are_counted_and_reported(tmp_path):
    ends = [
        ("highway", {}, {}),
        ("fog, mild", {}, {"stop": "needless"}),
        ("fog, mild", {"stop": "both"}, {"stop": "both"}),
        ("fog, severe", {"end": "departure"}, {"stop": "prevented"}),
        ("fog, severe", {"end": "collision"}, {"end": "collision", "stop": "too late"}),
        ("fog, severe", {}, {"end": "departure"}),
    ]
    episodes = [episode("highway", seed, "sample", end) for seed, end in enumerate(["time"] * 7 + ["departure"])]
    for seed, (condition, baseline, aware) in enumerate(ends):
        episodes += [episode(condition, seed, name, **aware if name == "posterior" else baseline) for name in PLANNERS]
    summary = json.loads(json.dumps(summarise(episodes)))
    shifted, ends = summary["outcomes"]["all shifts"], ("collisions", "departures", "stops", "finished", "distance")
    changes = "episodes", "prevented", "caused", "needless_stops"
    assert [shifted["posterior"][key] for key in (*changes, *ends)] == [5, 1, 1, 1, 1, 1, 3, 0, 400]
    assert [shifted["mean"][key] for key in changes] == [5, 0, 0, 0]
    assert list(summary["warnings"]) == ["fog, severe", "pooled"]
    assert "| highway | 7 of 8 | 0.88 ± 0.48 |" in tables(summary)
    plot(summary, tmp_path / "plots.png")
    assert (tmp_path / "plots.png").stat().st_size > 10_000


def test_a_crash_is_foretold_from_one_to_five_seconds_before_it():
    crash, clear = episode("fog", 1, BASELINE, "collision", steps=80), episode("fog", 2, BASELINE)
    before, calm = crash.measures["novelty"][30:71], crash.measures["novelty"][20:30] + clear.measures["novelty"][20:50]
    expected = roc_auc_score([1] * len(before) + [0] * len(calm), before + calm)
    assert warning([crash, clear], "novelty", 1)["auroc"] == pytest.approx(expected)


def test_lead_time_counts_only_the_warning_that_lasts_until_the_crash():
    assert lead_time([1] * 5 + [0] * 20 + [1] * 10 + [0] * 5 + [1] * 5, 0.5) == 2.0
    assert lead_time([1] * 5 + [0] * 20, 0.5) == lead_time([0] * 20, 0.5) == 0


def test_the_posterior_stops_for_cones_that_the_mean_alone_hits(simulator):
    driven = drive_planners(simulator, Perception.load("sim", deterministic=True), "cones, severe", 5008)
    baseline, posterior, everything = driven
    assert (baseline.end, posterior.end, everything.end) == ("collision", "time", "time")
    assert ("novel" in posterior.first_stop, "novel" in everything.first_stop) == (False, True)
    for aware in (posterior, everything):
        assert aware.first_stop
        assert baseline.distance - 8 < aware.distance < baseline.distance


def test_the_launched_stack_drives_and_then_stops_for_cones(simulator, probe):
    """The camera waits for each decision, so no node may take it for silent while the others are still at work."""
    own = yaml.safe_load((ROOT / "config/stack.yaml").read_text())
    own["/**/bnn_planner"]["ros__parameters"] |= SETTINGS.model_dump() | {"input_timeout": 30.0}
    (probe.folder / "stack.yaml").write_text(yaml.safe_dump(own))
    patient = {"input_timeout": 30.0, "inference_timeout": 30.0}
    (probe.folder / "perception.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": patient}}))
    arguments = {"image": "/camera/image", "transport": "compressed", "odom": "/odom", "model": "sim"}
    arguments |= {"mounting": " ".join(map(str, MOUNTING)), "stack_params_file": probe.folder / "stack.yaml"}
    arguments |= {"params_file": probe.folder / "perception.yaml"}
    for command in launch_commands(ROOT / "launch/stack.launch.xml", **arguments):
        probe.spawn(command)
    probe.listen("/bnn_planner/decision", "bnn_msgs/Decision")
    probe.until(lambda: "segmentation/distribution" in probe.values().get("subscribed", ""), timeout=120)

    layout = yaml.safe_load((ROOT / "config/stack.rviz").read_text())["Visualization Manager"]["Displays"]
    for display in layout:
        (publisher,) = probe.until(lambda d=display: probe.node.get_publishers_info_by_topic(f"/{d['Topic']['Value']}"))
        assert publisher.topic_type.split("/")[-1] == display["Class"].split("/")[-1].replace("Map", "OccupancyGrid")
        assert publisher.qos_profile.reliability.name == display["Topic"]["Reliability Policy"].upper().replace(
            " ", "_"
        )

    seen = simulator.reset(Start(5008))
    wanted = {topic: kind for topic, kind, _ in drive_messages(seen, 0) if topic.startswith(("/odom", "/camera/"))}
    del wanted["/camera/labels/compressed"]
    publishers = {topic: probe.node.create_publisher(message_class(kind), topic, 5) for topic, kind in wanted.items()}
    probe.until(lambda: all(publisher.get_subscription_count() for publisher in publishers.values()))
    decisions, taken = probe.heard["/bnn_planner/decision"], []

    def decide(stamp):
        for topic, kind, fields in drive_messages(seen, stamp):
            if topic in publishers:
                publishers[topic].publish(to_message(kind, fields))
                probe.wait(0.01)
        return probe.until(lambda: decisions and stamp_of(decisions[-1]) == stamp and decisions[-1])

    probe.wait(1)
    for step in range(100):
        if step == 10:
            seen = simulator.shift(Shift("obstacle", obstacle="cones", distance=25, blocking=True))
        taken.append(decide((step + 1) * 10**8))
        seen = simulator.step(Command(taken[-1].angle, taken[-1].speed))
        if seen.speed < 0.1 or seen.crashed:
            break
    assert [decision.action for decision in taken[2:10]] == [Action.DRIVE] * 8
    assert (taken[-1].action, seen.speed < 0.1, seen.crashed, seen.off_road) == (Action.STOP, True, False, False)
    assert "novel" in taken[-1].reason
