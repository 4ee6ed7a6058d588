"""Replay drives through an engine, and write the table, the summary, the report and the recording."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from bnn_perception import __version__
from bnn_perception.answers import AnswerTopic
from bnn_perception.datasets.description import Input
from bnn_perception.errors import InputError
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.model.manifest import Description
from bnn_perception.progress import track
from bnn_perception.replay.drive import Drive
from bnn_perception.replay.engine import Engine
from bnn_perception.replay.film import EVENLY_SPACED, Film
from bnn_perception.replay.recording import open_recording
from bnn_perception.replay.stack import StackOptions, StackReplay
from bnn_perception.replay.table import DecisionCsv, FrameCsv, ObjectCsv
from bnn_perception.sources import Frame, Source
from bnn_perception.staging import Outputs, new_files
from bnn_perception.tasks import Tasks

SUMMARY_VERSION = 1


def replay(
    inputs: Sequence[tuple[Input, Source]],
    make_engine: Callable[[], Engine],
    out: Path,
    *,
    parameters: LoopParameters,
    settings: Mapping[str, Any],
    render_report: Callable[[Sequence[tuple[Drive, Film]], Mapping[str, Any], Description], str],
    answers: AnswerTopic | None = None,
    record: bool = False,
    overwrite: bool = False,
    stack: StackOptions | None = None,
) -> dict[str, Any]:
    """Write the results into `out`, whole or not at all, and return the summary.

    `parameters` are those that the engine runs with. They are noted in the summary, with any other `settings`.
    """
    names = [name for name, wanted in (("recording", record), ("decisions.csv", stack)) if wanted]
    outputs = Outputs("replay", [*names, "frames.csv", "objects.csv", "report.html", "summary.json"], _unrecorded)
    read = [path for _, source in inputs for path in (source.path, *source.files)]
    cameras = [source.camera(each.contents.topic, answers) for each, source in inputs]
    if stack and answers and answers.kind != "mask":
        raise InputError(f"--stack needs a mask of the drivable ground, and this bundle listens to {answers.kind}.")
    stacks = [
        StackReplay(source, topic, stack) if stack else None for (_, source), topic in zip(inputs, cameras, strict=True)
    ]
    with new_files(out, outputs, inputs=read, overwrite=overwrite) as folder:
        engine, drives = make_engine(), []
        sources = (tasks := Tasks(engine.manifest)).alarm_sources(parameters)
        if stack:
            stack.check(engine.manifest)
        with ExitStack() as files:

            def new_csv(name: str) -> TextIO:
                return files.enter_context(
                    (folder / name).open("w", encoding="utf-8", errors="backslashreplace", newline="")
                )

            run = _Run(
                engine,
                FrameCsv(new_csv("frames.csv")),
                ObjectCsv(new_csv("objects.csv")) if engine.has_objects else None,
                DecisionCsv(new_csv("decisions.csv")) if stack else None,
            )
            for number, ((each, source), topic, stages) in enumerate(zip(inputs, cameras, stacks, strict=True), 1):
                drive = Drive(name=str(source.path), topic=topic.name, tasks=tasks, alarm_sources=sources)
                total, evenly = each.expected(source, answers), max(1, EVENLY_SPACED // len(cameras))
                shows_steering = not stack or stack.planner.path_from == "steering"
                film = Film(engine, evenly=evenly, total=total, shows_steering=shows_steering)
                bag = folder / "recording" / (str(number) if len(cameras) > 1 else "")
                run.replay(each.frames(source, answers), drive, film, stages, bag if record else None, total)
                drive.warnings = source.warnings
                if (rate := each.contents.rate) and source.was_thinned and sources:
                    source.warn(drive.thinning_warning(rate))
                drives.append((drive, film))
        noted = {**parameters.model_dump(include=set(LoopParameters.model_fields)), **settings}
        noted |= {"samples": drives[0][0].samples, **inputs[0][0].contents.model_dump(include={"rate", "limit"})}
        summary = _summary([drive for drive, _ in drives], engine, noted)
        report = render_report(drives, summary, engine.manifest)
        (folder / "report.html").write_text(report, encoding="utf-8", errors="backslashreplace")
        (folder / "summary.json").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    return summary


def _unrecorded(out: Path) -> list[str]:
    summary = json.loads((out / "summary.json").read_bytes())
    if not {"format_version", "bundle", "frames_dropped"} <= set(summary):
        return []
    drives = summary["inputs"]
    names = ["frames.csv", "report.html", "summary.json"]
    if any(drive.get("stack") for drive in drives):
        names.append("decisions.csv")
    for bag in ["recording"] if len(drives) == 1 else [f"recording/{n + 1}" for n in range(len(drives))]:
        names += [f"{bag}/metadata.yaml", f"{bag}/{Path(bag).name}.mcap"]
    return names


@dataclass(frozen=True)
class _Run:
    engine: Engine
    table: FrameCsv
    objects: ObjectCsv | None
    decisions: DecisionCsv | None

    def replay(
        self,
        frames: Iterable[Frame],
        drive: Drive,
        film: Film,
        stack: StackReplay | None,
        bag: Path | None,
        total: int | None,
    ) -> None:
        with closing(film), ExitStack() as resources:
            recording = resources.enter_context(open_recording(bag)) if bag else None
            steps = resources.enter_context(closing(self.engine.run(frames, record=bag is not None)))
            for step in track(steps, Path(drive.name).name, total):
                planned = stack.add(step, self.engine.manifest, record=bag is not None) if stack else None
                if row := drive.add(step, planned.decision if planned else None):
                    self.table.write(row)
                if row and step.result and self.objects:
                    self.objects.write(row, step.result.prediction.objects)
                film.add(drive.clock.time, step, row, planned)
                if planned and self.decisions:
                    self.decisions.write(step.frame.stamp_ns, planned.decision, drive.name, drive.clock.time)
                if recording:
                    recording.write(step.frame.time_ns, [*step.messages, *(planned.messages if planned else ())])
        if not drive.frames:
            cause = next(iter(drive.rejections), "No message could be read; it may be damaged.")
            raise InputError(f"{drive.name} has no usable frame on {drive.topic}. {cause}")
        drive.stack = stack.summary() if stack else None


def _summary(drives: Sequence[Drive], engine: Engine, settings: Mapping[str, Any]) -> dict[str, Any]:
    manifest, inputs = engine.manifest, [drive.summary() for drive in drives]
    return {
        "format_version": SUMMARY_VERSION,
        "version": __version__,
        "bundle": {
            "name": manifest.name,
            "sha256": manifest.sha256,
            "trunk": manifest.trunk.name if manifest.trunk else None,
            "false_alarm_rate": manifest.novelty.false_alarm_rate if manifest.novelty else None,
        },
        "settings": dict(settings),
        "alarm_sources": list(drives[0].alarm_sources),
        "backend": engine.backend,
        "fallbacks": list(engine.fallbacks),
        **{count: sum(entry[count] for entry in inputs) for count in ("frames", "frames_dropped", "frames_rejected")},
        "inputs": inputs,
    }
