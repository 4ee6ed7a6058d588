"""Everything that frames and labels are read from."""

from pathlib import Path

from bnn_perception.errors import InputError, one_line
from bnn_perception.sources.folder import IMAGE_SUFFIXES, ImageFiles, list_files
from bnn_perception.sources.source import Frame, Source, Topic
from bnn_perception.sources.video import VIDEO_SUFFIXES, Video

__all__ = ["Frame", "Source", "Topic", "open_source"]


def open_source(path: str | Path) -> Source:
    """Open a bag, a video, a folder of images or one image. Use the result as a context manager."""
    # Imported here so that the node, which needs only the decoder, does not load the bag libraries.
    from bnn_perception.sources.bag import ROS1_SUFFIXES, ROS2_SUFFIXES, Bag

    path = Path(path)
    name = path.name.lower()
    try:
        if path.is_dir():
            images = list_files(path, IMAGE_SUFFIXES)
            # A set of images may have a metadata.yaml of its own.
            if list_files(path, ROS2_SUFFIXES) or ((path / "metadata.yaml").exists() and not images):
                return Bag(path)
            if images:
                return ImageFiles(path, images)
            inside = list_files(path, ROS1_SUFFIXES + VIDEO_SUFFIXES) or sorted(path.glob("[!.]*/"))
            hint = f" Name what is inside it, such as {inside[0]}." if inside else ""
            raise InputError(f"{path} holds no images and is not a ROS 2 bag.{hint}")
        if not path.is_file():
            raise InputError(f"{path} does not exist, or is not a file or folder.")
        if name.endswith((*ROS2_SUFFIXES, *ROS1_SUFFIXES, ".yaml")):
            return Bag(path)
        if name.endswith(VIDEO_SUFFIXES):
            return Video(path)
        if name.endswith(IMAGE_SUFFIXES):
            return ImageFiles(path, [path])
    except OSError as error:
        raise InputError(f"{path} cannot be read: {one_line(error)}.") from error
    raise InputError(f"{path} is not a bag (.mcap, .db3, .bag), a video (such as .mp4) or an image.")
