"""`report.html` of a replay."""

from collections.abc import Mapping, Sequence
from typing import Any

from bnn_perception.model.manifest import Description
from bnn_perception.replay import timeline
from bnn_perception.replay.drive import Drive
from bnn_perception.reports.page import render_page


def render_report(drives: Sequence[Drive], summary: Mapping[str, Any], manifest: Description) -> str:
    sections = [
        {
            "summary": entry,
            "snapshots": drive.snapshots(),
            "strangest": drive.strangest,
            "timeline": timeline.draw_timelines(drive, manifest),
            "limit": drive.risk.limit if drive.risk else None,
            "span": timeline.time_span(drive),
        }
        for drive, entry in zip(drives, summary["inputs"], strict=True)
    ]
    return render_page("replay.html", summary=summary, sections=sections, manifest=manifest)
