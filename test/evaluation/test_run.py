"""One suite with every kind of truth, evaluated once."""

import csv
import hashlib
from statistics import NormalDist

import numpy as np
import pytest
from sklearn import metrics

from bnn_perception.evaluation.shifts import shifted
from bnn_perception.metrics.segmentation import to_size
from bnn_perception.metrics.table import METRICS, Need
from bnn_perception.sources import open_source
from support.browser import unfolded
from support.commands import read_rows
from support.scenes import road, save, scene
from support.suites import TRUTH, angle_of, evaluated, values, write_drive, write_suite

HOSTILE = "=<script>document.title='run'<img src=x>"


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("suite")
    write_drive(folder / "plain", 24)
    write_drive(folder / HOSTILE, 20, 20, seed=1)
    for index in range(4):
        rgb, mask = road(index), np.zeros((96, 128), np.uint8)
        rgb[56:88, 40:88], mask[56:88, 40:88] = (255, 0, 255), 2
        save(folder / "obstacles" / f"{index}.png", rgb)
        save(folder / "masks" / f"{index}.png", mask)
    ranges = [
        {"start": 0.2, "end": 2, "distribution": "in"},
        {"start": 2, "distribution": "out", "tags": ["<b>blotches"]},
    ]
    suite = write_suite(
        folder,
        {"path": "pl*", "distribution": "in", "shifts": {"kinds": ["noise", "darkness"], "every": 6}, **TRUTH},
        {"path": HOSTILE, "ranges": ranges, **TRUTH},
        {"path": "obstacles", "distribution": "out", "anomalies": {"folder": "masks", "values": [2]}},
        name=HOSTILE,
        limits=[{"score": "alarm.out.flagged", "tag": "<b>blotches", "min": 0.9}],
    )
    return folder, evaluated(suite, tiny)


def test_every_named_score_is_computed_and_no_other(run):
    scores = values(run[1])
    of_no_frames = {
        name.replace(".share", ".flagged") for name in scores if name.endswith(".share") and not scores[name]
    }
    of_detectors = {name for name, each in METRICS.items() if {Need.DETECTION, Need.BY_MISSED_OBJECTS} & {*each.needs}}
    assert {name for name in scores if ".iou." not in name} == set(METRICS) - of_no_frames - of_detectors


def test_scores_are_those_of_the_librarys_own_predictions(run, perception):
    folder, summary = run
    with open_source(folder / "plain") as source:
        predictions = [perception(frame.decode()) for frame in source.frames(source.camera())]
    angles = [angle_of(index) for index in range(24)]
    truth, chosen = (
        np.ravel([scene(angle)[1] for angle in angles]),
        np.ravel([p.segmentation.labels for p in predictions]),
    )
    scores = values(summary, "input:plain")
    assert scores["segmentation.miou"] == pytest.approx(metrics.jaccard_score(truth, chosen, average="macro"), abs=1e-4)
    chances = np.ravel([to_size(p.segmentation.error_probability, p.segmentation.labels.shape) for p in predictions])
    auroc = metrics.roc_auc_score(truth != chosen, chances)
    assert scores["segmentation.errors.error_probability.auroc"] == pytest.approx(auroc, abs=0.01)
    assert scores["alarm.in.by_expected_error"] == pytest.approx(np.mean([p.risk.flagged for p in predictions]))
    rmse = metrics.root_mean_squared_error(angles, [p.steering.mean for p in predictions])
    assert scores["steering.rmse"] == pytest.approx(rmse, rel=1e-4)
    assert scores["segmentation.deterministic.brier"] != scores["segmentation.brier"]


def test_frame_scores_follow_from_the_table(run):
    folder, summary = run
    rows = read_rows(folder / "out")
    assert len(rows) == summary["frames"] == 24 + 38 + 4
    out = [row["distribution"] == "out" for row in rows]
    for measure, column in {"novelty": "ood_score", "entropy": "entropy", "softmax": "softmax"}.items():
        auroc = metrics.roc_auc_score(out, [float(row[column]) for row in rows])
        assert values(summary)[f"ood.frame.{measure}.auroc"] == pytest.approx(auroc, abs=1e-3)
    with (folder / "out/frames.csv").open() as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


def test_ranges_place_frames_and_time_the_alarm(run):
    summary = run[1]
    assert summary["groups"][f"input:{HOSTILE}"]["frames"] == {"in": 18, "out": 20}
    assert summary["frames_outside_ranges"] == 2
    assert values(summary, "tag:<b>blotches")["alarm.out.delay"] == pytest.approx(0.3)
    assert "note" not in summary["groups"]["tag:<b>blotches"]["scores"]["alarm.out.delay"]
    assert summary["groups"][f"input:{HOSTILE}"]["ood_against"] == "the same inputs"
    assert summary["groups"]["input:obstacles"]["ood_against"] == "other inputs"
    assert values(summary)["ood.pixel.novelty.auroc"] > 0.9


def test_intervals_come_from_blocks_of_time(run):
    group = run[1]["groups"]["input:plain"]
    rmse = group["scores"]["steering.rmse"]
    assert rmse["low"] < rmse["value"] < rmse["high"]
    assert group["resampled"]["steering"] == "5 blocks"


def test_shifts_cost_accuracy_and_raise_novelty(run):
    steps = run[1]["shifts"]["darkness"]
    assert [(step["severity"], step["frames"]) for step in steps] == [(severity, 4) for severity in range(6)]
    first, last = ({name: score["value"] for name, score in step["scores"].items()} for step in (steps[0], steps[5]))
    assert last["segmentation.miou"] < first["segmentation.miou"]
    assert last["mean.novelty"] > first["mean.novelty"]


def test_the_summary_says_what_was_run(run, perception):
    folder, summary = run
    assert (
        summary["inputs"]["plain"]["sha256"] == hashlib.sha256((folder / "plain/plain.mcap").read_bytes()).hexdigest()
    )
    assert summary["bundle"]["sha256"] == perception.manifest.checksum()
    assert (summary["verdict"], summary["settings"]["seed"]) == ("passed", 0)
    assert summary["backends"] == ["CPU, float32, backbone on ONNX Runtime"]


def galleries_called_for(rows):
    """Their titles, in order. Three depend on borderline frames, and the toy model trains differently on each CPU."""
    labelled = [row for row in rows if row["true_error"]]
    cases = {(row["ood_flagged"] == "1", float(row["true_error"]) > 0.15) for row in labelled}
    deviations = [
        abs(float(row["steering_mean"]) - float(row["steering_truth"]))
        / np.sqrt(float(row["steering_aleatoric_variance"]) + float(row["steering_epistemic_variance"]))
        for row in labelled
    ]
    has_frames = {
        "Worst segmentation": True,
        "Confident mistakes in segmentation": True,
        "Familiar, but wrong": (False, True) in cases,
        "Strange, but right": (True, False) in cases,
        "Worst steering": True,
        "Confident mistakes in steering": max(deviations) > NormalDist().inv_cdf(0.95),
        "Out of distribution, but least strange": True,
        "In distribution, but strangest": True,
    }
    return [title for title, shown in has_frames.items() if shown]


def test_the_report_works_in_a_browser(run):
    folder, summary = run
    with unfolded(folder / "out/report.html") as page:
        assert page.title() == "bnn_perception evaluation"
        assert page.inner_text("h1").endswith(HOSTILE)
        assert page.inner_text("h1 + .verdict").startswith("The gate passed.")
        assert page.locator(".plots:has(.plot)").count() == 6
        assert f"{values(summary)['segmentation.miou']:.1%}" in page.inner_text("#segmentation-scores")
        assert "error probability" in page.inner_text("#segmentation_errors-scores table")
        assert "drawn on 4 frames" in page.locator("#risk-scores tr", has_text="with all shifts").first.inner_text()
        captions = page.locator(".plots figcaption").all_inner_texts()
        assert len(captions) == page.locator(".plot").count()
        assert min(len(caption.split()) for caption in captions) > 7
        terms = set(page.locator("dt").all_inner_texts())
        assert {"in distribution:", "out of distribution:", "shift:", "samples:", "oracle:"} <= terms
        page.click("#frames-scores summary")
        assert "tag <b>blotches" in page.inner_text("#frames-scores")
        assert page.locator(".gallery h3").all_inner_texts() == galleries_called_for(read_rows(folder / "out"))

        player = page.locator("section", has_text=HOSTILE)
        timeline = player.locator(".timeline")
        timeline.click(position={"x": timeline.bounding_box()["width"] * (0.075 + 0.915 * 8 / 37), "y": 40})
        assert player.locator("figure:visible b").inner_text() == "1.0 s"
        shown = [picture.get_attribute("alt") for picture in player.locator("figure:visible img").all()]
        assert shown == ["camera", "segmentation", "error_probability", "uncertainty", "novelty", "objects"]


def test_strange_but_right_and_familiar_but_wrong_frames_are_shown_apart(tmp_path, tiny):
    for index in range(4):
        rgb, labels = scene(0.02 * index, index)
        if index < 3:
            rgb[:30] = (rgb[:30] * [0.6, 1, 1]).astype(np.uint8)  # Another sky, which is still segmented well.
        save(tmp_path / "frames" / f"{index}.png", rgb)
        save(tmp_path / "labels" / f"{index}.png", labels if index < 3 else labels[::-1])
    entry = {"path": "frames", "distribution": "in", "rate": 0.1, "labels": {"folder": "labels"}}
    suite = write_suite(tmp_path, entry, limits=[{"score": "harm.familiar_but_wrong.share", "max": 0.1}])
    scores = values(evaluated(suite, tiny, status=1))
    assert (scores["harm.strange_but_right.share"], scores["harm.familiar_but_wrong.share"]) == (0.75, 0.25)
    rows = read_rows(tmp_path / "out")
    gaps = [abs(float(row["expected_error"]) - float(row["true_error"])) for row in rows]
    assert scores["risk.mae"] == pytest.approx(np.mean(gaps), rel=1e-4)
    with unfolded(tmp_path / "out/report.html") as page:
        assert "75.0%" in page.locator("#harm-scores tr", has_text="strange but right").inner_text()
        assert page.locator(".gallery", has_text="Strange, but right").locator("figure").count() == 3
        assert "3.png" in page.locator(".gallery", has_text="Familiar, but wrong").inner_text()


def test_classes_that_share_a_label_are_scored_as_one(tmp_path, tiny):
    rgb, labels = scene(0.0)
    save(tmp_path / "frames/1.png", rgb)
    save(tmp_path / "labels/1.png", (labels == 2).astype(np.uint8))
    truth = {"folder": "labels", "classes": {"sky + grass": [0], "road": [1]}}
    scores = values(evaluated(write_suite(tmp_path, {"path": "frames", "distribution": "in", "labels": truth}), tiny))
    assert scores["segmentation.miou"] > 0.95
    assert scores["risk.true_error"] < 0.02


def test_the_flags_are_scored_on_the_shifted_frames_whose_error_doubled(run, perception):
    folder, summary = run
    with open_source(folder / "plain") as source:
        frames = [(n, frame.decode()) for n, frame in enumerate(source.frames(source.camera())) if n % 6 == 0]
    pairs, flags = [], []
    for number, rgb in frames:
        shifts = [shifted(rgb, kind, n, frame=number) for kind in ("noise", "darkness") for n in range(1, 6)]
        predictions = perception.batch([rgb, *shifts])
        errors = [(p.segmentation.labels != scene(angle_of(number))[1]).mean() for p in predictions]
        pairs += [(p.risk.expected_error, error) for p, error in zip(predictions, errors, strict=True)]
        flags += [p.risk.flagged for p, error in zip(predictions, errors, strict=True) if error >= 2 * errors[0]]
    assert values(summary)["shifts.risk.pearson"] == pytest.approx(np.corrcoef(np.transpose(pairs))[0, 1], abs=0.01)
    assert values(summary)["shifts.doubled.expected_error"] == pytest.approx(np.mean(flags))


def test_the_report_of_a_large_suite_is_bounded(tmp_path, tiny, monkeypatch):
    for name, most in {"_INPUTS": 3, "_TIMELINES": 2, "_SNAPSHOTS": 6}.items():
        monkeypatch.setattr(f"bnn_perception.reports.evaluation.{name}", most)
    for index in range(8):
        write_drive(tmp_path / f"drive{index}", 6 - 3 * (index == 6), 3 * (index == 6), seed=index)
    summary = evaluated(write_suite(tmp_path, {"path": "drive*", "distribution": "in"}), tiny)
    page = (tmp_path / "out/report.html").read_text()
    assert summary["groups"]["all"]["resampled"]["mean"] == "8 drives"
    assert page.count("<section") == 2
    assert page.count("<figure data-time") <= 8
    assert "5 more inputs" in page
    assert "<h3>drive6" in page
