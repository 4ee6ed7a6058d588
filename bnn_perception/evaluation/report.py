"""`report.html`: one file that needs no network."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from bnn_perception.evaluation import timeline
from bnn_perception.evaluation.drive import Drive
from bnn_perception.network.manifest import Manifest


def render_report(drives: Sequence[Drive], summary: Mapping[str, Any], manifest: Manifest) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["degrees"] = math.degrees
    environment.filters["percent"] = lambda share: f"{share:.0%}" if share == 0 or share >= 0.01 else "under 1%"
    sections = [
        {
            "summary": entry,
            "snapshots": drive.snapshots(),
            "strangest": drive.strangest,
            "timeline": timeline.draw_timeline(drive, manifest),
            "span": timeline.time_span(drive),
        }
        for drive, entry in zip(drives, summary["inputs"], strict=True)
    ]
    return environment.get_template("replay.html").render(
        summary=summary, sections=sections, manifest=manifest, axis=(timeline.LEFT, timeline.RIGHT)
    )
