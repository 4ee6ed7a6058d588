"""The report's plots, as SVG, from the numbers in `summary.json` alone. Each is narrow enough for a phone."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import blended_transform_factory

from bnn_perception.evaluation.metrics.table import unit_of, words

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
    "reliability": ("Reliability", "confidence", "share that is right"),
    "sparsification": ("Sparsification", "share of pixels dropped", "remaining Brier error"),
    "precision_recall": ("Precision and recall", "recall", "precision"),
    "roc": ("ROC", "false-positive rate", "true-positive rate"),
}
_SEVERITY_PANELS = {
    "segmentation.miou": "mIoU",
    "steering.rmse": "Steering's RMSE",
    "risk.true_error": "True error",
    "mean.expected_error": "Expected error",
    "mean.mutual_information": "Mutual information",
    "mean.softmax": "Doubt of one pass",
    "mean.steering_epistemic": "Steering's epistemic variance",
    "mean.novelty": "Novelty",
    "mean.flagged": "Flagged by novelty",
    "mean.risk_flagged": "Flagged by expected error",
}
Curves = Mapping[str, Mapping[str, Sequence[float]]]
Plots = dict[str, bytes]
"""By title."""


def draw_curves(curves: Curves, family: str) -> Plots:
    """Draw a plot for each kind of curve that the family has, with a line for each measure."""
    panels: dict[str, dict[str, Mapping[str, Sequence[float]]]] = {kind: {} for kind in _PANELS}
    for name, points in curves.items():
        if name.startswith(f"{family}."):
            *_, measure, kind = name.split(".")
            way = "one pass" if measure == "deterministic" else "sampled"
            panels[kind][way if kind == "reliability" else measure] = points
    plots = {}
    for kind, lines in (panel for panel in panels.items() if panel[1]):
        figure, axis = _new_plot()
        title, across, up = _PANELS[kind]
        if (family, kind) == ("steering", "reliability"):
            across, up = "level of the central interval", "share that it covers"
        if kind in ("reliability", "roc"):
            axis.plot([0, 1], [0, 1], ":", color="black", linewidth=0.7)
        for name, points in lines.items():
            style, marker = "--" if _COLOURS[name] in (_GREY, "black") else "-", "." if len(points["x"]) <= 10 else ""
            axis.plot(points["x"], points["y"], style, marker=marker, color=_COLOURS[name], label=words(name))
        axis.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02))
        axis.set_ylim(-0.02, max(1.02, min(2, axis.get_ylim()[1])) if kind == "sparsification" else 1.02)
        _in_per_cent(axis)
        plots[title] = _svg(figure, axis)
    return plots


def draw_risk(curves: Curves) -> Plots:
    """Draw the true error against the expected error."""
    plots = {}
    for title, name in {"Whole frame": "risk.reliability", "Drivable area": "risk.drivable.reliability"}.items():
        if points := curves.get(name):
            (figure, axis), top = _new_plot(), 1.1 * max(0.01, *points["x"], *points["y"])
            axis.plot([0, top], [0, top], ":", color="black", linewidth=0.7, label="as expected")
            axis.plot(points["x"], points["y"], "o-", color=_COLOURS["expected_error"], markersize=4, label="found")
            axis.set(title=title, xlabel="expected error", ylabel="mean true error", xlim=(0, top), ylim=(0, top))
            axis.locator_params(nbins=4)
            _in_per_cent(axis)
            plots[title] = _svg(figure, axis)
    return plots


def draw_severity(shifts: Mapping[str, Sequence[Mapping[str, Any]]]) -> Plots:
    """Draw a plot for each score, with a line and its interval for each shift."""
    plots = {}
    for name, title in _SEVERITY_PANELS.items():
        if not any(name in steps[0]["scores"] for steps in shifts.values()):
            continue
        (figure, axis), (factor, unit) = _new_plot(), unit_of(name)
        for (kind, steps), marker in zip(shifts.items(), "os^vD<>", strict=False):
            scores = [step["scores"].get(name, {}) for step in steps]
            value, low, high = (
                factor * np.array([s.get(key) for s in scores], float) for key in ("value", "low", "high")
            )
            (line,) = axis.plot(value, marker=marker, markersize=4, label=words(kind))
            axis.fill_between(range(len(steps)), low, high, color=line.get_color(), alpha=0.08, linewidth=0)
            axis.set_xticks(range(len(steps)))
        axis.set(title=title, xlabel="severity", ylabel=unit.strip().replace("°", "degrees"), ylim=(0, None))
        plots[title] = _svg(figure, axis)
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
