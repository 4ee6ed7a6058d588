"""The uncertainty timeline of one drive, as SVG."""

import io
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bnn_perception.replay.drive import Drive
from bnn_perception.tasks.task import Panel, Task

AXES = {"wide": (0.075, 0.99), "narrow": (0.15, 0.98)}
"""Where the time axis begins and ends, as shares of the figure's width, for a desk's screen and for a phone's."""
_INCHES = {"wide": 12, "narrow": 3.7}
_LETTERS_AN_INCH = 11

_MAX_POINTS = 1500
_RED = "#d62c20"


def time_span(drive: Drive) -> tuple[float, float]:
    first, last = drive.times[[0, -1]].tolist()
    return (first, last) if last > first else (first - 0.5, first + 0.5)


def draw_timelines(
    drive: Drive, tasks: Sequence[Task], *, marked: Sequence[tuple[float, float]] = ()
) -> dict[str, bytes]:
    """Draw it at each width of `AXES`. `marked` are spans of seconds that are known to be out of distribution."""
    return {width: _draw(drive, tasks, marked, width) for width in AXES}


def _draw(drive: Drive, tasks: Sequence[Task], marked: Sequence[tuple[float, float]], width: str) -> bytes:
    # A long drive is drawn from the worst frame of each stretch, a flagged one first, so that no peak is lost.
    peaks = drive.series(next((task for task in tasks if task.flag in drive.alarm_sources), tasks[0]).peak)
    peaks = peaks + drive.flagged * np.ptp(peaks) * 2
    stretches = np.array_split(np.arange(drive.frames), min(drive.frames, _MAX_POINTS))
    shown = np.array([stretch[peaks[stretch].argmax()] for stretch in stretches])
    times, speeds = drive.times[shown], np.array(drive.speeds, np.float64)
    if drive.speeds:  # Nor is a stop.
        speeds[shown] = [speeds[stretch][np.abs(speeds[stretch]).argmin()] for stretch in stretches]
    if len(steps := np.diff(times)):  # No line is drawn across a hole in the recording.
        holes = 1 + np.flatnonzero(steps > max(1, 10 * np.median(steps)))
        times, shown = np.insert(times, holes, np.nan), np.insert(shown, holes, shown[holes])
    first, *others = (panel for task in tasks for panel in task.panels(drive))
    key = "; red marks the alarm" if drive.alarm_sources else ""
    key += (
        f"{', and' if key else ';'} a black bar {'' if key else 'marks '}what is out of distribution" if marked else ""
    )
    panels = [first._replace(title=first.title + key), *others]
    if drive.speeds:
        panels.insert(0, Panel("Speed ordered by the planner", "m/s", speeds, bottom=min(0, 1.1 * speeds.min())))
    (left, right), for_titles = AXES[width], 0.4 if width == "narrow" else 0
    figure = Figure(figsize=(_INCHES[width], height := (1.3 + for_titles) * len(panels) + 0.5))
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    figure.subplots_adjust(left, 0.48 / height, right, 1 - (0.25 + for_titles) / height, hspace=0.62 + for_titles)
    for start, stop in marked:
        axes[1 if drive.speeds else 0].axvspan(
            start, min(stop, time_span(drive)[1]), 0.94, 1, color="black", linewidth=0
        )
    alarm = drive.series("alarm")[shown] > 0
    for axis, panel in zip(axes, panels, strict=True):
        _plot(axis, panel, times, shown)
        axis.set_title(
            textwrap.fill(panel.title, int(_LETTERS_AN_INCH * _INCHES[width])), loc="left", fontsize=10, pad=3, y=1
        )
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


def _plot(axis: Axes, panel: Panel, times: NDArray[np.float64], shown: NDArray[np.int64]) -> None:
    axis.plot(times, panel.values[shown], color=panel.colour, linewidth=1.2, marker="." if len(times) < 40 else "")
    if panel.beside:
        axis.plot(times, panel.beside[0][shown], ".-", color=panel.beside[1], linewidth=0.9, markersize=1.5)
    if panel.band:
        low, high = panel.band
        axis.fill_between(times, low[shown], high[shown], color=panel.colour, alpha=0.2, linewidth=0)
    axis.axhline(panel.limit, color=_RED, linestyle="--", linewidth=0.9)
    axis.set_ylabel(panel.unit, fontsize=9)
    if panel.is_logarithmic:
        axis.set(yscale="log", ylim=(panel.bottom, 1.5))
    else:
        axis.set_ylim(bottom=panel.bottom)
