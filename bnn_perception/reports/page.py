"""Filling the templates of the reports and the contact sheet: single HTML files that need no network."""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from bnn_perception.evaluation.mining.picked import PickedFrame
from bnn_perception.model.manifest import Description
from bnn_perception.replay import timeline, wording
from bnn_perception.replay.drive import Drive
from bnn_perception.replay.film import Film
from bnn_perception.tasks import Tasks

_TERMS = {
    "in distribution": "ordinary footage, as the suite marks it. The monitor should be quiet unless the network errs",
    "out of distribution": "footage that the suite marks as unlike the ordinary. The monitor should flag it",
    "shift": "fog, darkness, noise or the like, drawn onto recorded frames at five severities. It is not real weather",
    "samples": "the networks that are drawn at random for a frame. Their disagreement is the model's doubt",
    "one pass": "the same network, run once without sampling",
    "oracle": "the best that any measure could do, by knowing which pixels are wrong",
    "AUROC": "the chance that a case which is sought ranks above one which is not. 0.5 is guessing, and 1 is perfect",
    "AP": "average precision: how much of what a measure picks out is what was sought, averaged over all thresholds",
    "FPR95": "the share of ordinary cases that are also picked out, at the threshold that finds 95% of those sought",
    "AUSE": "how much worse than a perfect ranking the measure is at putting the wrong pixels first. 0 is perfect",
    "ECE": "expected calibration error: the mean gap between the confidence that is stated and the share that is right",
    "AUCE": "the mean gap between the level of an interval and the share of true angles inside it",
    "PAvPU": "the share of small patches that are right and certain, or wrong and uncertain",
    "mIoU": "the mean of the classes' IoU, which is the overlap of predicted and true pixels as a share of their union",
    "IoU": "the overlap of a class's predicted and true pixels, as a share of their union",
    "RMSE": "the root of the mean squared error of the front-wheel angle",
    "Brier": "the squared gap between the probabilities and the truth. 0 is perfect",
    "log predictive probability": "the mean logarithm of the probability that was given to the truth",
    "precision": "the share of the cases picked out that are what was sought",
    "recall": "the share of the cases sought that are picked out",
    "nat": "the unit of entropy. An even choice between two classes has 0.69 nat",
    "entropy": "all the uncertainty of a prediction",
    "mutual information": "the part of the entropy that comes from the sampled networks disagreeing",
    "variation ratio": "the share of sampled networks that vote against the commonest class",
    "epistemic": "from the sampled networks disagreeing, which more training data would reduce",
    "aleatoric": "from noise, which more training data would not reduce",
    "novelty": "the distance of a frame's features from the familiar ones",
    "expected error": "the share of a frame's pixels that the model expects to have wrong",
    "error probability": "the chance that a pixel's published label is wrong",
    "softmax": "1 less the top probability of one ordinary pass, which is the usual measure of doubt without sampling",
    "p": "the share of familiar frames that were at least as novel as this one",
    "flagged": "said of a frame whose novelty, expected error or missed area is past its limit",
    "alarm": "it rises on a run of mostly flagged frames, or a flagged first frame, and clears after a quiet moment",
}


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
    environment.globals["tasks_of"] = Tasks
    return environment.get_template(template).render(axes=timeline.AXES, **content)


def _figure(value: float) -> str:
    """Three decimals, or three digits where those would say too little or too much."""
    if abs(value) >= 100:
        return f"{value:.0f}"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 10 else f"{value:.3g}"


def terms_in(text: str) -> dict[str, str]:
    """Give the meaning of each term that occurs in the text. Tags are not text."""
    text = re.sub(r"<[^>]*>", " ", text)
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if re.search(rf"(?<![\w'/.-]){term}(?![\w/])", text, re.IGNORECASE if len(term) > 4 else 0)
    }


def render_sheet(model: str, frames: Sequence[PickedFrame]) -> str:
    return render_page("mine.html", model=model, frames=frames)


def render_report(drives: Sequence[tuple[Drive, Film]], summary: Mapping[str, Any], manifest: Description) -> str:
    sections = [
        {
            "summary": entry,
            "film": film,
            "events": drive.events(),
            "timeline": timeline.draw_timelines(drive, list(film.tasks)),
            "limit": drive.risk.limit if drive.risk else None,
            "span": timeline.time_span(drive),
        }
        for (drive, film), entry in zip(drives, summary["inputs"], strict=True)
    ]
    return render_page("replay.html", summary=summary, sections=sections, manifest=manifest)
