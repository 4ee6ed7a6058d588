"""`bnn evaluate --check`: all that can be found wrong with a suite without running the network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bnn_perception.checksum import checksum
from bnn_perception.datasets.truth import TruthReader
from bnn_perception.errors import FrameError, InputError
from bnn_perception.evaluation.gate import Baseline, Check
from bnn_perception.evaluation.run import suite_identity
from bnn_perception.evaluation.suite import Job, Limit, Settings, Suite
from bnn_perception.inference.loop import alarm_sources, load_model
from bnn_perception.model.manifest import Description
from bnn_perception.replay.drive import Clock


def check_suite(suite: Suite, jobs: Sequence[Job], settings: Settings, baseline: Baseline | None) -> Iterator[Check]:
    """Yield a line for each input, and one for each limit or baseline that cannot be used."""
    suite.check_classes(manifest := load_model(settings).description)
    offered, plain, read = defaultdict[str, set[str]](set), [job for job in jobs if job.severity is None], []
    for job in plain:
        try:
            line, facts = _read(job, manifest, settings, whole=baseline is not None)
            read.append((job, facts))
            yield Check(True, line)
        except InputError as error:
            yield Check(False, f"{job.name}: {error}")
        contents = job.contents
        given = {kind for kind in ("labels", "anomalies", "steering", "shifts") if getattr(contents, kind)}
        for group in contents.groups():
            for name in ("all", group.distribution, f"input:{job.name}", *(f"tag:{tag}" for tag in group.tags)):
                offered[name] |= given | {group.distribution}
    for limit in suite.limits:
        if cause := _obstacle(limit, offered, manifest, alarm_sources(settings, manifest)):
            yield Check(False, f"The limit on {limit.score} of {limit.group} cannot be computed: {cause}.")
    if baseline and len(read) == len(plain) and (cause := baseline.obstacle(suite_identity(read, settings))):
        yield Check(False, cause)


def _read(job: Job, manifest: Description, settings: Settings, *, whole: bool) -> tuple[str, dict[str, str]]:
    """Give a line about the input and, if the `whole` is read, its checksums.

    Otherwise frames are decoded only until each kind of truth has been read once.
    """
    contents, clock, counts = job.contents, Clock(), {"in": 0, "out": 0}
    with job.open(settings.msg_path) as source:
        camera, truths = source.camera(contents.topic), TruthReader(source, job, manifest)
        empty, tried, example, cause = list(contents.ranges), 0, None, "It has none within its ranges."
        for frame in job.frames(source):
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


def _obstacle(limit: Limit, offered: dict[str, set[str]], manifest: Description, sources: Sequence[str]) -> str:
    if limit.group not in offered:
        return "no frame belongs to that group"
    score, has = limit.score, offered[limit.group]
    needs = {
        "segmentation.": "labels",
        "risk.": "labels",
        "harm.": "labels",
        "steering.": "steering",
        "ood.pixel.": "anomalies",
        "ood.frame.": "out",
        "alarm.in.": "in",
        "alarm.out.": "out",
        "shifts.": "shifts",
    }
    for prefix, need in needs.items():
        if score.startswith(prefix) and need not in has:
            return f"none of its inputs has {f'`distribution: {need}`' if need in ('in', 'out') else f'`{need}`'}"
    if score.startswith("ood.frame.") and "in" not in offered:
        return "the suite has no frames in distribution"
    if score.startswith("shifts.") and (limit.group != "all" or not has & {"labels", "steering"}):
        return "shifts are scored on the whole suite, against `labels` or `steering`"
    of_risk = any(word in score for word in ("risk", "harm.", "doubled.", "expected_error"))
    if of_risk and score.startswith("shifts.") and "labels" not in has and "unnoticed" not in score:
        return "none of its inputs has `labels`"
    of_pixels = of_risk or any(w in score for w in ("segmentation", "softmax", "entropy", "information", "variation"))
    if (of_pixels and not manifest.segmentation) or ("steering" in score and not manifest.steering):
        return "the bundle lacks that head"
    is_of_alarm = score.startswith("alarm.")
    of_novelty = any(word in score for word in ("novelty", "flagged", "harm."))
    if not manifest.novelty and (not sources if is_of_alarm else of_novelty):
        return "the network has no feature layer and no calibration, and so no novelty"
    if is_of_alarm and ".by_" in score and score.partition(".by_")[2] not in sources:
        return "the alarm does not listen to that"
    if score.endswith(".coverage") and not manifest.valid_risk.frame.bound:
        return "the model claims no error bound"
    classes = [entry.name for entry in manifest.segmentation.classes] if manifest.segmentation else []
    if ".iou." in score and score.partition(".iou.")[2] not in classes:
        return "the bundle has no such class"
    return ""
