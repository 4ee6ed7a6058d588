"""ROS 2 and ROS 1 bags.

Topics and counts come from the storage files, never from `metadata.yaml`: it may be missing or disagree with them.
"""

import heapq
import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import zstandard
from rosbags.typesys.store import Typestore

from bnn_perception.answers import AnswerTopic
from bnn_perception.errors import ConfigError, FrameError, InputError, one_line
from bnn_perception.schema import load_yaml
from bnn_perception.sources.answers import Matcher, with_answers
from bnn_perception.sources.decoder import (
    PacketDecoder,
    codec_of,
    format_of,
    header_of,
    holds_picture,
)
from bnn_perception.sources.folder import list_files
from bnn_perception.sources.images import Rgb, decode_message, fail, is_depth
from bnn_perception.sources.serialization import SERIALIZATIONS, deserialize, versions_of
from bnn_perception.sources.source import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    COMPRESSED_VIDEO,
    FFMPEG_PACKET,
    IMAGE,
    TWINS,
    Frame,
    Source,
    Topic,
    base_topic,
    calibration_mismatch,
    camera_info_topic,
)
from bnn_perception.sources.storage import Channel, McapStorage, Record, Ros1Storage, SqliteStorage, Storage

_FORMATS: dict[str, type[Storage]] = {".mcap": McapStorage, ".db3": SqliteStorage, ".bag": Ros1Storage}
ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ROS1_SUFFIXES = (".bag", ".bag.active")
_MAX_METADATA_BYTES = 1 << 22
_CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, FFMPEG_PACKET, COMPRESSED_VIDEO)
_NOT_CAMERAS = ("/compressedDepth", "/labels", "/labels/compressed")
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
        self._channels = {(channel.topic, channel.type): channel for channel in sorted(counts)}
        self._types: dict[Channel, list[Typestore]] = {}
        self._note_damage()

    def camera(self, name: str | None = None, answers: AnswerTopic | None = None) -> Topic:
        """Return the image topic called `name`, or else the only one. The masks on `answers` are no camera."""
        pictures = [topic for topic in self.topics if topic.count and _PICTURES.search(topic.type)]
        foreign = [topic for topic in pictures if self._serialization(topic) not in SERIALIZATIONS]
        cameras = [topic for topic in self.topics if topic.count and topic.type in _CAMERA_TYPES]
        if answers:
            cameras = [
                topic for topic in cameras if base_topic(topic.name).strip("/") != base_topic(answers.topic).strip("/")
            ]
        if name is None:
            found = self._distinct([topic for topic in cameras if topic not in foreign]) or foreign[:1]
        else:
            found = _named(cameras + foreign, name)
        if not (cameras or found):
            raise InputError(f"{self.path} has no image topic with messages. It holds: {_listing(self.topics)}.")
        if len(found) != 1:
            problem = "several cameras" if found else f"no image topic {name}"
            raise InputError(f"{self.path} has {problem}. Pass --topic with one of: {_listing(cameras)}.")
        if (topic := found[0]) in foreign:
            raise InputError(
                f"{topic.name} in {self.path} holds {topic.type} as {self._serialization(topic)}, and only ROS "
                "messages are read. Record it as sensor_msgs/CompressedImage, or export it as images or a video."
            )
        return topic

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        for storage in self._storages:
            yield from storage.records(topics)
            self._note_damage()

    def message(self, record: Record) -> Any:
        """Raises `FrameError` if the record is damaged, and `InputError` if its type is unknown."""
        channel = record.channel
        if channel not in self._types:
            definitions = (storage.definitions.get(channel.type) for storage in self._storages)
            self._types[channel] = versions_of(channel, next(filter(None, definitions), ""), self.path, self.msg_path)
        *earlier, last = self._types[channel]
        for types in earlier:
            with suppress(FrameError):
                return deserialize(record, types)
        return deserialize(record, last)

    def messages(self, topic: Topic) -> Iterator[tuple[int, Any]]:
        for record in self.records({topic.name}):
            try:
                yield record.time_ns, self.message(record)
            except FrameError:
                self.warn(f"Some messages on {topic.name} in {self.path} are damaged, and were left out.")

    def _serialization(self, topic: Topic) -> str:
        return self._channels[topic.name, topic.type].serialization

    def _distinct(self, cameras: list[Topic]) -> list[Topic]:
        """Leave out twins, labels and depth, unless there is nothing else."""
        by_base = {base_topic(each.name): each for each in sorted(cameras, key=lambda each: each.name, reverse=True)}
        distinct = [topic for topic in by_base.values() if not topic.name.endswith(_NOT_CAMERAS)]
        if len(distinct) > 1:
            distinct = [topic for topic in distinct if not self._is_depth(topic)]
        return distinct or cameras

    def _is_depth(self, topic: Topic) -> bool:
        """The RealSense SDK calls its depth mono16."""
        formats = (format_of(message) for _, message in self.messages(topic))
        return is_depth(found := next(formats, "")) or ("16" in found and "depth" in topic.name.lower())

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        return _Camera(self, topic, self.message).frames(self.records({topic.name, camera_info_topic(topic.name)}))

    def _answered_frames(self, topic: Topic, rate: float | None, answers: AnswerTopic) -> Iterator[Frame]:
        if not (found := _named([each for each in self.topics if each.count], answers.topic)):
            raise InputError(f"{self.path} has no answers on {answers.topic}. It holds: {_listing(self.topics)}.")
        if not next(self.messages(theirs := found[0]), None):
            raise InputError(f"{theirs.name} in {self.path} is damaged, or does not fit its definition.")
        # Reading up to the first pair refuses a bag that has none, before any work is done on it.
        trial = Matcher[Any, Any](theirs.name)
        any(trial.pairs for _ in with_answers(self._frames(topic, None), self.messages(theirs), answers, trial))
        if not trial.pairs:
            raise InputError(f"No image in {self.path} can be paired with an answer. {trial.cause.text}")
        return with_answers(self._frames(topic, None), self.messages(theirs), answers, Matcher(theirs.name))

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


def _named(topics: list[Topic], name: str) -> list[Topic]:
    """Give the topic of this name, or else its first twin, if there is either."""
    by_name = {topic.name.lstrip("/"): topic for topic in topics}
    return [by_name[key] for end in ("", *TWINS) if (key := name.lstrip("/") + end) in by_name][:1]


def _listing(topics: list[Topic]) -> str:
    shown = [f"{topic.name} ({topic.type}, {topic.count})" for topic in topics[:20]]
    return ", ".join([*shown, "and more; see `bnn info`"] if len(topics) > 20 else shown) or "no topics"


class _Camera:
    """This makes the frames of one camera, whether its messages are images or video packets."""

    def __init__(self, bag: Source, topic: Topic, message: Callable[[Record], Any]) -> None:
        self._bag, self._topic, self._message = bag, topic, message
        self._camera_info: Any = None
        self._decoder = PacketDecoder[tuple[int, str]](is_live=False)
        self._times: list[int] = []
        """When the packets that the decoder still holds were recorded."""
        self._skipped = 0

    def frames(self, records: Iterable[Record]) -> Iterator[Frame]:
        """`records` are those of the topic and of its camera_info."""
        for record in records:
            if record.channel.type == CAMERA_INFO:
                with suppress(FrameError):
                    self._camera_info = self._message(record)
            elif (record.channel.topic, record.channel.type) == (self._topic.name, self._topic.type):
                try:
                    message = self._message(record)
                except FrameError as error:
                    yield Frame(record.time_ns, record.time_ns, partial(fail, str(error)))
                    continue
                if self._topic.type in (FFMPEG_PACKET, COMPRESSED_VIDEO) or codec_of(message):
                    if holds_picture(message):
                        heapq.heappush(self._times, record.time_ns)
                    yield from self._of_video(self._decoder.feed(message, header_of(message)))
                else:
                    decode = partial(decode_message, message, self._bag.pixel_range)
                    yield self._frame(header_of(message), record.time_ns, decode, message)
        yield from self._of_video(self._decoder.flush())
        if self._skipped and not self._decoder.has_started:
            raise InputError(f"{self._topic.name} in {self._bag.path} has no key frame that can be decoded.")

    def _of_video(self, pictures: Iterable[tuple[tuple[int, str], Callable[[], Rgb]]]) -> Iterator[Frame]:
        """Pictures come in the order of their stamps, so each takes the earliest time of recording that is left."""
        for header, decode in pictures:
            time_ns = heapq.heappop(self._times)
            if not self._decoder.has_started:
                self._skipped += 1
                continue
            if self._skipped:
                start = f"{self._skipped} packets of {self._topic.name} in {self._bag.path}"
                self._bag.warn(f"{start} come before its first key frame, and were skipped.")
            yield self._frame(header, time_ns, decode, None)

    def _frame(self, header: tuple[int, str], time_ns: int, decode: Callable[[], Rgb], message: Any) -> Frame:
        (stamp, frame_id), info = header, self._camera_info

        def checked() -> Rgb:
            rgb = decode()
            if info and (mismatch := calibration_mismatch(info, len(rgb), rgb.shape[1])):
                self._bag.warn(f"{self._topic.name} in {self._bag.path}: {mismatch}")
            return rgb

        return Frame(stamp, time_ns, checked, frame_id=frame_id, message=message, camera_info=info, key=str(stamp))
