"""Filling the templates of the reports: single HTML files that need no network."""

import base64
import math

import jinja2

from bnn_perception.replay import timeline, wording
from bnn_perception.reports.terms import terms_in


def render_page(template: str, **content: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["degrees"] = math.degrees
    environment.filters["percent"] = wording.percent
    environment.filters["figure"] = _figure
    environment.globals |= {"terms_in": terms_in, "wording": wording, "narrow": "screen and (max-width: 760px)"}
    return environment.get_template(template).render(axes=timeline.AXES, **content)


def _figure(value: float) -> str:
    """Three decimals, or three digits where those would say too little or too much."""
    if abs(value) >= 100:
        return f"{value:.0f}"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 10 else f"{value:.3g}"
