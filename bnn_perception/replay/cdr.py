"""Message fields to the bytes that ROS 2 puts on the wire, without ROS."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bnn_perception import messages
from bnn_perception.messages.standard import Fields

_DEFINITIONS = Path(messages.__file__).parent / "definitions"


@functools.cache
def typestore() -> Typestore:
    """Jazzy's types and `bnn_msgs`."""
    store = get_typestore(Stores.ROS2_JAZZY)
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
