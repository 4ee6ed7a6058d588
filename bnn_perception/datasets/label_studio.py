"""Label Studio's JSON: tasks with brush masks or polygons.

A brush mask is a stream of bits over the picture's RGBA bytes. The header has their count (32 bits), the bits of a
value less one (5), and four widths less one (4 each). Each run then has a bit that says whether it repeats one value,
the number of the width of its length (2), its length less one, and its value or values.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.classes import SemanticClass
from bnn_perception.datasets.drawings import DISPUTED, UNREAD_FORMATS, Drawing, Export
from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.sources.images import check_size

Labels = NDArray[np.uint8]
_MOST_BYTES = 1 << 30
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio puts this before the name of a file that is uploaded."""
_NAMES = ("brushlabels", "polygonlabels", "rectanglelabels", "labels")
_MODEL, _EITHER, _PERSON = range(3)
_ORIGINS = {"prediction": _MODEL, "prediction-changed": _EITHER}
"""Who painted a region's pixels, as far as its `origin` tells."""
_WIDTHS = (3, 4, 8, 16)
_LONGEST = 1 << _WIDTHS[-1]


@contextmanager
def writing(folder: Path, classes: Sequence[SemanticClass], maker: str) -> Iterator[Callable[[str, Labels], None]]:
    """Write the labelling setup and the tasks. What is yielded takes a picture's name and its class indices."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    brush = ElementTree.SubElement(view, "BrushLabels", name="labels", toName="image")
    for entry in classes:
        ElementTree.SubElement(brush, "Label", value=entry.name, background=f"#{bytes(entry.colour).hex()}")
    ElementTree.indent(view)
    folder.mkdir()
    ElementTree.ElementTree(view).write(folder / "labeling_config.xml", encoding="unicode")
    with (folder / "tasks.json").open("w", encoding="utf-8") as file:
        file.write("[")

        def write(name: str, indices: Labels) -> None:
            common = {"from_name": "labels", "to_name": "image", "type": "brushlabels", "image_rotation": 0}
            common |= {"original_height": len(indices), "original_width": indices.shape[1]}
            values = (
                {"format": "rle", "rle": encode_brush(indices == index), "brushlabels": [classes[index].name]}
                for index in np.unique(indices).tolist()
            )
            regions = [common | {"id": f"region{number}", "value": value} for number, value in enumerate(values)]
            data = {"image": f"/data/local-files/?d=images/{quote(name)}.png"}
            task = {"data": data, "predictions": [{"model_version": maker, "result": regions}]}
            file.write(("," if file.tell() > 1 else "") + "\n" + json.dumps(task, separators=(",", ":")))

        yield write
        file.write("\n]\n")


def read_export(path: Path, classes: Mapping[str, int]) -> Export:
    """Each picture's newest annotation counts. Predictions are a model's, so are left out."""
    drawings, offered = [], set[int]()
    with _explained(path):
        annotated = [
            (annotation, task)
            for task in _tasks(path)
            for annotation in task.get("annotations", [])
            if not annotation.get("was_cancelled")
        ]
        annotated.sort(key=lambda pair: pair[0].get("updated_at") or "")
        for address, (annotation, task) in {_address(pair[1]): pair for pair in annotated}.items():
            if regions := [region for region in annotation["result"] if region["value"].keys() & {*_NAMES}]:
                labels = [_label(region["value"], classes, path) for region in regions]
                name = _UPLOADED.sub("", address.stem) if "upload" in address.parts else address.stem
                read = partial(_drawn, regions, labels, _pre_labels(annotation, task), path)
                drawings.append(Drawing(PurePosixPath(*address.parts[:-1], name), read, len(regions)))
                offered.update(labels)
    if not drawings:
        raise InputError(f"{path} has no annotated task. Submit the annotations, and export as JSON, not JSON-MIN.")
    return Export(path, drawings, offered)


def _tasks(path: Path) -> Any:
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over the limit of {_MOST_BYTES >> 30} GiB. Export it in parts.")
    if isinstance(tasks := json.loads(path.read_bytes()), dict):
        kind = "is COCO JSON" if {"images", "annotations"} <= tasks.keys() else "is not Label Studio's list of tasks"
        raise InputError(f"{path} {kind}. {UNREAD_FORMATS}")
    return tasks


def _address(task: dict[str, Any]) -> PureWindowsPath:
    address = unquote(task["data"].get("image") or next(iter(task["data"].values())))
    return PureWindowsPath(address.rpartition("?d=")[2].partition("?")[0])


def _pre_labels(annotation: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    """Give each region's value as the model made it, by its id. An export may hold only a prediction's number."""
    predictions = [each for each in task.get("predictions") or [] if isinstance(each, dict)]
    parents = [each for each in predictions if each.get("id", -1) == annotation.get("parent_prediction")]
    regions = (
        region
        for each in (*predictions, annotation.get("prediction") or {}, *parents)
        for region in each.get("result", [])
    )
    return {region["id"]: region["value"] for region in regions if "id" in region and "value" in region}


def _label(value: dict[str, Any], classes: Mapping[str, int], path: Path) -> int:
    name = next(value[key] for key in _NAMES if key in value)[0]
    known = {unicodedata.normalize("NFC", each): index for each, index in classes.items()}
    if (index := known.get(unicodedata.normalize("NFC", name))) is None:
        raise InputError(f"{path} has the label {name!r}, but the classes are {', '.join(classes)}.")
    return index


def _drawn(regions: list[dict[str, Any]], labels: list[int], pre_labels: dict[str, Any], path: Path) -> Labels:
    """A person's paint lies over the model's, and otherwise a later region over an earlier one.

    Painting adds to a region without erasing the others, and leaves its place in the list as it was.
    """
    with _explained(path):
        shape = int(regions[0]["original_height"]), int(regions[0]["original_width"])
        check_size(*shape)
        drawn, painter = np.full(shape, VOID, np.uint8), np.zeros(shape, np.uint8)
        for region, label in zip(regions, labels, strict=True):
            mask = _mask(region["value"], shape, path)
            who = np.full(shape, _ORIGINS.get(region.get("origin", ""), _PERSON), np.uint8)
            if (before := pre_labels.get(region.get("id", ""))) and region.get("origin") != "manual":
                who[:] = np.where(mask if before == region["value"] else _mask(before, shape, path), _MODEL, _PERSON)
            is_disputed = mask & (who == _EITHER) & (painter == _EITHER) & (drawn != label)
            on_top = mask & (who >= painter)
            drawn[on_top], painter[on_top] = label, who[on_top]
            drawn[is_disputed] = DISPUTED
        return drawn


def _mask(value: dict[str, Any], shape: tuple[int, int], path: Path) -> NDArray[np.bool_]:
    if "rle" in value:
        return decode_brush(value["rle"], *shape)
    if "points" not in value:
        raise InputError(f"{path} has a region that is neither a brush mask nor a polygon. Redraw it as one.")
    corners = np.array(value["points"], float).clip(-1000, 1000) * shape[::-1] / 100 - 0.5  # They are in per cent.
    return np.asarray(
        cv2.fillPoly(np.zeros(shape, np.uint8), [corners.round().astype(np.int32).reshape(-1, 2)], (1,)) > 0
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") if isinstance(error, FrameError) else error from None
    except Exception as error:  # Any part of the JSON may be missing, or of another type.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{path} is not Label Studio's JSON export: {cause}. Export it again.") from error


def encode_brush(mask: NDArray[np.bool_]) -> list[int]:
    flat = mask.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=~flat[:1]))
    bits = [f"{4 * len(flat):032b}{7:05b}", *(f"{width - 1:04b}" for width in _WIDTHS)]
    for is_set, run in zip(flat[starts].tolist(), (4 * np.diff(starts, append=len(flat))).tolist(), strict=True):
        for length in (min(_LONGEST, run - done) for done in range(0, run, _LONGEST)):
            kind = next(kind for kind, width in enumerate(_WIDTHS) if length <= 1 << width)
            bits.append(f"1{kind:02b}{length - 1:0{_WIDTHS[kind]}b}{255 * is_set:08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


def decode_brush(code: Sequence[int], height: int, width: int) -> NDArray[np.bool_]:
    """A pixel is in the mask if it is at least half as opaque as the most opaque one."""
    bits, at = (np.unpackbits(np.frombuffer(bytes(list(code)), np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[at - count : at], 2)

    if take(32) != 4 * height * width:
        raise ValueError(f"a brush mask is not of {width}x{height}, as its picture is")
    value_bits, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, done = np.zeros(4 * height * width, np.uint8), 0
    while done < len(values):
        repeats, length = take(1), take(widths[take(2)]) + 1
        values[done : done + length] = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        done += length
    alpha = values[3::4].reshape(height, width)
    return np.asarray(alpha > alpha.max() // 2)
