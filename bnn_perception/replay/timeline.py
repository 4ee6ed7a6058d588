"""The uncertainty timeline of one drive, as SVG."""

import io
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bnn_perception.model.manifest import Description
from bnn_perception.replay.drive import Drive
from bnn_perception.uncertainty.regression import Z_90

AXES = {"wide": (0.075, 0.99), "narrow": (0.15, 0.98)}
"""Where the time axis begins and ends, as shares of the figure's width, for a desk's screen and for a phone's."""
_INCHES = {"wide": 12, "narrow": 3.7}
_LETTERS_AN_INCH = 11

_MAX_POINTS = 1500
_BLUE, _ORANGE, _RED = "#1f6fc4", "#d9730d", "#d62c20"


def time_span(drive: Drive) -> tuple[float, float]:
    first, last = drive.times[[0, -1]].tolist()
    return (first, last) if last > first else (first - 0.5, first + 0.5)


def draw_timelines(
    drive: Drive, manifest: Description, *, marked: Sequence[tuple[float, float]] = (), shows_steering: bool = True
) -> dict[str, bytes]:
    """Draw it at each width of `AXES`. `marked` are spans of seconds that are known to be out of distribution."""
    return {width: _draw(drive, manifest, marked, width, shows_steering) for width in AXES}


def _draw(
    drive: Drive, manifest: Description, marked: Sequence[tuple[float, float]], width: str, shows_steering: bool
) -> bytes:
    # A long drive is drawn from the strangest frame of each stretch, a flagged one first, so that no peak is lost.
    score = drive.series(
        "ood_score" if manifest.novelty else "entropy" if manifest.segmentation else "steering_epistemic_variance"
    )
    peaks = score if "novelty" in drive.alarm_sources or not drive.risk else drive.series("expected_error")
    peaks = peaks + drive.flagged * np.ptp(peaks) * 2
    stretches = np.array_split(np.arange(drive.frames), min(drive.frames, _MAX_POINTS))
    shown = np.array([stretch[peaks[stretch].argmax()] for stretch in stretches])
    times, speeds = drive.times[shown], np.array(drive.speeds, np.float64)
    if drive.speeds:  # Nor is a stop.
        speeds[shown] = [speeds[stretch][np.abs(speeds[stretch]).argmin()] for stretch in stretches]
    if len(steps := np.diff(times)):  # No line is drawn across a hole in the recording.
        holes = 1 + np.flatnonzero(steps > max(1, 10 * np.median(steps)))
        times, shown = np.insert(times, holes, np.nan), np.insert(shown, holes, shown[holes])
    classifies, detects = not np.isnan(drive.series("entropy")).all(), bool(manifest.detection)
    steers = bool(manifest.steering) and shows_steering
    panels = 2 * (bool(manifest.novelty) + classifies + steers) + bool(drive.speeds) + bool(drive.risk) + detects
    (left, right), for_titles = AXES[width], 0.4 if width == "narrow" else 0
    figure = Figure(figsize=(_INCHES[width], height := (1.3 + for_titles) * panels + 0.5))
    axes = figure.subplots(panels, sharex=True)
    figure.subplots_adjust(left, 0.48 / height, right, 1 - (0.25 + for_titles) / height, hspace=0.62 + for_titles)
    remaining = iter(axes)

    def panel(title: str, unit: str, values: NDArray[np.float64], colour: str = _BLUE) -> Axes:
        axis: Axes = next(remaining)
        axis.plot(times, values[shown], color=colour, linewidth=1.2, marker="." if len(times) < 40 else "")
        axis.set_title(textwrap.fill(title, int(_LETTERS_AN_INCH * _INCHES[width])), loc="left", fontsize=10, pad=3)
        axis.set_ylabel(unit, fontsize=9)
        return axis

    if drive.speeds:
        panel("Speed ordered by the planner", "m/s", speeds).set_ylim(
            min(0, 1.1 * speeds.min()), 1.1 * max(0.1, speeds.max())
        )
    if detection := manifest.detection:
        title = f"Area of missed objects: {_limit(drive, 'missed_objects', f'above {detection.limit:.1%}')}"
        axis = panel(title, "% of the frame", 100 * drive.series("missed_area"))
        axis.axhline(100 * detection.limit, color=_RED, linestyle="--", linewidth=0.9)
        axis.set_ylim(bottom=0)
    if manifest.novelty:
        rate = manifest.novelty.least_p_value
        title = f"Frame p-value: {_limit(drive, 'novelty', f'below {rate:g}')}; red marks the alarm"
        axis = panel(
            f"{title}, and a black bar what is out of distribution" if marked else title,
            "p",
            drive.series("ood_p_value"),
        )
        for start, stop in marked:
            axis.axvspan(start, min(stop, time_span(drive)[1]), 0.94, 1, color="black", linewidth=0)
        axis.axhline(rate, color=_RED, linestyle="--", linewidth=0.9)
        axis.set(yscale="log", ylim=(0.6 / (manifest.novelty.calibration_frames + 1), 1.5))
        panel("Novelty score: mean distance from the training features", "score", score)
    if risk := drive.risk:
        title, bound = "Expected share of wrong pixels", 100 * drive.series("error_bound")
        is_claimed = bound < 100
        title += f", with its {risk.confidence:.0%} bound (shaded)" if is_claimed.any() else ""
        title += " where one is claimed" if is_claimed.any() and not is_claimed.all() else ""
        title += "" if np.isnan(risk.limit) else f": {_limit(drive, 'expected_error', f'above {risk.limit:.1%}')}"
        axis = panel(title, "%", 100 * drive.series("expected_error"))
        if is_claimed.any():
            axis.fill_between(times, 0, bound[shown], where=is_claimed[shown], color=_BLUE, alpha=0.2, linewidth=0)
        axis.axhline(100 * risk.limit, color=_RED, linestyle="--", linewidth=0.9)
        axis.set_ylim(bottom=0)
    if classifies:
        what = "Segmentation" if manifest.segmentation else "Steering bins'"
        panel(f"{what} entropy: total uncertainty", "nat", drive.series("entropy")).set_ylim(bottom=0)
        axis = panel(f"{what} mutual information: the epistemic part", "nat", drive.series("mutual_information"))
        axis.set_ylim(bottom=0)
    if steers:
        mean = np.degrees(drive.series("steering_mean"))
        noise, doubt = drive.series("steering_aleatoric_variance"), drive.series("steering_epistemic_variance")
        reach = Z_90 * np.degrees(np.sqrt(noise + doubt))
        title, truth = "Front-wheel angle, left positive, with its 90% interval", np.degrees(drive.true_angles)[shown]
        axis = panel(title if np.isnan(truth).all() else f"{title}, and the true angle (black)", "degrees", mean)
        axis.plot(times, truth, ".-", color="black", linewidth=0.9, markersize=1.5)
        axis.fill_between(times, (mean - reach)[shown], (mean + reach)[shown], color=_BLUE, alpha=0.2, linewidth=0)
        title = "Steering deviation: epistemic (orange) and aleatoric (grey)"
        axis = panel(title, "degrees", np.degrees(np.sqrt(doubt)), _ORANGE)
        axis.plot(times, np.degrees(np.sqrt(noise))[shown], color="grey", linewidth=1)
        axis.set_ylim(bottom=0)

    alarm = drive.series("alarm")[shown] > 0
    for axis in axes:
        across = axis.get_xaxis_transform()
        axis.fill_between(times, 0, alarm, step="post", transform=across, color=_RED, alpha=0.12, linewidth=0)
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=8, labelbottom=True)
        axis.xaxis.set_major_formatter("{x:g} s")
        axis.grid(alpha=0.25)
    axes[-1].set(xlabel="seconds into the drive", xlim=time_span(drive))
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _limit(drive: Drive, source: str, side: str) -> str:
    if source in drive.alarm_sources:
        return f"flagged {side} (dashed)"
    return f"it would be flagged {side} (dashed), but alarm_on leaves it out"
