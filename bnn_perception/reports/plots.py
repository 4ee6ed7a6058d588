"""The report's plots, as SVG, from the numbers in `summary.json` alone. Each is narrow enough for a phone."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import blended_transform_factory

from bnn_perception.metrics.table import metric, words


class Plot(NamedTuple):
    title: str
    caption: str
    svg: bytes


class _Panel(NamedTuple):
    title: str
    across: str
    up: str
    caption: str


_GREY = "#6b7480"
_COLOURS = {
    **dict.fromkeys(("softmax", "deterministic", "one pass"), _GREY),
    **dict.fromkeys(("entropy", "total", "sampled"), "#1f6fc4"),
    **dict.fromkeys(("mutual_information", "epistemic"), "#d9730d"),
    **dict.fromkeys(("variation_ratio", "aleatoric"), "#2c8a4b"),
    "novelty": "#a335b5",
    "steering_epistemic": "#7a4a1e",
    **dict.fromkeys(("expected_error", "error_probability"), "#0f8f94"),
    "oracle": "black",
}
_PANELS = {
    "reliability": _Panel(
        "Reliability",
        "confidence",
        "share that is right",
        "Pixels by how sure the model was. On the dotted line it is right as often as it says; below, it is too sure.",
    ),
    "sparsification": _Panel(
        "Sparsification",
        "share of pixels dropped",
        "remaining Brier error",
        "The error that is left as each measure's most uncertain pixels are dropped. Nearer to the oracle is better.",
    ),
    "precision_recall": _Panel(
        "Precision and recall",
        "recall",
        "precision",
        "As a measure's threshold falls, more of the {} are found, among more others. Higher is better.",
    ),
    "roc": _Panel(
        "ROC",
        "false-positive rate",
        "true-positive rate",
        "The share of the {} that is found, against the share of the others that is picked out with them. "
        "The top left is perfect, and the dotted line is guessing.",
    ),
}
_COVERAGE = _Panel(
    "Reliability",
    "level of the central interval",
    "share that it covers",
    "How often the true angle lies in the interval of each level. Below the dotted line, intervals are too narrow.",
)
_SOUGHT = {
    "ood.frame": "frames out of distribution",
    "ood.pixel": "anomalous pixels",
    "segmentation": "wrong pixels",
    "steering": "large errors",
}
_RISES = "It should rise wherever accuracy falls."
_SEVERITY_PANELS = {
    "segmentation.miou": ("mIoU", "The accuracy of the mask. A fall is the harm that a shift does."),
    "steering.rmse": ("Steering's RMSE", "The error of the angle. A rise is the harm that a shift does."),
    "risk.true_error": ("True error", "The share of pixels that were wrong."),
    "mean.expected_error": ("Expected error", "It should follow the true error."),
    "mean.mutual_information": ("Mutual information", _RISES),
    "mean.softmax": ("Doubt of one pass", "The plain softmax, which the other measures have to beat."),
    "mean.steering_epistemic": ("Steering's epistemic variance", _RISES),
    "mean.novelty": ("Novelty", "How strange the frames look, whether or not that does harm."),
    "mean.flagged": ("Flagged by novelty", "The share of frames that are past the limit on novelty."),
    "mean.risk_flagged": ("Flagged by expected error", "The share of frames that are past the limit on it."),
}
Curves = Mapping[str, Mapping[str, Sequence[float]]]


def draw_curves(curves: Curves, family: str) -> list[Plot]:
    """Draw a plot for each kind of curve that the family has, with a line for each measure."""
    panels: dict[str, dict[str, Mapping[str, Sequence[float]]]] = {kind: {} for kind in _PANELS}
    for name, points in curves.items():
        if name.startswith(f"{family}."):
            *_, measure, kind = name.split(".")
            way = "one pass" if measure == "deterministic" else "sampled"
            panels[kind][way if kind == "reliability" else measure] = points
    plots = []
    for kind, lines in (panel for panel in panels.items() if panel[1]):
        figure, axis = _new_plot()
        title, across, up, caption = _COVERAGE if (family, kind) == ("steering", "reliability") else _PANELS[kind]
        if kind in ("reliability", "roc"):
            axis.plot([0, 1], [0, 1], ":", color="black", linewidth=0.7)
        for name, points in lines.items():
            style, marker = "--" if _COLOURS[name] in (_GREY, "black") else "-", "." if len(points["x"]) <= 10 else ""
            axis.plot(points["x"], points["y"], style, marker=marker, color=_COLOURS[name], label=words(name))
        axis.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02))
        axis.set_ylim(-0.02, max(1.02, min(2, axis.get_ylim()[1])) if kind == "sparsification" else 1.02)
        _in_per_cent(axis)
        plots.append(Plot(title, caption.format(_SOUGHT[family]), _svg(figure, axis)))
    return plots


def draw_risk(curves: Curves) -> list[Plot]:
    """Draw the true error against the expected error."""
    caption = "Frames by their expected error. Above the dotted line, the model was more wrong than it expected."
    plots = []
    for title, name in {"Whole frame": "risk.reliability", "Drivable area": "risk.drivable.reliability"}.items():
        if points := curves.get(name):
            (figure, axis), top = _new_plot(), 1.1 * max(0.01, *points["x"], *points["y"])
            axis.plot([0, top], [0, top], ":", color="black", linewidth=0.7, label="as expected")
            axis.plot(points["x"], points["y"], "o-", color=_COLOURS["expected_error"], markersize=4, label="found")
            axis.set(title=title, xlabel="expected error", ylabel="mean true error", xlim=(0, top), ylim=(0, top))
            axis.locator_params(nbins=4)
            _in_per_cent(axis)
            plots.append(Plot(title, caption, _svg(figure, axis)))
    return plots


def draw_severity(shifts: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[Plot]:
    """Draw a plot for each score, with a line and its interval for each shift."""
    plots = []
    for name, (title, caption) in _SEVERITY_PANELS.items():
        if not any(name in steps[0]["scores"] for steps in shifts.values()):
            continue
        (figure, axis), (factor, unit) = _new_plot(), metric(name).unit
        for (kind, steps), marker in zip(shifts.items(), "os^vD<>", strict=False):
            scores = [step["scores"].get(name, {}) for step in steps]
            value, low, high = (
                factor * np.array([s.get(key) for s in scores], float) for key in ("value", "low", "high")
            )
            (line,) = axis.plot(value, marker=marker, markersize=4, label=words(kind))
            axis.fill_between(range(len(steps)), low, high, color=line.get_color(), alpha=0.08, linewidth=0)
            axis.set_xticks(range(len(steps)))
        axis.set(title=title, xlabel="severity", ylabel=unit.strip().replace("°", "degrees"), ylim=(0, None))
        plots.append(Plot(title, caption, _svg(figure, axis)))
    return plots


def _new_plot() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.6, 3.9), layout="constrained")
    return figure, figure.add_subplot()


def _in_per_cent(axis: Axes) -> None:
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_formatter(PercentFormatter(1))


def _svg(figure: Figure, axis: Axes) -> bytes:
    axis.spines[["top", "right"]].set_visible(False)
    axis.tick_params(labelsize=9)
    axis.grid(alpha=0.25)
    # Ubuntu 22.04's Matplotlib makes room only for an axis's legend, so that one is hung below the axis's label.
    middle = blended_transform_factory(figure.transFigure, axis.transAxes)
    place: dict[str, Any] = {"bbox_to_anchor": (0.5, 0), "bbox_transform": middle, "borderaxespad": 4.5}
    axis.legend(loc="upper center", ncol=2, fontsize=8.5, frameon=False, columnspacing=0.8, handlelength=1.4, **place)
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()
