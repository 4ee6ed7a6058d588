"""A summary in plain words: three answers, the weak points, and the changes. Only the gate passes or fails."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bnn_perception.evaluation.scores import counted, note_on, unnoticed, value_of
from bnn_perception.metrics.table import metric, score_words, words
from bnn_perception.replay.wording import by, withheld_bounds

Summary = Mapping[str, Any]
_REMEDY = " `bnn calibrate --labels` fits it to your roads."
_OUTCOMES = {
    "missing": ("bad", "Cannot be computed now"),
    "worse": ("bad", "Worse"),
    "unclear": ("weak", "Worse, but perhaps by chance"),
    "better": ("good", "Better"),
    "same": ("muted", ""),
}
_ERRORS = {
    "risk.true_error": "On average {} of a frame's labelled pixels are wrong",
    "steering.rmse": "Steering's RMSE is {}",
    "objects.detector.miss_rate": "Their detector misses {} of the labelled objects",
}
_NOTICED = {
    "objects.missed.reported": "It reported {} of the missed objects",
    "objects.unknown.reported": "It reported {} of the unknown objects",
    "alarm.out.flagged": "It flagged {} of frames out of distribution",
    "alarm.in.flagged": "It flagged {} of frames in distribution",
}


class Finding(NamedTuple):
    good: bool
    text: str
    bar: str
    """What it takes to be good."""


class Change(NamedTuple):
    """This is one score of the comparison with a baseline, as text."""

    key: str
    name: str
    old: str
    new: str
    change: str
    interval: str
    tolerance: str
    style: str
    verdict: str


def headlines(summary: Summary) -> dict[str, str]:
    """Answer the three questions that a reader comes with."""
    return {
        "Where is the network wrong?": " ".join(_where_wrong(summary))
        or "This run cannot say: it has no labels or true angles to hold the network against.",
        "Did the monitor notice?": " ".join(_what_was_noticed(summary)) or "This model has no alarm.",
        "Is it worse than before?": _whether_worse(summary),
    }


def _where_wrong(summary: Summary) -> Iterator[str]:
    groups = summary["groups"]
    for score, sentence in _ERRORS.items():
        if text := _told(groups["all"], score, sentence):
            yield text + _worst_input(groups, score)
    scores = groups["all"]["scores"]
    if classes := [name for name in scores if metric(name).of_class and metric(name).tolerance]:
        weakest = min(classes, key=lambda name: scores[name]["value"])
        iou = metric(weakest)
        yield f"The weakest class is {iou.of_class}, with an IoU of {iou.shown(scores[weakest]['value'])}."


def _what_was_noticed(summary: Summary) -> Iterator[str]:
    everything, sources = summary["groups"]["all"], summary["alarm_sources"]
    wrong = caught = 0.0
    for case, by_novelty in (("familiar_but_wrong", False), ("strange_and_wrong", "novelty" in sources)):
        share, by_risk = (value_of(everything, f"harm.{case}.{name}") or 0 for name in ("share", "flagged"))
        wrong += share
        caught += share if by_novelty else share * by_risk if "expected_error" in sources else 0
    harmful = f"{summary['settings']['harmful_error']:.0%} of pixels wrong"
    if wrong:
        yield f"{wrong:.1%} of labelled frames have over {harmful}, and it flagged {caught / wrong:.1%} of those."
    elif value_of(everything, "harm.familiar_but_wrong.share") is not None:
        yield f"No labelled frame has over {harmful}."
    yield from filter(None, (_told(everything, score, sentence) for score, sentence in _NOTICED.items()))


def _whether_worse(summary: Summary) -> str:
    if not summary["comparison"]:
        refused = [check["text"] for check in summary["checks"] if check["name"] == "baseline"]
        return refused[0] if refused else "This run cannot say: give an earlier summary.json as --baseline."
    if not (outcomes := Counter(row["outcome"] for row in summary["comparison"]["scores"])):
        return "This run cannot say: it shares no compared score with the baseline."
    answer = "Yes." if outcomes["worse"] or outcomes["missing"] else "Perhaps." if outcomes["unclear"] else "No."
    told = {"worse": "worse by more than the tolerance", "missing": "no longer computed"}
    told |= {
        "unclear": "worse, but perhaps by chance",
        "better": "better",
        "same": "no worse than the tolerance allows",
    }
    parts = "; ".join(f"{outcomes[outcome]} {text}" for outcome, text in told.items() if outcomes[outcome])
    return f"{answer} Of {counted(outcomes.total(), 'score')} against {summary['comparison']['baseline']}: {parts}."


def comparison_rows(summary: Summary) -> list[Change]:
    """The worst come first."""
    rows, compared = [], summary["comparison"]["scores"] if summary["comparison"] else []
    for row in sorted(compared, key=lambda row: list(_OUTCOMES).index(row["outcome"])):
        score, old, new, shown = row["score"], row["old"], row["new"], metric(row["score"]).shown
        now = ("", "") if new is None else (shown(new), shown(new - old, change=True))
        ends = [shown(row[end], change=True) for end in ("low", "high") if row[end] is not None]
        key, name = f"change {score} of {row['group']}", score_words(score, row["group"])
        interval = " to ".join(ends).replace(" points to", " to")
        tolerance = "±" + shown(row["tolerance"], change=True).removeprefix("+")
        style, verdict = _OUTCOMES[row["outcome"]]
        rows.append(Change(key, name, shown(old), *now, interval, tolerance, style, verdict or _small_change(row)))
    return rows


def _small_change(row: Mapping[str, Any]) -> str:
    """Say what the numbers show of a score that is neither clearly worse nor clearly better than its tolerance."""
    worse_by = metric(row["score"]).worsening(row["new"] - row["old"])
    if -worse_by > row["tolerance"]:
        return "Better, but perhaps by chance"
    if row["low"] is None:
        return "Within tolerance"
    if row["low"] <= 0 <= row["high"]:
        return "No clear change"
    return "Worse, within tolerance" if worse_by > 0 else "Better, within tolerance"


def findings(summary: Summary) -> list[Finding]:
    parts = _alarm, _calibration, _risk, _bounds, _harm, _objects, _shifts, _gaps
    return [finding for part in parts for finding in part(summary)]


def _finding(group: Mapping[str, Any], text: str, limits: Mapping[str, float]) -> Finding:
    """It is good if no score is worse than its limit. One that the group lacks is passed over."""
    good, bars = True, []
    for score, limit in limits.items():
        if (value := value_of(group, score)) is not None:
            entry = metric(score)
            good &= entry.worsening(value - limit) <= 0
            bars.append(f"{entry.words} should be at {'least' if entry.better > 0 else 'most'} {entry.shown(limit)}.")
    return Finding(good, text, " ".join(bars))


def _alarm(summary: Summary) -> Iterator[Finding]:
    groups, rate = summary["groups"], summary["bundle"]["false_alarm_rate"]
    everything = groups["all"]
    if (flagged := value_of(everything, "alarm.in.flagged")) is not None:
        basis = f", at a nominal {100 * rate:g}%" if rate else ""
        text = f"{flagged:.1%} of frames in distribution are flagged{_flagged_by(summary, 'in')}{basis}."
        text += _worst_input(groups, "alarm.in.flagged")
        remedy = " If the camera is new to the bundle, run `bnn calibrate`." if flagged > 0.5 else ""
        yield _finding(everything, text + remedy, {"alarm.in.flagged": 2 * (rate or 0)})
    if (flagged := value_of(everything, "alarm.out.flagged")) is not None:
        text = f"{flagged:.1%} of frames out of distribution are flagged{_flagged_by(summary, 'out')}."
        yield _finding(everything, text + _worst_input(groups, "alarm.out.flagged"), {"alarm.out.flagged": 0.9})
    if text := _ranked(everything, "By frame, novelty has an AUROC of", "ood.frame.{}.auroc", "novelty"):
        if everything["ood_against"] == "other inputs":
            text += " Different inputs are compared, so a change of camera counts as much as a change of scene."
        yield _finding(everything, text, {"ood.frame.novelty.auroc": 0.95})
    if text := _ranked(everything, "On anomalous pixels, novelty has an AP of", "ood.pixel.{}.ap", "novelty"):
        yield _finding(everything, text, {"ood.pixel.novelty.ap": 0.8})


def _flagged_by(summary: Summary, side: str) -> str:
    if len(sources := summary["alarm_sources"]) == 1:
        return f" {by(sources)}"
    shares = {source: value_of(summary["groups"]["all"], f"alarm.{side}.by_{source}") for source in sources}
    return f" ({', '.join(f'{share:.1%} {by([source])}' for source, share in shares.items())})"


def _calibration(summary: Summary) -> Iterator[Finding]:
    for side in ("in", "out"):
        group, where = summary["groups"].get(side), words(side).capitalize()
        if (ece := value_of(group, "segmentation.ece")) is not None:
            miou, plain = (value_of(group, f"segmentation.{score}") for score in ("miou", "deterministic.ece"))
            text = f"{where}, mIoU is {miou:.1%} and ECE is {ece:.1%}"
            text += "." if plain is None else f" ({plain:.1%} for one pass)."
            yield _finding(group, text, {"segmentation.miou": 0.5, "segmentation.ece": 0.05})
        if (coverage := value_of(group, "steering.coverage_90")) is not None:
            rmse, straight = (math.degrees(value_of(group, f"steering.{s}") or 0) for s in ("rmse", "rmse_straight"))
            text = f"{where}, steering's 90% interval covers {coverage:.1%}. RMSE is {rmse:.2f}°, "
            text += f"against {straight:.2f}° for going straight."
            bar = "The coverage should be 80% to 98%, and the RMSE below that of going straight."
            yield Finding(0.8 <= coverage <= 0.98 and rmse < straight, text, bar)


def _risk(summary: Summary) -> Iterator[Finding]:
    everything, start = summary["groups"]["all"], "On wrong pixels, error probability has an AUROC of"
    if text := _ranked(everything, start, "segmentation.errors.{}.auroc", "error_probability", "entropy"):
        yield _finding(everything, text, {"segmentation.errors.error_probability.auroc": 0.85})
    if (true := value_of(everything, "risk.true_error")) is not None:
        expected, gap = (value_of(everything, f"risk.{name}") for name in ("expected_error", "mae"))
        text = f"It expected {expected:.1%} of pixels to be wrong, and {true:.1%} were; a frame is off by {gap:.1%}."
        yield _finding(everything, text, {"risk.true_error": summary["settings"]["harmful_error"], "risk.mae": 0.04})


def _bounds(summary: Summary) -> Iterator[Finding]:
    everything, confidence = summary["groups"]["all"], summary["bundle"]["bound_confidence"]
    if (covered := value_of(everything, "risk.coverage")) is not None:
        drivable, bounded = (value_of(everything, f"risk.{name}") for name in ("drivable.coverage", "bounded"))
        text = f"Its {confidence:.0%} error bound was claimed on {bounded:.1%} of labelled frames, "
        text += f"and held on {covered:.1%} of those."
        text += "" if drivable is None else f" That of the drivable area held on {drivable:.1%}."
        found = _finding(
            everything, text, dict.fromkeys(("risk.coverage", "risk.drivable.coverage"), confidence - 0.05)
        )
        yield found if found.good else found._replace(text=text + _REMEDY)
    reasons = sum((Counter(facts["frames_without_bound"]) for facts in summary["inputs"].values()), Counter())
    # It is right to withhold a bound from strange frames. It is weak to have none for most of the familiar ones.
    is_expected = reasons.total() <= everything["frames"]["out"] + everything["frames"]["in"] / 2
    bar = "At least half of the frames in distribution should have one."
    yield from (Finding(bool(confidence) and is_expected, t, bar) for t in withheld_bounds(reasons, summary["frames"]))


def _harm(summary: Summary) -> Iterator[Finding]:
    everything = summary["groups"]["all"]
    if (missed := value_of(everything, "harm.familiar_but_wrong.share")) is not None:
        needless = value_of(everything, "harm.strange_but_right.share")
        text = f"{missed:.1%} of labelled frames are familiar but wrong, and {needless:.1%} strange but right."
        yield _finding(everything, text, {"harm.familiar_but_wrong.share": 0.05})
    if (caught := value_of(everything, score := "shifts.doubled.expected_error")) is not None:
        text = f"Where a shift{note_on(everything, score)} doubled the error, expected error flagged {caught:.1%} of "
        text += f"frames, and novelty {value_of(everything, 'shifts.doubled.novelty'):.1%}."
        # A limit that flags everything catches every shift too.
        if (needless := value_of(everything, "harm.familiar_and_right.flagged") or 0) > 0.2:
            text += f" But expected error also flags {needless:.1%} of the frames that are familiar and right.{_REMEDY}"
        yield _finding(everything, text, {score: 0.9, "harm.familiar_and_right.flagged": 0.2})


def _objects(summary: Summary) -> Iterator[Finding]:
    everything = summary["groups"]["all"]
    for kind in ("missed", "unknown"):
        reported, false = f"objects.{kind}.reported", f"objects.{kind}.false_per_frame"
        if text := _told(everything, false, f"False reports of {kind} objects come at {{}} a frame"):
            text = f"{_told(everything, reported, _NOTICED[reported])} {text}".lstrip()
            yield _finding(everything, text, {reported: 0.7, false: 0.25})


def _shifts(summary: Summary) -> Iterator[Finding]:
    names = {"mutual_information": "Mutual information", "steering_epistemic": "Steering's epistemic variance"}
    for measure, (missed, falls) in unnoticed(summary["shifts"]).items():
        if measure in names and falls:
            text = f"{names[measure]} rose at {falls - len(missed)} of the {falls} steps of severity that cost accuracy"
            text += note_on(summary["groups"]["all"], f"shifts.unnoticed.{measure}")
            text += f", but not at {', '.join(missed)}." if missed else "."
            yield Finding(not missed, text, "It should rise at every one.")


def _gaps(summary: Summary) -> Iterator[Finding]:
    inputs = summary["inputs"].values()
    counts = {
        "Inputs that could not be evaluated": len(summary["unreadable"]),
        "Inputs with warnings": sum(bool(entry["warnings"]) for entry in inputs),
        "Frames that could not be used": summary["frames_rejected"],
        "Frames with no truth to match": sum(max(e["frames_without_truth"].values(), default=0) for e in inputs),
    }
    if summary["comparison"]:
        unclear = sum(row["outcome"] == "unclear" for row in summary["comparison"]["scores"])
        counts["Scores that are worse than the baseline's, but perhaps by chance"] = unclear
    yield from (Finding(False, f"{what}: {count}.", "There should be none.") for what, count in counts.items() if count)


def _told(group: Mapping[str, Any], score: str, sentence: str) -> str:
    """Fill the sentence with the score. It is empty if the group lacks that."""
    value = value_of(group, score)
    return "" if value is None else f"{sentence.format(metric(score).shown(value))}{note_on(group, score)}."


def _ranked(group: Mapping[str, Any], start: str, pattern: str, measure: str, *rivals: str) -> str:
    """Give a measure's score, and then those of its rivals. It is empty if the group lacks the first."""
    if value_of(group, pattern.format(measure)) is None:
        return ""
    form = ".1%" if metric(pattern.format(measure)).unit.symbol else ".3f"
    values = {name: value_of(group, pattern.format(name)) for name in (*rivals, "mutual_information", "softmax")}
    others = "".join(f", {name.replace('_', ' ')} {v:{form}}" for name, v in values.items() if v is not None)
    return f"{start} {value_of(group, pattern.format(measure)):{form}}{others}."


def _worst_input(groups: Mapping[str, Any], score: str) -> str:
    """Name the worst input, if there are several and they differ."""
    found = {name: value_of(group, score) for name, group in groups.items() if name.startswith("input:")}
    values = {name: value for name, value in found.items() if value is not None}
    if len(set(values.values())) < 2:
        return ""
    worst = max(values, key=lambda name: metric(score).worsening(values[name]))
    return f" The worst input is {words(worst)}, with {metric(score).shown(values[worst])}."
