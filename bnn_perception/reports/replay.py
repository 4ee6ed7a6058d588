"""`report.html` of a replay."""

from collections.abc import Mapping, Sequence
from typing import Any

from bnn_perception.model.manifest import Description
from bnn_perception.replay import timeline
from bnn_perception.replay.drive import Drive
from bnn_perception.replay.film import Film
from bnn_perception.reports.page import render_page


def render_report(drives: Sequence[tuple[Drive, Film]], summary: Mapping[str, Any], manifest: Description) -> str:
    sections = [
        {
            "summary": entry,
            "film": film,
            "events": drive.events(),
            "timeline": timeline.draw_timelines(drive, manifest, shows_steering=film.shows_steering),
            "limit": drive.risk.limit if drive.risk else None,
            "span": timeline.time_span(drive),
        }
        for (drive, film), entry in zip(drives, summary["inputs"], strict=True)
    ]
    return render_page("replay.html", summary=summary, sections=sections, manifest=manifest)
