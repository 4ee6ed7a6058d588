"""`bnn evaluate --check`: all that can be found wrong with a suite without running the network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bnn_perception.cache import checksum
from bnn_perception.errors import FrameError, InputError
from bnn_perception.evaluation.evaluator import Scoring
from bnn_perception.evaluation.gate import Baseline, Check
from bnn_perception.evaluation.run import suite_identity
from bnn_perception.evaluation.suite import Job, Limit, Settings, Suite
from bnn_perception.metrics.table import Need, metric
from bnn_perception.model.manifest import Description
from bnn_perception.runtime.loop import load_model
from bnn_perception.sources.source import Clock

_KEYS = {"labels": Need.LABELS, "anomalies": Need.ANOMALIES, "steering": Need.ANGLES, "shifts": Need.SHIFTS}


def check_suite(suite: Suite, jobs: Sequence[Job], settings: Settings, baseline: Baseline | None) -> Iterator[Check]:
    """Yield a line for each input, and one for each limit or baseline that cannot be used."""
    suite.check_model(manifest := load_model(settings).description)
    plain, read = [job for job in jobs if job.severity is None], []
    for job in plain:
        try:
            line, facts = _read(job, manifest, settings, whole=baseline is not None)
            read.append((job, facts))
            yield Check(True, line)
        except InputError as error:
            yield Check(False, f"{job.name}: {error}")
    offered = _offers(plain, Scoring(manifest, settings).offers)
    for limit in suite.limits:
        if cause := _obstacle(limit, offered, manifest.class_names):
            yield Check(False, f"The limit on {limit.score} of {limit.group} cannot be computed: {cause}.")
    if baseline and len(read) == len(plain) and (cause := baseline.obstacle(suite_identity(read, settings))):
        yield Check(False, cause)


def _read(job: Job, manifest: Description, settings: Settings, *, whole: bool) -> tuple[str, dict[str, str]]:
    """Give a line about the input and, if the `whole` is read, its checksums.

    Otherwise frames are decoded only until each kind of truth has been read once.
    """
    contents, clock, counts = job.contents, Clock(), {"in": 0, "out": 0}
    with job.open(settings.msg_path) as source:
        camera, truths = source.camera(contents.topic, manifest.answers), job.truths(source, manifest)
        empty, tried, example, cause = list(contents.ranges), 0, None, "It has none within its ranges."
        for frame in job.frames(source, manifest.answers):
            if group := contents.group(time := clock.advance(frame)):
                counts[group.distribution] += 1
                empty = [part for part in empty if not part.start <= time < part.stop]
                if whole or tried == 0 or tried in truths.missing.values():
                    try:
                        shape = frame.decode().shape
                    except FrameError as error:
                        cause = str(error)
                    else:
                        truths.of(frame, shape)
                        tried, example = tried + 1, frame
        if empty:
            raise InputError(f"It has no frame in the range from {empty[0].start:g} s. It lasts {clock.time:.1f} s.")
        if example is None:
            raise InputError(f"It has no usable frame. {cause}")
        truths.require_some(tried, example)
    truth = f", with {' and '.join(truths.missing)}" if truths.missing else ""
    line = f"{job.name}: {counts['in']} frames in distribution and {counts['out']} out, on {camera.name}{truth}."
    facts = {"sha256": checksum(source.files), "truth_sha256": checksum(truths.files)} if whole else {}
    return " ".join([line, *source.warnings]), facts


def _offers(jobs: Sequence[Job], of_model: set[Need]) -> dict[str, set[Need]]:
    """Give the needs that are met in each group."""
    offered: dict[str, set[Need]] = defaultdict(of_model.copy)
    for job in jobs:
        given = {need for key, need in _KEYS.items() if getattr(job.contents, key)}
        for group in job.contents.groups():
            for name in group.names(job.name):
                offered[name] |= given | {Need.IN if group.distribution == "in" else Need.OUT}
    if offered["all"] & {Need.LABELS, Need.ANGLES}:
        offered["all"].add(Need.ACCURACY_OF_ALL)
    return {name: needs | {Need.IN_ANYWHERE} if "in" in offered else needs for name, needs in offered.items()}


def _obstacle(limit: Limit, offered: dict[str, set[Need]], classes: Sequence[str]) -> str:
    if limit.group not in offered:
        return "no frame belongs to that group"
    limited = metric(limit.score)
    if lacking := [need for need in limited.needs if need not in offered[limit.group]]:
        return lacking[0].value
    return "the bundle has no such class" if limited.of_class and limited.of_class not in classes else ""
