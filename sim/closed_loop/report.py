"""A summary as tables and plots."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sim.closed_loop.driver import BASELINE, PLANNERS
from sim.closed_loop.episodes import CORRIDOR_RISK, SAFETY_SECONDS
from sim.closed_loop.scores import HORIZONS

_ENDS = {"finished": "#4c9f70", "stops": "#e9c46a", "departures": "#e76f51", "collisions": "#9b2226"}


def tables(summary: dict[str, Any]) -> str:
    """Markdown."""
    heads = "collisions", "departures", "stops", "finished", "distance", "prevented", "needless_stops"
    rows: Iterable[Sequence[object]] = (
        [name, row[BASELINE]["episodes"], *(" / ".join(f"{row[each][key]:.0f}" for each in PLANNERS) for key in heads)]
        for name, row in summary["outcomes"].items()
    )
    parts = [
        f"Each cell is {' / '.join(PLANNERS)}. Distance is in metres.",
        _table(["", "episodes", *heads[:-2], "crashes prevented", "needless stops"], rows),
    ]
    if warnings := summary["warnings"]:
        parts += [
            "A crash 1 to 5 s ahead: AUROC, and the median lead time.",
            _table(
                ["", *warnings],
                ([name, *(_warning(group[name]) for group in warnings.values())] for name in warnings["pooled"]),
            ),
            "AUROC by the seconds before a crash, pooled.",
            _table(
                ["", *(f"{seconds} s" for seconds in HORIZONS)],
                (
                    [name, *("" if auroc is None else f"{auroc:.2f}" for auroc in scores["auroc_by_horizon"])]
                    for name, scores in warnings["pooled"].items()
                ),
            ),
        ]
    if safety := summary["safety"]:
        rows = (
            [name, f"{row['stayed']} of {row['episodes']}", f"{row['probability']:.2f} ± {row['error']:.2f}"]
            for name, row in safety.items()
        )
        parts += [
            f"One posterior sample steers for {SAFETY_SECONDS:g} s.",
            _table(["", "stayed on the road", "probability, with 95% confidence"], rows),
        ]
    return "\n\n".join(parts) + "\n"


def _warning(scores: dict[str, Any]) -> str:
    auroc = "no safe frames" if scores["auroc"] is None else f"{scores['auroc']:.2f}"
    return f"{auroc}, {statistics.median(scores['lead_times']):.1f} s"


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heads, ["---"] * len(heads), *rows))


def plot(summary: dict[str, Any], target: Path) -> None:
    figure = Figure(figsize=(13, 10.5), layout="constrained")
    axes = figure.subplot_mosaic(
        [list(PLANNERS), ["roc", "horizon", "lead"], ["safety", ".", "."]], height_ratios=[3, 3, 1.5]
    )
    rows = {name: row for name, row in summary["outcomes"].items() if not name.startswith("all ")}
    for planner in PLANNERS:
        start = np.zeros(len(rows))
        for end, colour in _ENDS.items():
            counts = [row[planner][end] for row in rows.values()]
            axes[planner].barh(list(rows), counts, left=start, color=colour, label=end)
            start += counts
        axes[planner].set(title=planner.capitalize(), xlabel="episodes", ylim=(len(rows) - 0.5, -0.5))
        axes[planner].tick_params(labelleft=planner == BASELINE)
    axes[BASELINE].legend(frameon=False, loc="lower right", fontsize=9, handlelength=1, borderaxespad=0)
    safety = summary["safety"].values()
    chances, errors = ([row[key] for row in safety] for key in ("probability", "error"))
    axes["safety"].errorbar(list(summary["safety"]), chances, errors, fmt="o", capsize=4)
    axes["safety"].set(title=f"One sample stays on the road for {SAFETY_SECONDS:g} s", ylim=(0, 1.02), xmargin=0.25)
    _plot_warnings(summary["warnings"].get("pooled", {}), axes["roc"], axes["horizon"], axes["lead"])
    figure.savefig(target, dpi=80)


def _plot_warnings(measures: dict[str, Any], roc: Axes, horizon: Axes, lead: Axes) -> None:
    for row, (name, scores) in enumerate(measures.items()):
        colour = "k" if name == CORRIDOR_RISK else f"C{row}"
        if scores["roc"]:
            roc.plot(scores["roc"]["x"], scores["roc"]["y"], color=colour)
        horizon.plot(HORIZONS, np.array(scores["auroc_by_horizon"], float), "o-", color=colour)
        lead.scatter(scores["lead_times"], [name] * len(scores["lead_times"]), color=colour, alpha=0.5)
    roc.plot([0, 1], [0, 1], "k:")
    horizon.axhline(0.5, color="k", linestyle=":")
    roc.set(title="A crash in 1 to 5 s, pooled", xlabel="false-positive rate", ylabel="true-positive rate")
    horizon.set(title="AUROC by horizon", xlabel="seconds before the crash", ylim=(0, 1), xticks=HORIZONS)
    lead.set(title="Warning before each crash", xlabel="seconds")
    lead.invert_yaxis()
