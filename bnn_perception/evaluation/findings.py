"""The scores in plain words, for the top of the report. They inform; only the gate passes or fails."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from bnn_perception.evaluation.gate import Check
from bnn_perception.evaluation.scores import unnoticed, value_of
from bnn_perception.replay.wording import by, withheld_bounds

_REMEDY = " `bnn calibrate --labels` fits it to your roads."
_SIDES = {"in": "In distribution", "out": "Out of distribution"}


def findings(summary: Mapping[str, Any]) -> list[Check]:
    parts = _alarm, _calibration, _risk, _bounds, _harm, _shifts, _gaps
    return [finding for part in parts for finding in part(summary)]


def _alarm(summary: Mapping[str, Any]) -> Iterator[Check]:
    groups, rate = summary["groups"], summary["bundle"]["false_alarm_rate"]
    everything = groups["all"]
    if (flagged := value_of(everything, "alarm.in.flagged")) is not None:
        basis = f", at a nominal {100 * rate:g}%" if rate else ""
        text = f"{flagged:.1%} of frames in distribution are flagged{_flagged_by(summary, 'in')}{basis}."
        remedy = " If the camera is new to the bundle, run `bnn calibrate`." if flagged > 0.5 else ""
        yield Check(flagged <= 2 * (rate or 0), text + _extreme(groups, "alarm.in.flagged", 1) + remedy)
    if (flagged := value_of(everything, "alarm.out.flagged")) is not None:
        text = f"{flagged:.1%} of frames out of distribution are flagged{_flagged_by(summary, 'out')}."
        yield Check(flagged >= 0.9, text + _extreme(groups, "alarm.out.flagged", -1))
    if (auroc := value_of(everything, "ood.frame.novelty.auroc")) is not None:
        text = f"By frame, novelty has an AUROC of {auroc:.3f}{_rivals(everything, 'ood.frame.%s.auroc')}."
        if everything["ood_against"] == "other inputs":
            text += " Different inputs are compared, so a change of camera counts as much as a change of scene."
        yield Check(auroc >= 0.95, text)
    if (ap := value_of(everything, "ood.pixel.novelty.ap")) is not None:
        yield Check(
            ap >= 0.8, f"On anomalous pixels, novelty has an AP of {ap:.1%}{_rivals(everything, 'ood.pixel.%s.ap')}."
        )


def _flagged_by(summary: Mapping[str, Any], side: str) -> str:
    if len(sources := summary["alarm_sources"]) == 1:
        return f" {by(sources)}"
    shares = {source: value_of(summary["groups"]["all"], f"alarm.{side}.by_{source}") for source in sources}
    return f" ({', '.join(f'{share:.1%} {by([source])}' for source, share in shares.items())})"


def _calibration(summary: Mapping[str, Any]) -> Iterator[Check]:
    groups = summary["groups"]
    for side, words in _SIDES.items():
        group = groups.get(side)
        if (ece := value_of(group, "segmentation.ece")) is not None:
            miou, plain = (value_of(group, f"segmentation.{score}") for score in ("miou", "deterministic.ece"))
            text = f"{words}, mIoU is {miou:.1%} and ECE is {ece:.1%} ({plain:.1%} for one pass)."
            yield Check(ece <= 0.05 and (miou or 0) >= 0.5, text)
        if (coverage := value_of(group, "steering.coverage_90")) is not None:
            rmse, straight = (math.degrees(value_of(group, f"steering.{s}") or 0) for s in ("rmse", "rmse_straight"))
            text = f"{words}, steering's 90% interval covers {coverage:.1%}. RMSE is {rmse:.2f}°, "
            yield Check(
                0.8 <= coverage <= 0.98 and rmse < straight, text + f"against {straight:.2f}° for going straight."
            )


def _risk(summary: Mapping[str, Any]) -> Iterator[Check]:
    everything, pattern = summary["groups"]["all"], "segmentation.errors.%s.auroc"
    if (auroc := value_of(everything, pattern % "error_probability")) is not None:
        rivals = _rivals(everything, pattern, "entropy")
        yield Check(auroc >= 0.85, f"On wrong pixels, error probability has an AUROC of {auroc:.3f}{rivals}.")
    if (true := value_of(everything, "risk.true_error")) is not None:
        expected, gap = (value_of(everything, f"risk.{name}") or 0 for name in ("expected_error", "mae"))
        text = f"It expected {expected:.1%} of pixels to be wrong, and {true:.1%} were; a frame is off by {gap:.1%}."
        yield Check(gap <= 0.04 and true <= summary["settings"]["harmful_error"], text)


def _bounds(summary: Mapping[str, Any]) -> Iterator[Check]:
    everything, confidence = summary["groups"]["all"], summary["bundle"]["bound_confidence"]
    if (covered := value_of(everything, "risk.coverage")) is not None:
        drivable, bounded = (value_of(everything, f"risk.{name}") for name in ("drivable.coverage", "bounded"))
        holds = min(covered, 1 if drivable is None else drivable) >= confidence - 0.05
        text = f"Its {confidence:.0%} error bound was claimed on {bounded:.1%} of labelled frames, "
        text += f"and held on {covered:.1%} of those."
        text += "" if drivable is None else f" That of the drivable area held on {drivable:.1%}."
        yield Check(holds, text if holds else text + _REMEDY)
    reasons = sum((Counter(facts["frames_without_bound"]) for facts in summary["inputs"].values()), Counter())
    # It is right to withhold a bound from strange frames. It is weak to have none for most of the familiar ones.
    is_expected = reasons.total() <= everything["frames"]["out"] + everything["frames"]["in"] / 2
    yield from (Check(bool(confidence) and is_expected, text) for text in withheld_bounds(reasons, summary["frames"]))


def _harm(summary: Mapping[str, Any]) -> Iterator[Check]:
    everything = summary["groups"]["all"]
    if (missed := value_of(everything, "harm.familiar_but_wrong.share")) is not None:
        needless = value_of(everything, "harm.strange_but_right.share")
        text = f"{missed:.1%} of labelled frames are familiar but wrong, and {needless:.1%} strange but right."
        yield Check(missed <= 0.05, text)
    if (caught := value_of(everything, "shifts.doubled.expected_error")) is not None:
        text = f"Where a shift doubled the error, expected error flagged {caught:.1%} of frames, and novelty "
        text += f"{value_of(everything, 'shifts.doubled.novelty'):.1%}."
        # A limit that flags everything catches every shift too.
        needless = value_of(everything, "harm.familiar_and_right.flagged") or 0
        if is_hasty := needless > 0.2:
            text += f" But expected error also flags {needless:.1%} of the frames that are familiar and right.{_REMEDY}"
        yield Check(caught >= 0.9 and not is_hasty, text)


def _shifts(summary: Mapping[str, Any]) -> Iterator[Check]:
    words = {"mutual_information": "Mutual information", "steering_epistemic": "Steering's epistemic variance"}
    for measure, (missed, falls) in unnoticed(summary["shifts"]).items():
        if measure in words and falls:
            text = f"{words[measure]} rose at {falls - len(missed)} of the {falls} steps of severity that cost accuracy"
            yield Check(not missed, text + (f", but not at {', '.join(missed)}." if missed else "."))


def _gaps(summary: Mapping[str, Any]) -> Iterator[Check]:
    inputs = summary["inputs"].values()
    counts = {
        "Inputs that could not be evaluated": len(summary["unreadable"]),
        "Inputs with warnings": sum(bool(entry["warnings"]) for entry in inputs),
        "Frames that could not be decoded": summary["frames_rejected"],
        "Frames with no truth to match": sum(max(e["frames_without_truth"].values(), default=0) for e in inputs),
    }
    if summary["comparison"]:
        unclear = sum(row["outcome"] == "unclear" for row in summary["comparison"]["scores"])
        counts["Scores that are worse than the baseline's, but perhaps by chance"] = unclear
    yield from (Check(False, f"{what}: {count}.") for what, count in counts.items() if count)


def _rivals(group: Mapping[str, Any], pattern: str, *more: str) -> str:
    rivals = (*more, "mutual information", "softmax")
    values = {words: value_of(group, pattern % words.replace(" ", "_")) for words in rivals}
    return "".join(
        f", {words} {value:{'.1%' if pattern.endswith('.ap') else '.3f'}}"
        for words, value in values.items()
        if value is not None
    )


def _extreme(groups: Mapping[str, Any], score: str, sign: int) -> str:
    """Return the worst input, if there are several and they differ."""
    values = {
        name: value
        for name in groups
        if name.startswith("input:")
        if (value := value_of(groups[name], score)) is not None
    }
    if len(set(values.values())) < 2:
        return ""
    worst = max(values, key=lambda name: sign * values[name])
    return f" The worst input is {worst.removeprefix('input:')}, with {values[worst]:.1%}."
