"""What flagged a drive's frames, and where no bound is claimed, in the same words on the console and in reports."""

from collections.abc import Iterable, Mapping
from typing import Any

from bnn_perception.ood.risk import HARM_CASES


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def by(sources: Iterable[str], joint: str = "and") -> str:
    """Return, for example, "by novelty and by expected error"."""
    return f" {joint} ".join(f"by {source.replace('_', ' ')}" for source in sources)


def flags(drive: Mapping[str, Any]) -> str:
    """`drive` is an input's entry in a replay's summary. A flag that the alarm does not listen to is told of too."""
    if not (shares := drive["flagged_by"]):
        return "There is no alarm: the model has neither novelty nor a limit on expected error that it listens to."
    parts = " and ".join(f"{percent(share)} {by([source])}" for source, share in shares.items())
    text = f"Flagged: {percent(drive['flagged_share'])}, with {parts}." if len(shares) > 1 else f"Flagged: {parts}."
    for place, source in enumerate(("novelty", "expected_error")):
        frames = sum(drive["harm"][case] for flagged, case in HARM_CASES.items() if flagged[place] and drive["harm"])
        if frames and source not in shares:
            text += f" {percent(frames / drive['frames']).capitalize()} would be flagged {by([source])}, "
            text += "but `alarm_on` leaves that out."
    return text


def withheld_bounds(reasons: Mapping[str, int], frames: int) -> list[str]:
    return [f"No error bound is claimed on {count} of {frames} frames. {reason}" for reason, count in reasons.items()]


def objects(counts: Mapping[str, int]) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
    return f"Objects reported, counting each in every frame: {kinds}. objects.csv lists them."
