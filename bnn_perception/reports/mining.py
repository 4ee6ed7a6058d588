"""The contact sheet of `bnn mine`, as a page."""

from collections.abc import Sequence

from bnn_perception.evaluation.mining.picked import PickedFrame
from bnn_perception.reports.page import render_page


def render_sheet(model: str, frames: Sequence[PickedFrame]) -> str:
    return render_page("mine.html", model=model, frames=frames)
