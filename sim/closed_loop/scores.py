"""From episodes to counts, and to how well each measure foretold the crashes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bnn_perception.decision.planner import GAMMA, chernoff_bound
from bnn_perception.metrics import ranking
from bnn_perception.metrics.histogram import Histogram
from sim.closed_loop.driver import BASELINE, PLANNERS
from sim.closed_loop.episodes import HIGHWAY, Episode
from sim.protocol import PERIOD

HORIZONS = (1, 2, 3, 4, 5)
"""Seconds ahead."""
QUIET = 0.99
"""A measure warns above this quantile of its values on the highway."""
SHIFTED = "all shifts"
_STEPS = round(1 / PERIOD)


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    baseline, sampled = ([e for e in episodes if e.planner == name] for name in (BASELINE, "sample"))
    twins = {(episode.planner, episode.condition, episode.seed): episode for episode in episodes}
    conditions = dict.fromkeys(episode.condition for episode in baseline)
    groups = {name: [e for e in baseline if e.condition == name] for name in conditions}
    groups |= {f"all {form}": [e for e in baseline if e.condition.endswith(form)] for form in ("mild", "severe")}
    groups[SHIFTED] = [episode for episode in baseline if episode.condition != HIGHWAY]
    limits = {
        name: float(np.quantile(np.concatenate([episode.measures[name] for episode in groups[HIGHWAY]]), QUIET))
        for name in baseline[0].measures
    }
    foretold = {name: members for name, members in groups.items() if not name.startswith("all ")} | {"pooled": baseline}
    return {
        "outcomes": {
            name: {
                planner: outcomes([(e, twins[planner, e.condition, e.seed]) for e in members]) for planner in PLANNERS
            }
            for name, members in groups.items()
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


def outcomes(pairs: Sequence[tuple[Episode, Episode]]) -> dict[str, float]:
    """Count how a planner did. Each pair is the baseline's episode, and then that planner's."""
    episodes = [episode for _, episode in pairs]
    return {
        "episodes": len(pairs),
        "collisions": sum(e.end == "collision" for e in episodes),
        "departures": sum(e.end == "departure" for e in episodes),
        "stops": sum(bool(e.first_stop) and not e.crashed for e in episodes),
        "finished": sum(e.got_through for e in episodes),
        "distance": sum(e.distance for e in episodes),
        "prevented": sum(baseline.crashed and not e.crashed for baseline, e in pairs),
        "caused": sum(e.crashed and not baseline.crashed for baseline, e in pairs),
        "needless_stops": sum(baseline.got_through and bool(e.first_stop) for baseline, e in pairs),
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
