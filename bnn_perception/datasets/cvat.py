"""CVAT's format "Segmentation mask 1.1": a zip of colour masks, with `labelmap.txt` to name the colours."""

import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from bnn_perception.classes import Colour, SemanticClass
from bnn_perception.datasets.drawings import UNREAD_FORMATS, Drawing, Export
from bnn_perception.datasets.labels import VOID, Legend
from bnn_perception.errors import InputError, one_line

LABEL_MAP = "labelmap.txt"
_MASKS = "SegmentationClass"
_BACKGROUND = "background"
"""CVAT gives this label to every pixel that no shape covers."""
_LINE = re.compile(r"(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")
_MOST_BYTES = 1 << 28
Labels = NDArray[np.uint8]


def cvat_name(name: str) -> str:
    """A line of `labelmap.txt` is cut at its colons, and is a comment if it begins with #."""
    return re.sub(r"^#|[:\r\n]", "_", unicodedata.normalize("NFC", name)).strip()


@contextmanager
def writing(folder: Path, classes: Sequence[SemanticClass]) -> Iterator[Callable[[str, Labels], None]]:
    """Write the task's labels and its pre-labels. What is yielded takes a picture's name and its class indices."""
    colours: dict[str, Colour] = {_BACKGROUND: (0, 0, 0)}
    for entry in classes:
        red, green, blue = entry.colour
        while (red, green, blue) in colours.values():  # A colour is all that tells a mask's classes apart.
            blue = (blue + 1) % 256
        colours.setdefault(cvat_name(entry.name), (red, green, blue))
    palette, names = np.array([colours[cvat_name(entry.name)] for entry in classes], np.uint8), []
    folder.mkdir()
    labels = [
        {"name": name, "color": f"#{bytes(rgb).hex()}", "type": "any", "attributes": []}
        for name, rgb in colours.items()
    ]
    (folder / "labels.json").write_text(json.dumps(labels, indent=2) + "\n", encoding="utf-8")
    with ZipFile(folder / "model_labelled.zip", "w") as archive:

        def write(name: str, indices: Labels) -> None:
            PIL.Image.fromarray(palette[indices]).save(png := io.BytesIO(), "PNG")
            archive.writestr(f"{_MASKS}/{name}.png", png.getvalue())
            names.append(name)

        yield write
        archive.writestr("ImageSets/Segmentation/default.txt", "".join(f"{name}\n" for name in sorted(names)))
        lines = (f"{name}:{red},{green},{blue}::\n" for name, (red, green, blue) in colours.items())
        archive.writestr(LABEL_MAP, "# label:color_rgb:parts:actions\n" + "".join(lines))


def read_export(path: Path, classes: Mapping[str, int]) -> Export:
    """`path` is the zip, or the folder that it unpacks to."""
    if path.is_dir():
        sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in path.rglob("*") if file.is_file()}
    else:
        with _archive(path) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    visible = {entry: size for name, size in sizes.items() if not (entry := PurePosixPath(name)).name.startswith(".")}
    maps = [entry for entry in visible if entry.name == LABEL_MAP]
    masks = [entry for entry in visible if _MASKS in entry.parts and entry.suffix.lower() == ".png"]
    if len(maps) != 1 or not masks:
        raise InputError(f"{path} needs one {LABEL_MAP} and a {_MASKS} folder of PNG masks. {UNREAD_FORMATS}")
    known, meaning = (
        {_BACKGROUND: VOID} | {cvat_name(name): index for name, index in classes.items()},
        dict[Colour, int](),
    )
    for line in _read(path, maps[0]).decode("utf-8-sig", "replace").splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            if not (match := _LINE.fullmatch(line.strip())):
                raise InputError(f"{LABEL_MAP} in {path} has {line[:60]!r}, which is not name:red,green,blue::.")
            if (name := cvat_name(match[1])) not in known:
                raise InputError(f"{path} has the label {match[1]!r}, but the classes are {', '.join(classes)}.")
            colour = int(match[2]), int(match[3]), int(match[4])
            if meaning.setdefault(colour, known[name]) != known[name]:
                raise InputError(
                    f"Two labels of {path} have the colour {colour}. Change one in CVAT, and export again."
                )
    legend = Legend(dict(meaning.items()))

    def read(entry: PurePosixPath) -> Labels:
        return legend.read_file(io.BytesIO(_read(path, entry)), f"{entry} in {path}")

    def picture(entry: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(*entry.parts[entry.parts.index(_MASKS) + 1 : -1], entry.stem)

    drawings = [Drawing(picture(entry), partial(read, entry), visible[entry]) for entry in masks]
    return Export(path, drawings, set(meaning.values()) - {VOID})


def _read(path: Path, entry: PurePosixPath) -> bytes:
    if path.is_dir():
        return (path / entry).read_bytes()
    with _archive(path) as archive, archive.open(str(entry)) as file:
        return file.read(_MOST_BYTES)


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except Exception as error:  # zipfile reports damage, passwords and unknown methods each in its own way.
        raise InputError(f"{path} cannot be read as a zip file: {one_line(error)}. Export it again.") from error
