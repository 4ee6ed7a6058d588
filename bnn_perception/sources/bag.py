"""ROS 2 and ROS 1 bags.

Topics and counts come from the storage files, never from `metadata.yaml`: it may be missing or disagree with them.
"""

import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import zstandard

from bnn_perception.answers import AnswerTopic
from bnn_perception.errors import ConfigError, FrameError, InputError, one_line
from bnn_perception.schema import load_yaml
from bnn_perception.sources.answers import Matcher, with_answers
from bnn_perception.sources.bag_camera import BagCamera
from bnn_perception.sources.definitions import Deserializer
from bnn_perception.sources.folder import list_files
from bnn_perception.sources.images import is_depth
from bnn_perception.sources.packets import format_of, header_of
from bnn_perception.sources.serialization import SERIALIZATIONS
from bnn_perception.sources.source import Frame, Source, Topic, camera_info_topic, listing
from bnn_perception.sources.storage.mcap import McapStorage
from bnn_perception.sources.storage.record import Channel, Record, Storage
from bnn_perception.sources.storage.ros1 import Ros1Storage
from bnn_perception.sources.storage.sqlite import SqliteStorage

_FORMATS: dict[str, type[Storage]] = {".mcap": McapStorage, ".db3": SqliteStorage, ".bag": Ros1Storage}
ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ROS1_SUFFIXES = (".bag", ".bag.active")
_MAX_METADATA_BYTES = 1 << 22
_PICTURES = re.compile(r"(Image|Video)$")


class Bag(Source):
    """This is a bag given as its folder, its `metadata.yaml` or one storage file. It is never written to."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._resources:
            self.files = self._files()
            self._storages = [self._open(file) for file in self.files]
            counts: Counter[Channel] = Counter()
            for storage in self._storages:
                counts.update(storage.counts)
            if not counts and any(storage.damaged for storage in self._storages):
                raise InputError(f"{path} is not a bag, or is damaged before its first message. Copy it again.")
            self._resources = self._resources.pop_all()
        self.topics = [Topic(channel.topic, channel.type, count) for channel, count in sorted(counts.items())]
        self._unreadable = [
            c for c in sorted(counts) if c.serialization not in SERIALIZATIONS and _PICTURES.search(c.type)
        ]
        self._note_damage()

    def camera(self, name: str | None = None) -> Topic:
        """A camera whose messages are not ROS's is refused by their format."""
        refused = [each for each in self._unreadable if name is None or each.topic.lstrip("/") == name.lstrip("/")]
        try:
            topic = super().camera(name)
        except InputError:
            if not refused or (name is None and len(self._cameras()) > 1):
                raise
        else:
            if not (refused := [each for each in self._unreadable if each[:2] == (topic.name, topic.type)]):
                return topic
        raise InputError(
            f"{refused[0].topic} in {self.path} holds {refused[0].type} as {refused[0].serialization}, and only ROS "
            "messages are read. Record it as sensor_msgs/CompressedImage, or export its frames as images or a video."
        )

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        for storage in self._storages:
            yield from storage.records(topics)
            self._note_damage()

    def definition(self, type_name: str) -> str:
        """Return the text of a type and of those that it uses, if the bag carries it."""
        return next(filter(None, (storage.definitions.get(type_name) for storage in self._storages)), "")

    def stamps(self, topic: Topic) -> Iterator[tuple[int, int]]:
        """Give the stamp of each of a camera's messages, and when it was recorded, without decoding a picture."""
        return ((header_of(message)[0], time_ns) for time_ns, message in self._messages(topic))

    def _messages(self, topic: Topic) -> Iterator[tuple[int, Any]]:
        camera = BagCamera(self, topic, self.definition(topic.type))
        for record in self.records({topic.name}):
            with suppress(FrameError):
                yield record.time_ns, camera.message(record)

    def _is_depth(self, topic: Topic) -> bool:
        """The RealSense SDK calls its depth mono16."""
        formats = (format_of(message) for _, message in self._messages(topic))
        return is_depth(found := next(formats, "")) or ("16" in found and "depth" in topic.name.lower())

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        records = self.records({topic.name, camera_info_topic(topic.name)})
        return BagCamera(self, topic, self.definition(topic.type)).frames(records)

    def _answered_frames(self, topic: Topic, answers: AnswerTopic) -> Iterator[Frame]:
        by_name = {each.name.lstrip("/"): each for each in self.topics if each.count}
        name = answers.topic.lstrip("/")
        if not (theirs := by_name.get(name) or by_name.get(f"{name}/compressed")):
            raise InputError(f"{self.path} has no answers on {answers.topic}. It holds: {listing(self.topics)}.")
        # Reading up to the first pair refuses a bag that has none, before any work is done on it.
        trial = Matcher[Any, Any](theirs.name)
        any(trial.pairs for _ in with_answers(self._frames(topic, None), self._answers(theirs), answers, trial))
        if not trial.pairs:
            raise InputError(f"No image in {self.path} can be paired with an answer. {trial.cause.text}")
        return with_answers(self._frames(topic, None), self._answers(theirs), answers, Matcher(theirs.name))

    def _answers(self, topic: Topic) -> Iterator[tuple[int, Any]]:
        deserialize = Deserializer(self.definition(topic.type), self.path, self.msg_path)
        is_any_sound, cause = False, ""
        for record in self.records({topic.name}):
            try:
                message = deserialize(record)
            except FrameError as error:
                cause = str(error)
                self.warn(f"Some messages on {topic.name} in {self.path} are damaged, and were left out.")
            else:
                is_any_sound = True
                yield record.time_ns, message
        if cause and not is_any_sound:
            raise InputError(f"{topic.name} in {self.path} is damaged, or does not fit its definition. {cause}")

    def _files(self) -> list[Path]:
        if self.path.is_file() and self.path.suffix.lower() != ".yaml":
            return [self.path]
        metadata = self.path / "metadata.yaml" if self.path.is_dir() else self.path
        if metadata.exists():
            try:
                listed = load_yaml(metadata, _MAX_METADATA_BYTES)["rosbag2_bagfile_information"]
                # Old versions put the bag's folder before each name. PureWindowsPath splits at either slash.
                files = [metadata.parent / PureWindowsPath(name).name for name in listed["relative_file_paths"]]
            except (ConfigError, KeyError, TypeError) as error:
                if metadata.name != "metadata.yaml":
                    raise InputError(f"{metadata} is not a bag's metadata. Give the bag's folder.") from error
                self.warn(f"{metadata} is damaged; reading every storage file beside it.")
            else:
                if present := [file for file in dict.fromkeys(files) if file.is_file()]:
                    for file in sorted(set(files) - set(present)):
                        self.warn(f"{file} is listed in {metadata.name} but missing; its messages are left out.")
                    return present
        files = list_files(metadata.parent, ROS2_SUFFIXES)
        if not files:
            raise InputError(f"{metadata.parent} has no .mcap or .db3 file beside {metadata.name}. Copy the whole bag.")
        # `ros2 bag play` leaves an unpacked copy beside each compressed file.
        return [file for file in files if file.with_name(f"{file.name}.zstd") not in files]

    def _open(self, file: Path) -> Storage:
        name = file.name.lower().removesuffix(".zstd").removesuffix(".active")
        if (storage := _FORMATS.get(Path(name).suffix)) is None:
            raise InputError(f"{file} is not MCAP or sqlite3 storage. Convert it with `ros2 bag convert`.")
        journals = [path for end in ("-wal", "-journal") if (path := file.with_name(file.name + end)).exists()]
        if file.suffix.lower() == ".zstd":
            copy = self._scratch() / file.stem
            with file.open("rb") as packed:
                try:
                    with copy.open("wb") as unpacked, suppress(zstandard.ZstdError):
                        zstandard.ZstdDecompressor().copy_stream(packed, unpacked)
                except OSError as error:
                    raise InputError(
                        f"{file} cannot be unpacked: {one_line(error)}. Set TMPDIR to a folder with more room."
                    ) from error
            file = copy
        elif journals:
            # A recorder that lost power leaves its last messages in the journal. Merging them writes, so use a copy.
            scratch = self._scratch()
            file, *_ = [shutil.copyfile(path, scratch / path.name) for path in (file, *journals)]
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(file)) as database:
                database.execute("PRAGMA journal_mode = DELETE")
        return storage(file)

    def _scratch(self) -> Path:
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="bnn-bag-")))

    def _note_damage(self) -> None:
        for storage in self._storages:
            if storage.damaged:
                self.warn(f"{storage.path.name} is cut short or damaged; using the messages before that point.")
