"""Message fields to rclpy messages."""

import array
import functools
import importlib
import re
from typing import Any

import numpy as np

from bnn_perception.errors import RosError
from bnn_perception.messages.standard import Fields


@functools.cache
def message_class(type_name: str) -> Any:
    """Import the class of `package/msg/Name` or `package/Name`."""
    package, *_, name = type_name.split("/")
    if not hasattr(messages := importlib.import_module(f"{package}.msg"), name):
        raise RosError(f"The installed {package} is out of date: it has no {name}. Build it again, and source it.")
    return getattr(messages, name)


def has_message(type_name: str) -> bool:
    try:
        return bool(message_class(type_name))
    except (ImportError, RosError):
        return False


def to_message(type_name: str, fields: Fields) -> Any:
    message = message_class(type_name)()
    _fill(message, fields)
    return message


def _fill(message: Any, fields: Fields) -> None:
    for name, value in fields.items():
        default = getattr(message, name)
        if isinstance(value, dict):
            _fill(default, value)
        elif isinstance(default, array.array):
            # rclpy checks any other kind of sequence element by element, which takes 100 times as long.
            default.frombytes(np.ascontiguousarray(value, default.typecode).view(np.uint8).data)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            element = re.split("[<>,]", message.get_fields_and_field_types()[name])[1]
            setattr(message, name, [to_message(element, item) for item in value])
        else:
            setattr(message, name, value)
