"""Running jobs: the network over each frame of an input, into a shard."""

import dataclasses
import io
import itertools
import json
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from bnn_perception.cache import checksum
from bnn_perception.errors import BnnError, InputError
from bnn_perception.evaluation.shard import (
    INDEX,
    ROWS,
    TIMELINE,
    Blocks,
    Index,
    PicturedFrame,
    write_accumulator,
    write_pictures,
)
from bnn_perception.evaluation.shifts import Kind, shifted
from bnn_perception.evaluation.suite import FrameGroup, Job, Settings
from bnn_perception.inference.prediction import Result
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.metrics import ood
from bnn_perception.metrics.ood import Stretch
from bnn_perception.metrics.table import ALARM_SOURCES, Need
from bnn_perception.model.manifest import Description
from bnn_perception.progress import track
from bnn_perception.replay.drive import PICTURE_WIDTH, Drive, draw_pictures
from bnn_perception.replay.engine import Step
from bnn_perception.replay.table import FrameCsv
from bnn_perception.replay.timeline import draw_timelines, time_span
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.sources import Frame, Source, Topic
from bnn_perception.sources.source import Clock
from bnn_perception.tasks import TRUTH_COLUMNS, Tasks
from bnn_perception.tasks.task import Case, Family, FrameScores

SNAPSHOTS = 60
SHOWN = 3
"""The frames in each section of the gallery."""
_APART = 2.0
"""Seconds between two frames of one section, since neighbours are near copies."""


class Evaluator:
    """This is one model, which serves one job after another."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.loop = FrameLoop.load(settings, deterministic=True)

    def run(self, job: Job, target: Path, *, quiet: bool = False) -> None:
        """Write the job's shard to `target`."""
        with job.open(self._settings.msg_path) as source, ZipFile(target, "w", ZIP_DEFLATED) as archive:
            _Pass(job, source, self.loop, self._settings).write(archive, quiet=quiet)


class _Pass:
    def __init__(self, job: Job, source: Source, loop: FrameLoop, settings: Settings) -> None:
        self._job, self._source, self._loop, self._settings = job, source, loop, settings
        self._plain = job.severity is None
        manifest = loop.perception.manifest
        self._camera: Topic = source.camera(job.contents.topic, manifest.answers)
        self._truths = job.truths(source, manifest)
        self._scoring = Scoring(manifest, settings)
        self._sources = self._scoring.alarm_sources
        snapshots = SNAPSHOTS if self._plain else 0
        self._drive = Drive(
            name=job.name,
            topic=self._camera.name,
            tasks=loop.tasks,
            alarm_sources=self._sources,
            max_snapshots=snapshots,
        )
        self._gallery = Gallery(loop.tasks)
        self._blocks = Blocks(settings.block_seconds)
        loop.restart()
        self._alarm: bool | None = None
        """That of the frame before, if the loop has seen one."""
        self._stretch: tuple[Stretch, FrameGroup, float] | None = None
        self._gaps: deque[float] = deque(maxlen=9)

    def write(self, archive: ZipFile, *, quiet: bool) -> None:
        answers = self._loop.perception.manifest.answers
        frames = self._job.frames(self._source, answers)
        shown = frames if quiet else track(frames, self._job.label, self._job.expected(self._source, answers))
        rows = archive.open(ROWS, "w", force_zip64=True)
        with io.TextIOWrapper(rows, encoding="utf-8", errors="backslashreplace", newline="") as file:
            self._replay(shown, FrameCsv(file, ("distribution", *TRUTH_COLUMNS)))

        blocks = []
        for number, (block, accumulators) in enumerate(self._blocks):
            blocks.append(block)
            for family, accumulator in accumulators.items():
                write_accumulator(archive, number, family, accumulator)
        pictured_frames = self._gallery.pictured_frames()
        for shot in self._drive.snapshots():
            facts = {"fault": shot.row.ood_score or 0.0, "file": shot.row.file, "p_value": shot.row.ood_p_value}
            facts["flagged_by"] = shot.row.flagged_by.split()
            pictured_frames.append(
                (
                    PicturedFrame(section="timeline", time=shot.time, is_onset=shot.is_onset, **facts),
                    shot.pictures,
                )
            )
        for number, (_, pictures) in enumerate(pictured_frames):
            write_pictures(archive, number, pictures)
        if self._plain:
            out = [(part.start, part.stop) for part in self._job.contents.ranges if part.distribution == "out"]
            for width, svg in draw_timelines(self._drive, list(self._loop.tasks), marked=out).items():
                archive.writestr(TIMELINE + width, svg)
        index = Index(
            blocks=blocks,
            pictured_frames=[pictured for pictured, _ in pictured_frames],
            span=time_span(self._drive),
            backend=self._loop.perception.backend,
            facts=self._facts() if self._plain else {},
        )
        archive.writestr(INDEX, json.dumps(index.model_dump()))

    def _replay(self, frames: Iterable[Frame], table: FrameCsv) -> None:
        job, drive, example = self._job, self._drive, None
        for is_judged, run in itertools.groupby(self._placed(frames), key=lambda placed: placed[1] is not None):
            if not is_judged:
                for frame, _ in run:
                    self._advance(frame)
                    drive.add(Step(frame))
                self._end_stretch()
                self._loop.restart()
                self._alarm = None
                continue
            groups: deque[FrameGroup | None] = deque()
            for frame, result in self._loop.process_all(_noting(run, groups)):
                time, group = self._advance(frame), groups.popleft()
                if isinstance(result, BnnError):
                    drive.add(Step(frame, error=str(result)))
                elif group:
                    self._measure(example := frame, result, time, group, table)
        self._end_stretch()
        if example is None:
            span = f"It lasts {drive.clock.time:.1f} s: check the `ranges` and `every`."
            raise InputError(f"{job.name} has no usable frame. {next(iter(drive.rejections), span)}")
        if self._plain:
            self._truths.require_some(drive.frames, example)

    def _placed(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, FrameGroup | None]]:
        """Give each frame, shifted if the job is, with its group. A frame that this pass leaves out has none."""
        job, clock = self._job, Clock()
        every = job.contents.shifts.every if job.contents.shifts and not self._plain else 1
        for number, frame in enumerate(frames):
            group = job.contents.group(clock.advance(frame))
            if group is None or not (self._plain or (group.distribution == "in" and number % every == 0)):
                yield frame, None
            elif job.shift and job.severity:
                yield _shifted(frame, job.shift, job.severity, number), FrameGroup("out", group.tags)
            else:
                yield frame, group

    def _advance(self, frame: Frame) -> float:
        before, time = self._drive.clock.time, self._drive.clock.advance(frame)
        if time > before:
            self._gaps.append(time - before)
        return time

    def _measure(self, frame: Frame, result: Result, time: float, group: FrameGroup, table: FrameCsv) -> None:
        truth, out = self._truths.of(frame, result.rgb.shape), group.distribution == "out"
        found = self._scoring.frame(
            Case(
                result,
                truth,
                out,
                self._loop.perception.ignore,
                self._settings.large_error,
                self._settings.harmful_error,
            )
        )
        accumulators = {family: sums for family, sums in found.accumulators.items() if sums}
        # The median, so that a hole in the recording does not count as time without a false alarm.
        period = statistics.median(self._gaps or [0])
        if self._plain and self._sources:
            if self._stretch and self._stretch[1] != group:
                self._end_stretch()
            fresh = Stretch(out=out, was_up=bool(self._alarm), sources=self._sources, is_first=self._alarm is None)
            stretch = self._stretch[0] if self._stretch else fresh
            self._stretch, self._alarm = (stretch, group, time), result.alarm
            accumulators[f"alarm.{group.distribution}"] = stretch.accumulate(result, time=time, period=period)
        if self._plain:
            self._gallery.offer(result, found, time=time, file=frame.name)
        self._blocks.add(group, time, accumulators, frames=1, seconds=period)
        if row := self._drive.add(Step(frame, result), scored=found.columns):
            table.write(row, group.distribution, *map(found.columns.get, TRUTH_COLUMNS))

    def _end_stretch(self) -> None:
        if self._stretch:
            stretch, group, time = self._stretch
            self._blocks.add(group, time, {f"alarm.{group.distribution}": stretch.end()}, frames=0, seconds=0)
            self._stretch = None

    def _facts(self) -> dict[str, object]:
        drive = self._drive
        for part in self._job.contents.ranges:
            if not ((drive.times >= part.start) & (drive.times < part.stop)).any():
                raise InputError(
                    f"{drive.name} has no frame in the range from {part.start:g} s. It lasts {drive.clock.time:.1f} s."
                )
        if self._job.contents.rate and self._source.was_thinned and self._sources:
            self._source.warn(drive.thinning_warning(self._job.contents.rate))
        return {
            "topic": drive.topic,
            "sha256": checksum(self._source.files),
            "truth_sha256": checksum(self._truths.files),
            "duration": drive.clock.time,
            "frames": drive.frames,
            "frames_outside_ranges": drive.dropped,
            "frames_rejected": drive.rejections.total(),
            "frames_without_truth": self._truths.missing,
            "frames_without_bound": dict(drive.without_bound),
            "rejections": dict(drive.rejections),
            "states": dict(drive.states),
            "state_details": drive.state_details,
            "warnings": self._source.warnings,
        }


def _noting(placed: Iterable[tuple[Frame, FrameGroup | None]], groups: deque[FrameGroup | None]) -> Iterator[Frame]:
    for frame, group in placed:
        groups.append(group)
        yield frame


def _shifted(frame: Frame, kind: Kind, severity: int, number: int) -> Frame:
    return dataclasses.replace(frame, decode=lambda: shifted(frame.decode(), kind, severity, frame=number))


class Gallery:
    """This keeps the frames of one input that went worst."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._kept: dict[str, list[tuple[PicturedFrame, dict[str, bytes]]]] = defaultdict(list)

    def offer(self, result: Result, found: FrameScores, *, time: float, file: str) -> None:
        pictures, p_value = None, result.prediction.ood.p_value if self._tasks.manifest.novelty else None
        for section, fault in found.faults.items():
            kept = self._kept[section]
            near = [pictured for pictured, _ in kept if abs(pictured.time - time) < _APART]
            if any(pictured.fault >= fault for pictured in near) or (len(kept) == SHOWN and kept[-1][0].fault >= fault):
                continue
            pictures = pictures or self._draw(result, found)
            pictured = PicturedFrame(
                section=section, fault=fault, time=time, file=file, p_value=p_value, flagged_by=result.flagged_by
            )
            rivals = [(pictured, pictures), *(pair for pair in kept if pair[0] not in near)]
            self._kept[section] = sorted(rivals, key=lambda pair: -pair[0].fault)[:SHOWN]

    def pictured_frames(self) -> list[tuple[PicturedFrame, dict[str, bytes]]]:
        return [pair for kept in self._kept.values() for pair in kept]

    def _draw(self, result: Result, found: FrameScores) -> dict[str, bytes]:
        pictures = draw_pictures(result, self._tasks)
        if "mistakes" in found.pictures:
            pictures.pop("novelty", None)  # It makes room for them.
        return pictures | {name: to_jpeg(draw(width=PICTURE_WIDTH)) for name, draw in found.pictures.items()}


class Scoring:
    def __init__(self, manifest: Description, settings: Settings) -> None:
        self._tasks = Tasks(manifest)
        self.alarm_sources = self._tasks.alarm_sources(settings)
        self.offers = {need for task in self._tasks for need in task.offers()}
        self.offers |= {need for source in self.alarm_sources for need in (Need.ALARM, ALARM_SOURCES[source])}
        ranked, alarm = Family(ood.ood_scores, ood.ood_curves), Family(ood.alarm_scores, notes=ood.alarm_notes)
        self.families = {name: family for task in self._tasks for name, family in task.families().items()}
        self.families |= {"ood.frame": ranked, "ood.pixel": ranked, "alarm.in": alarm, "alarm.out": alarm}
        self.families["mean"] = Family(ood.mean_scores)

    def frame(self, case: Case) -> FrameScores:
        found = FrameScores(measures=dataclasses.asdict(means) if (means := case.result.prediction.means) else {})
        for task in self._tasks:
            task.score(case, found)
        found.accumulators["mean"] = ood.accumulate_means(found.measures | found.flags)
        found.accumulators["ood.frame"] = ood.accumulate_frame(found.measures, out=case.is_out)
        if case.truth.anomalies is not None:
            found.accumulators["ood.pixel"] = ood.accumulate_anomalies(found.maps, case.truth.anomalies)
        return found
