"""From episodes to counts, and to how well each measure foretold the crashes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bnn_perception.decision.planner import GAMMA, chernoff_bound
from bnn_perception.evaluation.metrics import ranking
from bnn_perception.evaluation.metrics.histogram import Histogram
from sim.closed_loop.episodes import HIGHWAY, Episode
from sim.protocol import PERIOD

HORIZONS = (1, 2, 3, 4, 5)
"""Seconds ahead."""
QUIET = 0.99
"""A measure warns above this quantile of its values on the highway."""
SHIFTED = "all shifts"
_STEPS = round(1 / PERIOD)


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    mean, aware, sampled = ([e for e in episodes if e.planner == name] for name in ("mean", "uncertainty", "sample"))
    twins = {(episode.condition, episode.seed): episode for episode in aware}
    groups = {name: [e for e in mean if e.condition == name] for name in dict.fromkeys(e.condition for e in mean)}
    groups |= {f"all {form}": [e for e in mean if e.condition.endswith(form)] for form in ("mild", "severe")}
    groups[SHIFTED] = [episode for episode in mean if episode.condition != HIGHWAY]
    limits = {
        name: float(np.quantile(np.concatenate([episode.measures[name] for episode in groups[HIGHWAY]]), QUIET))
        for name in mean[0].measures
    }
    foretold = {name: members for name, members in groups.items() if not name.startswith("all ")} | {"pooled": mean}
    return {
        "outcomes": {
            name: outcomes([(e, twins[e.condition, e.seed]) for e in members]) for name, members in groups.items()
        },
        "warnings": {
            name: {measure: warning(members, measure, limit) for measure, limit in limits.items()}
            for name, members in foretold.items()
            if any(episode.crashed for episode in members)
        },
        "safety": {
            name: safety([e for e in sampled if e.condition == name])
            for name in dict.fromkeys(e.condition for e in sampled)
        },
    }


def outcomes(pairs: Sequence[tuple[Episode, Episode]]) -> dict[str, Any]:
    """Each pair is the mean-only planner's episode, and then the other's."""

    def counts(episodes: list[Episode]) -> dict[str, float]:
        return {
            "collisions": sum(e.end == "collision" for e in episodes),
            "departures": sum(e.end == "departure" for e in episodes),
            "stops": sum(bool(e.first_stop) and not e.crashed for e in episodes),
            "finished": sum(e.got_through for e in episodes),
            "distance": sum(e.distance for e in episodes),
        }

    return {
        "episodes": len(pairs),
        "mean": counts([mean for mean, _ in pairs]),
        "uncertainty": counts([aware for _, aware in pairs]),
        "prevented": sum(mean.crashed and not aware.crashed for mean, aware in pairs),
        "caused": sum(aware.crashed and not mean.crashed for mean, aware in pairs),
        "needless_stops": sum(mean.got_through and bool(aware.first_stop) for mean, aware in pairs),
    }


def warning(episodes: Sequence[Episode], measure: str, limit: float) -> dict[str, Any]:
    """Frames count from the shift on. A frame is safe only if the next five seconds were seen to pass with no crash."""
    values = np.concatenate([episode.measures[measure][episode.shift_step :] for episode in episodes])
    left = np.concatenate([np.arange(episode.steps - episode.shift_step, 0, -1) for episode in episodes])
    crashes = np.concatenate([np.full(max(0, e.steps - e.shift_step), e.crashed) for e in episodes])
    safe, ranks = left > HORIZONS[-1] * _STEPS, np.unique(values, return_inverse=True)[1]

    def ahead(first: float, last: float) -> Histogram:
        return Histogram.of(ranks, safe, crashes & ~safe & (left >= first * _STEPS) & (left <= last * _STEPS))

    leads = [lead_time(episode.measures[measure], limit) for episode in episodes if episode.crashed]
    return {
        "auroc": ranking.detection(ahead(HORIZONS[0], HORIZONS[-1])).get("auroc"),
        "auroc_by_horizon": [ranking.detection(ahead(h - 0.5, h + 0.5)).get("auroc") for h in HORIZONS],
        "roc": ranking.detection_curves(ahead(HORIZONS[0], HORIZONS[-1])).get("roc"),
        "lead_times": leads,
        "warned_and_got_through": sum(e.got_through and max(e.measures[measure]) > limit for e in episodes),
    }


def lead_time(values: Sequence[float], limit: float) -> float:
    """Seconds from the start of the last warning to the crash, or 0 if that ended over a second before it."""
    above = np.flatnonzero(np.array(values) > limit)
    if not len(above) or len(values) - above[-1] > _STEPS:
        return 0.0
    starts = above[np.diff(above, prepend=-_STEPS - 1) > _STEPS]  # A gap of under a second does not end a warning.
    return round(float(len(values) - starts[-1]) * PERIOD, 1)


def safety(episodes: Sequence[Episode]) -> dict[str, float]:
    stayed = sum(not episode.crashed for episode in episodes)
    return {
        "episodes": len(episodes),
        "stayed": stayed,
        "probability": stayed / len(episodes),
        "error": chernoff_bound(len(episodes)),
        "confidence": 1 - GAMMA,
    }
