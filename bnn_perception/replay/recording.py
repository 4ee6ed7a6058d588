"""Message fields to the bytes that ROS 2 puts on the wire, and those to a bag, without ROS."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.interfaces import (
    Connection,
    Nodetype,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bnn_perception import messages
from bnn_perception.messages.standard import Fields
from bnn_perception.sources.serialization import DETECTIONS_DEFINITION
from bnn_perception.sources.source import DETECTIONS

_DEFINITIONS = Path(messages.__file__).parent / "definitions"
_NEVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)
_LATCHED_TOPICS = ("/tf_static", "/bnn_fusion/view", "/bnn_fusion/alarm")
"""Their subscribers are transient local, and would not hear a player that is not."""


@functools.cache
def typestore() -> Typestore:
    """Jazzy's types, `bnn_msgs` and detections."""
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(DETECTIONS_DEFINITION, DETECTIONS))
    for path in sorted(_DEFINITIONS.glob("*.msg")):
        store.register(get_types_from_msg(path.read_text(encoding="utf-8"), f"bnn_msgs/msg/{path.stem}"))
    return store


def serialize(type_name: str, fields: Fields) -> bytes:
    return bytes(typestore().serialize_cdr(build_message(type_name, fields), type_name))


def build_message(type_name: str, fields: Fields) -> Any:
    """Give an object that has the same attributes as the message that a node would receive."""
    values = {name: _value(kind, fields.get(name)) for name, kind in typestore().fielddefs[type_name][1]}
    return typestore().types[type_name](**(fields | values))


def _value(description: Any, given: Any) -> Any:
    node, detail = description
    if node == Nodetype.NAME:
        return build_message(detail, given or {})
    if node == Nodetype.BASE:
        return given if given is not None else "" if detail[0] == "string" else 0
    element, size = detail
    if given is None:
        given = [0] * size if node == Nodetype.ARRAY else []
    if element[0] == Nodetype.BASE and element[1][0] != "string":
        return np.asarray(given, element[1][0])
    return [_value(element, item) for item in given]


class Serialized(NamedTuple):
    topic: str
    type: str
    data: bytes


class Recording:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}

    def write(self, time_ns: int, messages: Iterable[Serialized]) -> None:
        for topic, type_name, data in messages:
            if topic not in self._connections:
                qos = [_LATCHED] if topic in _LATCHED_TOPICS else []
                self._connections[topic] = self._writer.add_connection(
                    topic, type_name, typestore=typestore(), offered_qos_profiles=qos
                )
            self._writer.write(self._connections[topic], time_ns, data)


@contextmanager
def open_recording(folder: Path) -> Iterator[Recording]:
    """MCAP with its definitions embedded, under version 8 metadata, since Humble cannot read version 9."""
    writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with writer:
        yield Recording(writer)
