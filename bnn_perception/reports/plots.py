"""The report's plots, as SVG, from the numbers in `summary.json` alone."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bnn_perception.reports.tables import words

_GREY = "#6b7480"
_COLOURS = {
    **dict.fromkeys(("softmax", "deterministic", "one pass"), _GREY),
    **dict.fromkeys(("entropy", "total", "sampled"), "#1f6fc4"),
    **dict.fromkeys(("mutual_information", "epistemic"), "#d9730d"),
    **dict.fromkeys(("variation_ratio", "aleatoric"), "#2c8a4b"),
    "novelty": "#a335b5",
    "steering_epistemic": "#7a4a1e",
    "expected_error": "#0f8f94",
    "oracle": "black",
}
_PANELS = {
    "reliability": ("Reliability", "confidence", "share that is right"),
    "sparsification": ("Sparsification", "share of pixels dropped", "remaining Brier error"),
    "precision_recall": ("Precision and recall", "recall", "precision"),
    "roc": ("ROC", "false-positive rate", "true-positive rate"),
}
_SEVERITY_ROWS = {
    "segmentation.miou": ("mIoU", "entropy"),
    "steering.rmse": ("steering RMSE, rad", "entropy"),
    "risk.true_error": ("true error", "entropy"),
    "mean.expected_error": ("expected error", "expected_error"),
    "mean.mutual_information": ("mutual\ninformation, nat", "mutual_information"),
    "mean.softmax": ("doubt of\none pass", "softmax"),
    "mean.steering_epistemic": ("steering's epistemic\nvariance, rad²", "steering_epistemic"),
    "mean.novelty": ("novelty", "novelty"),
    "mean.flagged": ("flagged by\nnovelty", "novelty"),
    "mean.risk_flagged": ("flagged by\nexpected error", "expected_error"),
}


def draw_curves(curves: Mapping[str, Mapping[str, Sequence[float]]], family: str) -> bytes | None:
    """Draw a panel for each kind of curve that the family has, with a line for each measure."""
    panels: dict[str, dict[str, Mapping[str, Sequence[float]]]] = {kind: {} for kind in _PANELS}
    for name, points in curves.items():
        if name.startswith(f"{family}."):
            *_, measure, kind = name.split(".")
            way = "one pass" if measure == "deterministic" else "sampled"
            panels[kind][way if kind == "reliability" else measure] = points
    if not (panels := {kind: lines for kind, lines in panels.items() if lines}):
        return None
    figure = Figure(figsize=(max(3.2 * len(panels), 4), 3.9), layout="constrained")
    legend: dict[str, Line2D] = {}
    for axis, (kind, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        title, across, up = _PANELS[kind]
        if (family, kind) == ("steering", "reliability"):
            across, up = "level of the central interval", "share that it covers"
        if kind in ("reliability", "roc"):
            axis.plot([0, 1], [0, 1], ":", color="black", linewidth=0.7)
        for name, points in lines.items():
            style = "--" if _COLOURS[name] in (_GREY, "black") else "-"
            marker = "." if len(points["x"]) <= 10 else ""
            (line,) = axis.plot(points["x"], points["y"], style, marker=marker, color=_COLOURS[name], label=words(name))
            legend |= {} if kind == "reliability" else {words(name): line}
        if kind == "reliability":
            axis.legend(fontsize=8, frameon=False)
        axis.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02))
        axis.set_ylim(-0.02, max(1.02, min(2, axis.get_ylim()[1])) if kind == "sparsification" else 1.02)
        _tidy(axis)
    if legend:
        columns = min(len(legend), max(1, 2 * len(panels) - 1))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns, fontsize=9, frameon=False)
    return _svg(figure)


def draw_risk(curves: Mapping[str, Mapping[str, Sequence[float]]]) -> bytes | None:
    """Draw the true error against the expected error."""
    areas = {"Whole frame": "risk.reliability", "Drivable area": "risk.drivable.reliability"}
    if not (panels := {title: curves[name] for title, name in areas.items() if name in curves}):
        return None
    figure = Figure(figsize=(3.6 * len(panels), 3.4), layout="constrained")
    for axis, (title, points) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        top = 1.1 * max(0.01, *points["x"], *points["y"])
        axis.plot([0, top], [0, top], ":", color="black", linewidth=0.7)
        axis.plot(points["x"], points["y"], "o-", color=_COLOURS["expected_error"], markersize=4)
        axis.set(title=title, xlabel="expected error", ylabel="mean true error", xlim=(0, top), ylim=(0, top))
        _tidy(axis)
    return _svg(figure)


def draw_severity(shifts: Mapping[str, Sequence[Mapping[str, Any]]]) -> bytes | None:
    """Draw a column for each shift, and a row for each score, with its interval."""
    rows = [name for name in _SEVERITY_ROWS if any(name in steps[0]["scores"] for steps in shifts.values())]
    if not rows:
        return None
    figure = Figure(figsize=(1.2 + 1.65 * len(shifts), 0.6 + 1.25 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(shifts), sharex=True, sharey="row", squeeze=False)
    for axes, name in zip(grid, rows, strict=True):
        label, measure = _SEVERITY_ROWS[name]
        axes[0].set_ylabel(label, fontsize=9)
        for axis, steps in zip(axes, shifts.values(), strict=True):
            scores = [step["scores"].get(name, {}) for step in steps]
            value, low, high = (np.array([s.get(key) for s in scores], float) for key in ("value", "low", "high"))
            axis.plot(value, ".-", color=_COLOURS[measure])
            axis.fill_between(range(len(steps)), low, high, color=_COLOURS[measure], alpha=0.2, linewidth=0)
            axis.set_xticks(range(len(steps)))
            _tidy(axis)
        axes[0].set_ylim(0, 1.05 * (1 if name.endswith("flagged") else axes[0].get_ylim()[1]))
    for top, bottom, kind in zip(grid[0], grid[-1], shifts, strict=True):
        top.set_title(words(kind))
        bottom.set_xlabel("severity")
    return _svg(figure)


def _tidy(axis: Axes) -> None:
    axis.spines[["top", "right"]].set_visible(False)
    axis.tick_params(labelsize=8)
    axis.grid(alpha=0.25)


def _svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
