"""Label Studio's JSON: tasks with brush masks or polygons."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.brush import decode_brush, encode_brush
from bnn_perception.datasets.labels import VOID
from bnn_perception.errors import FrameError, InputError, one_line
from bnn_perception.model.manifest import SemanticClass
from bnn_perception.sources.images import check_size

Labels = NDArray[np.uint8]
_MOST_BYTES = 1 << 30
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio puts this before the name of a file that is uploaded."""
_NAMES = ("brushlabels", "polygonlabels", "rectanglelabels", "labels")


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


def read_export(path: Path, classes: Mapping[str, int]) -> dict[str, Callable[[], Labels]]:
    """Give a reader for each annotated picture's labels, by its name. Predictions are a model's, so are left out."""
    readers: dict[str, Callable[[], Labels]] = {}
    with _explained(path):
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is over the limit of {_MOST_BYTES >> 30} GiB. Export it in parts.")
        for task in json.loads(path.read_bytes()):
            done = [each for each in task.get("annotations", []) if not each.get("was_cancelled")]
            regions = max(done, key=lambda each: each.get("updated_at") or "")["result"] if done else []
            if regions := [region for region in regions if region["value"].keys() & {*_NAMES}]:
                address = unquote(task["data"].get("image") or next(iter(task["data"].values())))
                name = PureWindowsPath(address.rpartition("?d=")[2].partition("?")[0]).stem
                name = _UPLOADED.sub("", name) if "/upload/" in address else name
                readers[name] = partial(_drawn, regions, [_label(r["value"], classes, path) for r in regions], path)
    if not readers:
        raise InputError(f"{path} has no annotated task. Submit the annotations, and export as JSON, not JSON-MIN.")
    return readers


def _label(value: dict[str, Any], classes: Mapping[str, int], path: Path) -> int:
    name = next(value[key] for key in _NAMES if key in value)[0]
    known = {unicodedata.normalize("NFC", each): index for each, index in classes.items()}
    if (index := known.get(unicodedata.normalize("NFC", name))) is None:
        raise InputError(f"{path} has the label {name!r}, but the classes are {', '.join(classes)}.")
    return index


def _drawn(regions: list[dict[str, Any]], labels: list[int], path: Path) -> Labels:
    """A later region lies over an earlier one, and a pixel that none covers is void."""
    with _explained(path):
        height, width = int(regions[0]["original_height"]), int(regions[0]["original_width"])
        check_size(height, width)
        drawn = np.full((height, width), VOID, np.uint8)
        for region, label in zip(regions, labels, strict=True):
            if "rle" in (value := region["value"]):
                drawn[decode_brush(value["rle"], height, width)] = label
            elif "points" in value:  # They are in per cent of the picture.
                corners = np.array(value["points"], float).clip(-1000, 1000) * [width, height] / 100 - 0.5
                cv2.fillPoly(drawn, [corners.round().astype(np.int32).reshape(-1, 2)], (label,))
            else:
                raise InputError(f"{path} has a region that is neither a brush mask nor a polygon. Redraw it as one.")
        return drawn


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") if isinstance(error, FrameError) else error from None
    except Exception as error:  # Any part of the JSON may be missing, or of another type.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{path} is not Label Studio's JSON export: {cause}. Export it again.") from error
