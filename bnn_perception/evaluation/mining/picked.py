"""The folder that goes to the people who label: pictures, pre-labels, a table, a contact sheet and the tools' files."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngInfo

from bnn_perception.datasets import cvat, label_studio
from bnn_perception.datasets.entries import PICKED
from bnn_perception.errors import InputError
from bnn_perception.evaluation.mining.candidates import MiningJob, Pick, has_true_times
from bnn_perception.evaluation.mining.configs import NextConfig
from bnn_perception.inference.prediction import Result
from bnn_perception.messages import legend
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.messages.overlays import fit_width
from bnn_perception.model.manifest import Description
from bnn_perception.progress import track
from bnn_perception.replay.table import Csv
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.sources import Frame
from bnn_perception.sources.folder import ANSWERS, save_answer
from bnn_perception.sources.images import Rgb
from bnn_perception.staging import Outputs
from bnn_perception.tasks import Tasks

SHEET, PAGE = "contact_sheet.jpg", "contact_sheet.html"
_TILE, _COLUMNS = (240, 180), 6
_MOST_PICTURED, _PICTURE_WIDTH = 600, 480
_MAPS = ("error_probability", "objects", "novelty")
"""The first of these that a model has shows where it is likely to be wrong."""


@dataclass(frozen=True)
class PickedFrame:
    rank: int
    input: str
    file: str
    stamp_ns: int
    seconds: float | None
    """Since its input's first frame, if the input has a clock."""
    score: float
    reason: str
    image: str
    """Its path within the folder."""
    pictures: dict[str, bytes]
    """JPEGs, by what they show."""


RenderPage = Callable[[str, Sequence[PickedFrame]], str]
"""It takes the model's name and the frames."""


def outputs_of(config: NextConfig | None) -> Outputs:
    for_labelling = ["model_labelled", "cvat", "label_studio", config.name] if config else []
    return Outputs("mine", ["images", ANSWERS, *for_labelling, SHEET, PAGE, PICKED], _unrecorded)


def _unrecorded(out: Path) -> list[str]:
    """People correct masks in place, and a copy hides that from a file's time. So each is compared with CVAT's."""
    with (out / PICKED).open(encoding="utf-8", newline="") as file:
        images = [row["image"] for row in csv.DictReader(file)]
    names = [*images, SHEET, PAGE, PICKED]
    with suppress(OSError, KeyError, BadZipFile), ZipFile(out / "cvat/model_labelled.zip") as archive:
        names += ["train.yaml", "cvat/labels.json", "cvat/model_labelled.zip"]
        names += ["label_studio/labeling_config.xml", "label_studio/tasks.json"]
        for name in (Path(image).name for image in images):
            with PIL.Image.open(out / "model_labelled" / name) as mask:
                written = PIL.Image.open(archive.open(f"SegmentationClass/{name}"))
                if np.array_equal(np.asarray(mask.convert("RGB")), np.asarray(written)):
                    names.append(f"model_labelled/{name}")
    return names


def write_picked(
    picks: Sequence[Pick], jobs: Sequence[MiningJob], loop: FrameLoop, folder: Path, render: RenderPage | None
) -> None:
    manifest, tasks, frames, tiles = loop.perception.manifest, loop.tasks, [], {}
    (folder / "images").mkdir()
    with ExitStack() as files:
        write_mask = None
        for pick, job, frame, seconds in track(_frames(picks, jobs, manifest), "picked frames", len(picks)):
            # The rank comes first, so that names are distinct and sort by worth.
            origin = frame.key if frame.name else f"{job.path.stem}_{frame.key}"
            name = f"{pick.rank:04}_{re.sub(r'[^A-Za-z0-9_-]', '_', origin)[-80:]}"
            result, image, pictures = loop.process(frame), f"images/{name}.png", {}
            PIL.Image.fromarray(result.rgb).save(folder / image, compress_level=3)
            if (labels := tasks.shown[0].pre_label(result.prediction)) is not None:
                write_mask = write_mask or files.enter_context(_writing_masks(folder, manifest))
                write_mask(name, labels)
                if frame.answer:
                    save_answer(folder / image, np.asarray(frame.answer()))
            if pick.rank <= _MOST_PICTURED:
                tiles[pick.rank], pictures = _tile(pick, result.rgb), _pictures(result, tasks)
            source, reason = (job.name, frame.name, frame.stamp_ns, seconds), _reason(pick, result, tasks)
            frames.append(PickedFrame(pick.rank, *source, pick.candidate.score, reason, image, pictures))
    frames.sort(key=lambda each: each.rank)
    (folder / SHEET).write_bytes(to_jpeg(_sheet(tiles), quality=85))
    if render:
        (folder / PAGE).write_text(render(manifest.name, frames), encoding="utf-8", errors="backslashreplace")
    with (folder / PICKED).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = Csv(file, columns := ["input", "stamp_ns", "file", "score", "reason", "image"])
        for each in frames:
            table.row(*(getattr(each, column) for column in columns))


@contextmanager
def _writing_masks(folder: Path, manifest: Description) -> Iterator[Callable[[str, NDArray[np.uint8]], None]]:
    """What is yielded takes a picture's name and its class indices."""
    classes, maker = manifest.classes, f"model-labelled by {manifest.name}"
    (folder / "model_labelled").mkdir()
    with (
        cvat.writing(folder / "cvat", classes) as for_cvat,
        label_studio.writing(folder / "label_studio", classes, maker) as for_label_studio,
    ):

        def write(name: str, labels: NDArray[np.uint8]) -> None:
            mask, note = PIL.Image.fromarray(labels), PngInfo()
            mask.putpalette([part for entry in classes for part in entry.colour])
            note.add_itxt("Comment", maker)
            mask.save(folder / "model_labelled" / f"{name}.png", pnginfo=note, bits=8)
            for_cvat(name, labels)
            for_label_studio(name, labels)

        yield write


def _frames(
    picks: Sequence[Pick], jobs: Sequence[MiningJob], manifest: Description
) -> Iterator[tuple[Pick, MiningJob, Frame, float | None]]:
    """Read the picked frames again, each with its seconds into its input."""
    for job in jobs:
        if not (wanted := {each.candidate.number: each for each in picks if each.candidate.input == job.number}):
            continue
        with job.open(job.msg_path) as source:
            start_ns, is_timed = 0, has_true_times(source)
            for number, frame in enumerate(itertools.islice(job.frames(source, manifest.answers), max(wanted) + 1)):
                start_ns = start_ns if number else frame.time_ns
                if pick := wanted.pop(number, None):
                    yield pick, job, frame, (frame.time_ns - start_ns) / 1e9 if is_timed else None
        if wanted:
            raise InputError(f"{job.name} has changed since it was mined. Run the command again.")


def _pictures(result: Result, tasks: Tasks) -> dict[str, bytes]:
    pictures = {"frame": fit_width(result.rgb, _PICTURE_WIDTH)}
    if name := next((name for name in _MAPS if name in tasks.overlays), None):
        # The frames are not a drive, so the alarm means nothing here.
        pictures[name] = tasks.draw(name, replace(result, alarm=False), width=_PICTURE_WIDTH)
    return {name.replace("_", " "): to_jpeg(picture, quality=75) for name, picture in pictures.items()}


def _tile(pick: Pick, rgb: Rgb) -> Rgb:
    width, height = _TILE
    tile = fit_width(rgb, min(width - 2, (height - 2) * rgb.shape[1] // len(rgb) or 1))
    legend.caption(tile, f"{pick.rank}   score {pick.candidate.score:.3g}", alarm=False)
    return tile


def _sheet(tiles: Mapping[int, Rgb]) -> Rgb:
    width, height = _TILE
    sheet = np.zeros((height * math.ceil(len(tiles) / _COLUMNS), width * _COLUMNS, 3), np.uint8)
    for rank, tile in tiles.items():
        row, column = divmod(rank - 1, _COLUMNS)
        sheet[height * row :, width * column :][: len(tile), : tile.shape[1]] = tile
    return sheet


def _reason(pick: Pick, result: Result, tasks: Tasks) -> str:
    """Say what made its score, and why that was enough."""
    parts = [task.reason(result.prediction) for task in tasks.shown if task is tasks.shown[0] or task.flag]
    if pick.passed_over:
        others = "a frame" if pick.passed_over == 1 else f"{pick.passed_over} frames"
        parts.append(f"It goes before {others} with a higher score, since it is further from the earlier picks.")
    else:
        parts.append("It has the highest score." if pick.rank == 1 else "It has the highest score of those left.")
    return " ".join(parts)
