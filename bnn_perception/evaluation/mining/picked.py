"""The folder that goes to the people who label: pictures, pre-labels, a table, a contact sheet and the tools' files."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from bnn_perception.datasets import cvat, label_studio
from bnn_perception.datasets.entries import PICKED
from bnn_perception.errors import InputError
from bnn_perception.evaluation.metrics.segmentation import published_labels
from bnn_perception.evaluation.mining.configs import NextConfig
from bnn_perception.evaluation.mining.miner import MiningJob
from bnn_perception.evaluation.mining.pool import Candidate
from bnn_perception.inference.loop import FrameLoop, Result
from bnn_perception.model.manifest import Description
from bnn_perception.progress import track
from bnn_perception.render import legend
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.render.overlays import fit_width
from bnn_perception.replay.table import csv_cell
from bnn_perception.sources import Frame
from bnn_perception.staging import Outputs

SHEET = "contact_sheet.jpg"
_TILE, _COLUMNS, _MOST_TILES = (240, 180), 6, 600


class _Pick(NamedTuple):
    rank: int
    job: MiningJob
    frame: Frame
    score: float

    @property
    def name(self) -> str:
        """The rank comes first, so that names are distinct and sort by worth."""
        origin = self.frame.key if self.frame.name else f"{self.job.path.stem}_{self.frame.key}"
        return f"{self.rank:04}_{re.sub(r'[^A-Za-z0-9_-]', '_', origin)[-80:]}"


def outputs_of(config: NextConfig | None) -> Outputs:
    for_labelling = ["model_labelled", "cvat", "label_studio", config.name] if config else []
    return Outputs("mine", ["images", *for_labelling, SHEET, PICKED], _unrecorded)


def _unrecorded(out: Path) -> list[str]:
    """People correct masks in place, and a copy hides that from a file's time. So each is compared with CVAT's."""
    with (out / PICKED).open(encoding="utf-8", newline="") as file:
        images = [row["image"] for row in csv.DictReader(file)]
    names = [*images, SHEET, PICKED]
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
    picked: Sequence[Candidate], jobs: Sequence[MiningJob], loop: FrameLoop, config: NextConfig | None, folder: Path
) -> None:
    manifest, rows = loop.perception.manifest, []
    classes, maker = (
        manifest.segmentation.classes if manifest.segmentation else [],
        f"model-labelled by {manifest.name}",
    )
    width, height = _TILE
    sheet = np.zeros((height * math.ceil(min(len(picked), _MOST_TILES) / _COLUMNS), width * _COLUMNS, 3), np.uint8)
    (folder / "images").mkdir()
    with ExitStack() as stack:
        writers = []
        if classes:
            (folder / "model_labelled").mkdir()
            writers.append(stack.enter_context(cvat.writing(folder / "cvat", classes)))
            writers.append(stack.enter_context(label_studio.writing(folder / "label_studio", classes, maker)))
        for pick in track(_frames(picked, jobs), "picked frames", len(picked)):
            result, image = loop.process(pick.frame), f"images/{pick.name}.png"
            PIL.Image.fromarray(result.rgb).save(folder / image, compress_level=3)
            if segmentation := result.prediction.segmentation:
                mask, note = PIL.Image.fromarray(segmentation.labels), PngInfo()
                mask.putpalette([part for entry in classes for part in entry.colour])
                note.add_itxt("Comment", maker)
                mask.save(folder / "model_labelled" / f"{pick.name}.png", pnginfo=note, bits=8)
                for write in writers:
                    write(pick.name, segmentation.labels)
            if pick.rank <= _MOST_TILES:
                row, column = divmod(pick.rank - 1, _COLUMNS)
                tile = fit_width(result.rgb, min(width - 2, (height - 2) * result.rgb.shape[1] // len(result.rgb) or 1))
                legend.caption(tile, f"{pick.rank}   score {pick.score:.3g}", alarm=False)
                sheet[height * row :, width * column :][: len(tile), : tile.shape[1]] = tile
            reason = _reason(result, manifest)
            rows.append((pick.rank, pick.job.name, result.stamp_ns, pick.frame.name, pick.score, reason, image))
    (folder / SHEET).write_bytes(to_jpeg(sheet, quality=85))
    with (folder / PICKED).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["input", "stamp_ns", "file", "score", "reason", "image"])
        table.writerows(map(csv_cell, row[1:]) for row in sorted(rows))
    if config:
        (folder / config.name).write_text(config.text, encoding="utf-8", errors="backslashreplace")


def _frames(picked: Sequence[Candidate], jobs: Sequence[MiningJob]) -> Iterator[_Pick]:
    for job in jobs:
        ranks = {each.number: (rank, each.score) for rank, each in enumerate(picked, 1) if each.input == job.number}
        if not ranks:
            continue
        with job.open() as source:
            frames: Iterable[Frame] = itertools.islice(job.frames(source), max(ranks) + 1)
            for number, frame in enumerate(frames):
                if found := ranks.pop(number, None):
                    yield _Pick(found[0], job, frame, found[1])
        if ranks:
            raise InputError(f"{job.name} has changed since it was mined. Run the command again.")


def _reason(result: Result, manifest: Description) -> str:
    prediction, parts = result.prediction, []
    if prediction.novelty is not None:
        what = "Unlike the familiar frames" if prediction.ood.flagged else "Like the familiar frames"
        parts.append(f"{what} (p = {prediction.ood.p_value:.3f}).")
    if (segmentation := prediction.segmentation) and prediction.risk and manifest.segmentation:
        chances = segmentation.error_probability
        doubt = np.bincount(published_labels(segmentation.labels, chances.shape, ()).ravel(), chances.ravel())
        name = manifest.segmentation.classes[doubt.argmax()].name
        parts.append(f"It expects {prediction.risk.expected_error:.0%} of pixels to be wrong, and doubts {name} most.")
    elif steering := prediction.steering:
        parts.append(f"The sampled angles differ by {math.degrees(steering.epistemic_variance**0.5):.2f} degrees.")
    return " ".join(parts)
