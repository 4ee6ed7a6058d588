"""Everything that frames and labels are read from."""

from collections.abc import Sequence
from pathlib import Path

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.folder import IMAGE_SUFFIXES, ImageFiles, Tub, is_tub, list_files, without_masks
from bnn_perception.sources.images import parse_pixel_range
from bnn_perception.sources.source import Frame, Source, Topic
from bnn_perception.sources.video import Video

__all__ = ["Frame", "Source", "Topic", "open_source"]


def open_source(path: str | Path, pixel_range: str = "", msg_path: Sequence[Path] = ()) -> Source:
    """Open a bag, a video, a folder of images, a DonkeyCar tub or one image. Use the result as a context manager."""
    parsed, source = parse_pixel_range(pixel_range), _open(Path(path))
    source.pixel_range, source.msg_path = parsed, msg_path
    return source


def _open(path: Path) -> Source:
    # Imported here so that the node, which needs only the decoder, does not load the bag libraries.
    from bnn_perception.sources.bag import ROS1_SUFFIXES, ROS2_SUFFIXES, Bag

    name = path.name.lower()
    try:
        if path.is_dir():
            if is_tub(path):
                return Tub(path)
            images = without_masks(list_files(path, IMAGE_SUFFIXES))
            # A set of images may have a metadata.yaml of its own.
            if list_files(path, ROS2_SUFFIXES) or ((path / "metadata.yaml").exists() and not images):
                return Bag(path)
            if images:
                return ImageFiles(path, images)
            inside = sorted(path.glob("[!.]*"), key=lambda each: -each.stat().st_size if each.is_file() else 0)
            hint = f" Name what is inside it, such as {inside[0]}." if inside else ""
            raise InputError(f"{path} holds no images and is not a ROS 2 bag.{hint}")
        if not path.is_file():
            raise InputError(f"{path} does not exist, or is not a file or folder.")
        if name.endswith((*ROS2_SUFFIXES, *ROS1_SUFFIXES, ".yaml")):
            return Bag(path)
        if name.endswith(IMAGE_SUFFIXES):
            return ImageFiles(path, [path])
        return Video(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {one_line(error)}.") from error
